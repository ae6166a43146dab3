"""Recordings as streams of sample blocks, and the blocks of an array."""

import math
import os
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.audio.open_files import OpenFile
from speechenc.errors import AudioError

Audio = str | os.PathLike[str] | OpenFile | NDArray[Any] | Iterator[Any]
"""A file, `-` for standard input, `[frames]` or `[frames, channels]` of samples, or live chunks."""

BLOCK_SECONDS = 2
LOUDEST = 64
"""Of floats. A mix or white noise stays well below it, and words go wrong not far above."""


@dataclass(frozen=True)
class Block:
    samples: Floats
    """`[frames, channels]`, with full scale at 1."""
    rate: int
    start: float
    """Seconds on the recording's timeline."""
    recording_end: float | None = None
    """Where the header says that the recording ends, if it says."""
    layout: tuple[str, ...] = ()
    """FFmpeg's name for each channel, such as `FC`. Arrays and raw PCM have none."""

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / self.rate

    def sample_at(self, time: float) -> int:
        """The index of a time, within the block. Rounded apart, it holds wherever blocks begin."""
        if time >= self.end:
            return len(self.samples)
        return max(round(time * self.rate) - round(self.start * self.rate), 0)


Blocks = Generator[Block]


def name_of(audio: Audio) -> str:
    if isinstance(audio, np.ndarray | Iterator):
        return "the samples"
    if isinstance(audio, OpenFile):
        return audio.label
    return "standard input" if audio == "-" else os.fspath(audio)


def full_scale(samples: NDArray[Any]) -> Floats:
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore"):  # What overflows is refused later, as infinite.
            return samples.astype(np.float32, copy=False)
    half = 2.0 ** (8 * samples.dtype.itemsize - 1)
    return samples.astype(np.float32) / half - (1 if samples.dtype.kind == "u" else 0)


def peak_of(samples: NDArray[Any]) -> float:
    return max(float(samples.max(initial=0)), -float(samples.min(initial=0)))


def check_scale(name: str, floats: NDArray[Any], spikes: float = 0) -> None:
    """Refuse floats at the scale of integers. A share of them may be `spikes`."""
    if not LOUDEST < (peak := peak_of(floats)) < math.inf:
        return
    if np.count_nonzero(abs(floats) > LOUDEST) > spikes * floats.size:
        remedy = "they seem to be at 16-bit scale, so divide them by 32768"
        remedy = remedy if peak <= 2**16 else "scale them down"
        raise AudioError(f"{name}: the floats reach {peak:.6g}, but full scale is 1; {remedy}")


def array_blocks(samples: NDArray[Any], rate: int) -> Blocks:
    """The blocks of samples that `samples_of` has checked."""
    columns = samples[:, None] if samples.ndim == 1 else samples
    size, seconds = BLOCK_SECONDS * rate, len(columns) / rate
    for first in range(0, len(columns), size):
        yield Block(full_scale(columns[first : first + size]), rate, first / rate, seconds)
