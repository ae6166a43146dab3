"""Short-time spectra and mel filter banks: the parts that spectral front ends are made of."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.files import cache_folder, cached, digest

_FRAMES_AT_ONCE = 128  # Their spectra stay in the processor's cache.
_GROUP = 8
"""Frames transformed together. Odd ones would be rounded otherwise, and windows must agree."""


def hann(size: int, periodic: bool = True) -> Floats:
    return np.hanning(size + 1 if periodic else size)[:size].astype(np.float32)


def framed(samples: Floats, size: int, hop: int) -> Floats:
    """Overlapping frames of the samples, as a `[frames, size]` view."""
    return np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]


@dataclass(frozen=True)
class MelBank:
    bands: int
    fft_size: int
    htk: bool = False
    """Whether to use the HTK scale with peaks of one, or else Slaney's with equal areas."""

    @cached_property
    def filters(self) -> Floats:
        """`[bands, bins]` of weights, cached on disk since librosa takes seconds to import."""

        def write(path: Path) -> None:
            import librosa

            norm = None if self.htk else "slaney"
            bank = librosa.filters.mel(
                sr=SAMPLE_RATE,
                n_fft=self.fft_size,
                n_mels=self.bands,
                htk=self.htk,
                norm=norm,  # type: ignore[arg-type]
            )
            with path.open("wb") as file:
                np.save(file, bank)

        filters: Floats = np.load(cached(cache_folder() / "filters" / f"{digest(self)}.npy", write))
        return filters


def _grouped_spectra(frames: Floats, window: NDArray[np.floating], size: int) -> Iterator[Floats]:
    """`[groups, _GROUP, bins]` of power, a few at a time. The last group may reach past the end."""
    # NumPy is several times slower if it pads the frames itself, or if it has no `norm` to apply.
    padded = np.zeros((_FRAMES_AT_ONCE, size), np.result_type(frames, window))
    weights = window * math.sqrt(size)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        part = frames[start : start + _FRAMES_AT_ONCE]
        count = len(part)
        np.multiply(part, weights, out=padded[:count, : len(window)])
        parts = np.fft.rfft(padded[: count + -count % _GROUP], norm="ortho").view(padded.dtype)
        parts *= parts
        power = np.add(parts[:, ::2], parts[:, 1::2], dtype=np.float32)
        yield power.reshape(-1, _GROUP, size // 2 + 1)


def _joined(groups: Iterable[Floats], count: int) -> Floats:
    joined = np.concatenate(list(groups))
    return joined.reshape(-1, joined.shape[2])[:count]


def power_spectrum(frames: Floats, window: NDArray[np.floating]) -> Floats:
    """`[frames, bins]` of power, from `[frames, size]` of samples."""
    return _joined(_grouped_spectra(frames, window, len(window)), len(frames))


def band_energies(
    frames: Floats, window: NDArray[np.floating], filters: Floats, magnitude: bool = False
) -> Floats:
    """`[frames, bands]` of the power spectrum. Frames are zero-padded to the filters' FFT size."""
    columns = np.ascontiguousarray(filters.T)
    spectra = _grouped_spectra(frames, window, 2 * (len(columns) - 1))
    if magnitude:
        spectra = (np.sqrt(np.maximum(power, 1e-10)) for power in spectra)
    return _joined((power @ columns for power in spectra), len(frames))


def log_mel(
    samples: Floats, bank: MelBank, window_size: int = 400, hop: int = 160, drop_last: bool = True
) -> Floats:
    """`[frames, bands]` log mel spectrogram: centred, within 80 dB of its peak, scaled near one."""
    # Where the window lies within the FFT changes only the phase, so frames are window-sized.
    frames = framed(np.pad(samples, window_size // 2, "reflect"), window_size, hop)
    energies = band_energies(frames[:-1] if drop_last else frames, hann(window_size), bank.filters)
    levels: Floats = np.log10(np.maximum(energies, 1e-10, out=energies), out=energies)
    np.maximum(levels, levels.max() - 8, out=levels)
    levels /= 4
    levels += 1
    return levels


def paired(frames: Floats) -> Floats:
    """Join each two frames into one, and drop an odd one at the end."""
    return frames[: len(frames) // 2 * 2].reshape(-1, 2 * frames.shape[1])
