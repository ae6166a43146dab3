"""Any audio as a stream of mono samples at the models' rate, with its start time."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio, Block, Blocks, array_blocks, name_of
from speechenc.audio.inputs import AudioLike, audio_of
from speechenc.audio.mono import mono
from speechenc.audio.open_files import OpenFile
from speechenc.audio.pipes import is_pipe
from speechenc.errors import AudioError
from speechenc.options import AudioOptions, Transcribe

_LIVE_PROBE = 1.0  # Seconds that a pipe is watched, to tell a recorder from a program.
_LIVE_SPEED = 8  # A recorder's first second comes with a backlog, so it seems faster than it is.


@dataclass(frozen=True)
class Speech:
    name: str
    """For messages."""
    start: float
    """The time of the first sample in the whole recording."""
    length: float | None
    """The seconds to expect, if the recording says."""
    channel: int | None
    """`None` for the mix."""
    is_piped: bool
    pieces: Iterator[Floats]


def _blocks(audio: Audio, options: AudioOptions, quiet: bool = False) -> Blocks:
    options.check_source(isinstance(audio, np.ndarray))
    if isinstance(audio, np.ndarray):
        return array_blocks(audio, int(options.sample_rate or 0))
    from speechenc.audio.decode import decode

    return decode(audio, options, quiet)


def _between(name: str, blocks: Blocks, start: float, end: float) -> Iterator[Block]:
    """The blocks from `start` to `end`, at least one. Nothing beyond is read."""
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


def _is_piped(audio: Audio) -> bool:
    if isinstance(audio, OpenFile):
        return not audio.seekable()
    return not isinstance(audio, np.ndarray) and is_pipe(os.fspath(audio))


@contextmanager
def open_speech(audio: Audio, options: AudioOptions) -> Iterator[Speech]:
    name, end = name_of(audio), options.offset + (options.duration or math.inf)
    with closing(_blocks(audio, options)) as blocks:
        part = _between(name, blocks, options.offset, end)
        first = next(part)
        start = round(first.start, 7)
        length = first.recording_end and max(min(first.recording_end, end) - start, 0)
        channel = None if options.channel == "mix" else int(options.channel)
        pieces = mono(name, itertools.chain([first], part), channel)
        yield Speech(name, start, length, channel, _is_piped(audio), pieces)


def probe_liveness(speech: Speech) -> tuple[Iterator[Floats], bool]:
    """Its samples, and whether they arrive about as fast as they are spoken, unlike `cat`'s."""
    if not speech.is_piped:
        return speech.pieces, False
    held, began, seconds = [next(speech.pieces)], time.monotonic(), 0.0
    for piece in speech.pieces:
        held.append(piece)
        seconds += len(piece) / SAMPLE_RATE
        if seconds > _LIVE_SPEED * _LIVE_PROBE or time.monotonic() - began > _LIVE_PROBE:
            return itertools.chain(held, speech.pieces), seconds <= _LIVE_SPEED * _LIVE_PROBE
    return iter(held), False


def count_channels(
    path: AudioLike, *, track: int | str | None = None, language: str | None = None
) -> int:
    """The number of channels in the audio track that a task with these options reads."""
    audio, options = audio_of(path, Transcribe(track=track, language=language))
    with closing(_blocks(audio, options, quiet=True)) as blocks:
        return int(next(_between(name_of(audio), blocks, 0, math.inf)).samples.shape[1])
