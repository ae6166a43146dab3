"""Voice activity: from samples to probabilities, to regions, to what a decoder is given."""
