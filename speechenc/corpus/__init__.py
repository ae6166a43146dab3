"""Runs over one input or a million: listing, sharing out, recording and resuming the work."""
