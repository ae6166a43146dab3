"""Tokenizers, languages, and the boundaries of words and sentences."""
