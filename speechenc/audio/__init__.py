"""Decoding, resampling, windowing and spectral front ends. Knows no model."""

SAMPLE_RATE = 16000
"""What every family takes."""
