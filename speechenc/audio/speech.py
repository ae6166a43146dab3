"""Any audio as a stream of mono samples at the models' rate, with its start time."""

import itertools
import math
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal, get_args

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import RawEncoding
from speechenc.audio.blocks import MOST_CHANNELS, RATES, Audio, Block, Blocks, array_blocks, name_of
from speechenc.audio.mono import mono
from speechenc.errors import AudioError, UsageError


@dataclass(frozen=True, kw_only=True)
class AudioReading:
    """How to read a recording, and which part of it."""

    sample_rate: int | None = None
    raw: str | None = None
    channels: int | None = None
    channel: int | Literal["mix"] = "mix"
    offset: float = 0
    duration: float | None = None
    stop: threading.Event | None = None

    def __post_init__(self) -> None:
        if self.sample_rate is not None and self.sample_rate not in RATES:
            raise UsageError(
                f"the rate must be from {RATES[0]} to {RATES[-1]} Hz, not {self.sample_rate}"
            )
        if self.raw is not None and self.raw not in get_args(RawEncoding):
            raise UsageError(
                f"raw cannot be {self.raw!r}; choose from: {', '.join(get_args(RawEncoding))}"
            )
        if self.raw and self.sample_rate is None:
            raise UsageError("raw PCM needs its sample rate (--rate)")
        if self.channels is not None and not (self.raw and 0 < self.channels <= MOST_CHANNELS):
            raise UsageError(
                f"--channels is for --raw, from 1 to {MOST_CHANNELS}; --channel picks one"
            )
        if self.channel != "mix" and not (
            isinstance(self.channel, Integral) and int(self.channel) >= 0
        ):
            raise UsageError(f"the channel must be mix, or a number from 0, not {self.channel!r}")
        if not 0 <= self.offset < math.inf:
            raise UsageError(f"the offset must be 0 or more seconds, not {self.offset:g}")
        if self.duration is not None and not self.duration > 0:
            raise UsageError(f"the duration must be more than 0 seconds, not {self.duration:g}")

    def check_suits(self, audio: Audio) -> None:
        if isinstance(audio, np.ndarray):
            if self.sample_rate is None or self.raw:
                raise UsageError("an array of samples needs `sample_rate`, and cannot be `raw`")
        elif self.sample_rate is not None and not self.raw:
            raise UsageError("a file gives its own sample rate; one is only for --raw and arrays")

    @property
    def channel_number(self) -> int | None:
        return None if self.channel == "mix" else int(self.channel)


@dataclass(frozen=True)
class Speech:
    name: str
    """For messages."""
    start: float
    """The time of the first sample in the whole recording."""
    length: float | None
    """The seconds to expect, if the recording says."""
    pieces: Iterator[Floats]


def _blocks(audio: Audio, reading: AudioReading) -> Blocks:
    reading.check_suits(audio)
    rate = int(reading.sample_rate or 0)
    if isinstance(audio, np.ndarray):
        return array_blocks(audio, rate)
    from speechenc.audio.decode import RawFormat, decode

    raw = RawFormat(reading.raw, rate, reading.channels or 1) if reading.raw else None
    return decode(audio, raw, reading.stop, reading.offset)


def _between(name: str, blocks: Blocks, start: float, end: float) -> Iterator[Block]:
    """At least one block. Nothing is read beyond `end`."""
    first = reached = None
    is_empty = True
    for block in blocks:
        first, reached = block.start if first is None else first, block.end
        low, high = block.sample_at(start), block.sample_at(end)
        if low < high:
            is_empty = False
            yield replace(
                block, samples=block.samples[low:high], start=block.start + low / block.rate
            )
        if reached >= end:
            break
    if first is None or reached is None:
        raise AudioError(f"{name}: it holds no samples")
    if is_empty:
        edge = f"ends at {reached:g}" if reached < end else f"starts at {first:g}"
        raise AudioError(f"{name}: no samples in the part asked for; its audio {edge} s")


@contextmanager
def open_speech(audio: Audio, reading: AudioReading) -> Iterator[Speech]:
    name, end = name_of(audio), reading.offset + (reading.duration or math.inf)
    with closing(_blocks(audio, reading)) as blocks:
        part = _between(name, blocks, reading.offset, end)
        first = next(part)
        start = round(first.start, 7)
        length = first.recording_end and max(min(first.recording_end, end) - start, 0)
        pieces = mono(name, itertools.chain([first], part), reading.channel_number)
        yield Speech(name, start, length, pieces)


def count_channels(path: str | os.PathLike[str]) -> int:
    """Of a file's default audio track."""
    with closing(_blocks(path, AudioReading())) as blocks:
        return int(next(_between(name_of(path), blocks, 0, math.inf)).samples.shape[1])
