"""Short-time spectra and mel filter banks: the parts that spectral front ends are made of."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.files import cache_folder, cached, digest

_FRAMES_AT_ONCE = 256  # Their spectra stay in the processor's cache.
_GROUP = 16  # Frames in a product. BLAS rounds otherwise at other sizes, and windows must agree.


def hann(size: int, periodic: bool = True) -> Floats:
    return np.hanning(size + periodic)[:size].astype(np.float32)


def framed(samples: Floats, size: int, hop: int) -> Floats:
    """A view of `[frames, size]`."""
    return np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]


@dataclass(frozen=True)
class MelBank:
    bands: int
    fft_size: int
    htk: bool = False
    """The HTK scale with peaks of one, in place of Slaney's with equal areas."""

    @cached_property
    def filters(self) -> Floats:
        """`[bands, bins]`. It is cached on disk, since librosa takes seconds to import."""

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


def power_spectra(frames: Floats, window: NDArray[np.floating], size: int) -> Iterator[Floats]:
    """`[frames, size // 2 + 1]`, a few frames at a time. They are zero-padded to `size`."""
    # NumPy is several times slower if it pads the frames itself, or if it has no `norm` to apply.
    padded = np.zeros((min(len(frames), _FRAMES_AT_ONCE), size), np.result_type(frames, window))
    weights = window * math.sqrt(size)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        part = frames[start : start + _FRAMES_AT_ONCE]
        np.multiply(part, weights, out=padded[: len(part), : len(window)])
        parts = np.fft.rfft(padded[: len(part)], norm="ortho").view(padded.dtype)
        parts *= parts
        yield np.add(parts[:, ::2], parts[:, 1::2], dtype=np.float32)


def band_energies(
    frames: Floats, window: NDArray[np.floating], filters: Floats, magnitude: bool = False
) -> Floats:
    """`[frames, bands]` of the power spectrum, at the filters' FFT size."""
    spectra = power_spectra(frames, window, 2 * (filters.shape[1] - 1))
    if magnitude:
        spectra = (np.sqrt(np.maximum(power, 1e-10)) for power in spectra)
    energies, columns = [], np.ascontiguousarray(filters.T)
    for power in spectra:
        whole = np.resize(power, (-(-len(power) // _GROUP), _GROUP, power.shape[1]))
        energies.append((whole @ columns).reshape(-1, len(filters))[: len(power)])
    return np.concatenate(energies)


def log_mel(
    samples: Floats, bank: MelBank, window_size: int = 400, hop: int = 160, drop_last: bool = True
) -> Floats:
    """Whisper's features: centred frames, within 80 dB of the clip's peak, scaled to near one."""
    # Where the window lies within the FFT changes only the phase, so frames are window-sized.
    frames = framed(np.pad(samples, window_size // 2, "reflect"), window_size, hop)
    energies = band_energies(frames[: len(frames) - drop_last], hann(window_size), bank.filters)
    levels = np.log10(np.maximum(energies, 1e-10))
    scaled: Floats = np.maximum(levels, levels.max() - 8) / 4 + 1
    return scaled


def paired(frames: Floats) -> Floats:
    """Join each two frames into one, and drop an odd one at the end."""
    return frames[: len(frames) // 2 * 2].reshape(-1, 2 * frames.shape[1])
