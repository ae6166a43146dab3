"""The model families, the blocks that they share, and the registry that picks one for a file."""
