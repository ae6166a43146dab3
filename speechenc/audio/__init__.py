"""Decoding, resampling, windowing and spectral front ends. Knows no model."""

SAMPLE_RATE = 16000
"""The rate in hertz that every model takes."""
