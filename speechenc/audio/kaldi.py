"""Kaldi's log mel filter bank, without dither."""

from functools import cache

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import band_energies, framed

FRAME, HOP = 400, 160

_FFT_SIZE = 512
_LOWEST_HERTZ = 20
_PRE_EMPHASIS = 0.97
_FULL_SCALE = 32768


@cache
def _filters(bands: int) -> Floats:
    """`[bands, bins]` of filters. Unlike librosa's, they are triangles on the mel scale itself."""
    bins = np.log1p(np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges, step = np.linspace(np.log1p(_LOWEST_HERTZ / 700), bins[-1], bands + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - np.abs(bins - edges[1:-1, None]) / step), np.float32)


def filter_bank(samples: Floats, bands: int) -> Floats:
    """`[frames, bands]` of log mel energies, in natural logarithms. Only whole frames are taken."""
    # In float32 the transform's rounding would fill the empty bands of upsampled audio.
    signal = np.multiply(samples, _FULL_SCALE, dtype=np.float64)
    offsets = framed(signal, FRAME, HOP).mean(1, keepdims=True)
    # Kaldi emphasises each frame by itself, which differs only where the window is zero.
    signal[1:] -= _PRE_EMPHASIS * signal[:-1]
    frames = framed(signal, FRAME, HOP) - (1 - _PRE_EMPHASIS) * offsets
    povey_window = np.hanning(FRAME) ** 0.85
    energies = band_energies(frames, povey_window, _filters(bands))
    levels: Floats = np.log(np.maximum(energies, np.finfo(np.float32).eps))
    return levels


def standardised(levels: Floats) -> Floats:
    """Each band with a mean of zero and a sample variance of one. It needs two frames."""
    centred = levels - levels.mean(0, dtype=np.float64)
    return np.asarray(centred / np.sqrt(centred.var(0, ddof=1) + 1e-7), np.float32)
