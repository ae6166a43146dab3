"""Recordings as streams of sample blocks, whatever they come from."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.errors import AudioError, UsageError

Audio = str | os.PathLike[str] | NDArray[Any]
"""A file, or samples as `[frames]` or `[frames, channels]`."""

MOST_CHANNELS = 64


@dataclass(frozen=True)
class Block:
    samples: Floats
    """`[frames, channels]`, with full scale at 1."""
    rate: int


def name_of(audio: Audio) -> str:
    return "the samples" if isinstance(audio, np.ndarray) else os.fspath(audio)


def _full_scale(samples: NDArray[Any]) -> Floats:
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    half = 2.0 ** (8 * samples.dtype.itemsize - 1)
    return samples.astype(np.float32) / half - (samples.dtype.kind == "u")


def _array_blocks(samples: NDArray[Any], rate: int | None) -> Iterator[Block]:
    if rate is None or rate < 1:
        raise UsageError("an array of samples needs a positive `sample_rate`")
    if samples.dtype.kind != "f" and samples.dtype not in (np.uint8, np.int16, np.int32):
        raise AudioError(f"the samples are {samples.dtype}; give floats, or 8-, 16- or 32-bit PCM")
    columns = samples[:, None] if samples.ndim == 1 else samples
    if columns.ndim != 2 or not 0 < columns.shape[1] <= MOST_CHANNELS:
        raise AudioError(f"the samples have shape {samples.shape}; give [frames, channels]")
    size = 8 * int(rate)
    for start in range(0, len(columns), size):
        yield Block(_full_scale(columns[start : start + size]), int(rate))


def _file_blocks(path: str) -> Iterator[Block]:
    import av

    try:
        # FFmpeg gets an open file, never a name that it could take for a protocol.
        with (
            Path(path).open("rb") as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
        ):
            if not container.streams.audio:
                raise AudioError(f"{path}: it has no audio track")
            for frame in container.decode(audio=0):
                values, channels = frame.to_ndarray(), frame.layout.nb_channels
                samples = values.T if frame.format.is_planar else values.reshape(-1, channels)
                yield Block(_full_scale(samples), frame.sample_rate)
    except av.FFmpegError as error:
        raise AudioError(f"{path}: not audio that can be decoded ({error.strerror})") from error
    except OSError as error:
        raise AudioError(f"{path}: cannot read: {error.strerror}") from error


def decode(audio: Audio, sample_rate: int | None = None) -> Iterator[Block]:
    if isinstance(audio, np.ndarray):
        blocks = _array_blocks(audio, sample_rate)
    elif sample_rate is None:
        blocks = _file_blocks(os.fspath(audio))
    else:
        raise UsageError("`sample_rate` is for arrays; a file gives its own")
    for block in blocks:
        if not np.isfinite(block.samples).all():
            raise AudioError(f"{name_of(audio)}: some samples are NaN or infinite")
        yield block
