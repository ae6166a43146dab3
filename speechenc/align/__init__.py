"""Forced alignment: word times for a known text, from a CTC head."""
