"""Decoding, resampling, windowing and spectral front ends. Knows no model."""

from typing import Literal

SAMPLE_RATE = 16000
"""The rate in hertz that every model takes."""

RawEncoding = Literal[
    "u8", "s8", "s16le", "s16be", "s24le", "s24be", "s32le", "s32be",
    "f32le", "f32be", "f64le", "f64be", "mulaw", "alaw",
]  # fmt: skip
