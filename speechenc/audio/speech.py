"""Any audio as a stream of mono samples at the models' rate, with its start time."""

import itertools
import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio.blocks import Audio, Block, Blocks, array_blocks, name_of
from speechenc.audio.feed import Feed
from speechenc.audio.inputs import AudioLike, audio_of
from speechenc.audio.iterators import as_file, chunk_blocks, holds_samples
from speechenc.audio.mono import mono
from speechenc.audio.open_files import OpenFile
from speechenc.audio.pipes import is_pipe
from speechenc.errors import AudioError
from speechenc.options import AudioOptions, Task, Transcribe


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
    pieces: Iterator[Floats]
    """Live ones have the lulls of a `Feed` among them."""
    is_live: Callable[[], bool]
    """A pipe may turn out to be live at any time, and then stays so."""


def check_source(audio: Audio, options: AudioOptions) -> None:
    is_chunks = isinstance(audio, Iterator) and holds_samples(options)
    options.check_source(is_chunks or isinstance(audio, np.ndarray))


def _blocks(audio: Audio, options: AudioOptions, quiet: bool = False) -> Blocks:
    check_source(audio, options)
    if isinstance(audio, np.ndarray):
        return array_blocks(audio, int(options.sample_rate or 0))
    if isinstance(audio, Iterator):
        if holds_samples(options):
            return chunk_blocks(audio, options)
        audio = as_file(audio)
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


def _has_own_pace(audio: Audio) -> bool:
    if isinstance(audio, OpenFile):
        return not audio.seekable()
    if isinstance(audio, str | os.PathLike):
        return is_pipe(os.fspath(audio))
    return isinstance(audio, Iterator)


def _asked_live(audio: Audio, options: AudioOptions) -> bool | None:
    """Whether the audio is live, or `None` if its pace must tell."""
    if options.chunk == 0 or (isinstance(options, Task) and "live" in options.lacks):
        return False
    return True if options.live is None and isinstance(audio, Iterator) else options.live


@contextmanager
def _opened(audio: Audio, options: AudioOptions) -> Iterator[Speech]:
    name, end = name_of(audio), options.offset + (options.duration or math.inf)
    with closing(_blocks(audio, options)) as blocks:
        part = _between(name, blocks, options.offset, end)
        first = next(part)
        start = round(first.start, 7)
        length = first.recording_end and max(min(first.recording_end, end) - start, 0)
        channel = None if options.channel == "mix" else int(options.channel)
        pieces = mono(name, itertools.chain([first], part), channel)
        yield Speech(name, start, length, channel, pieces, lambda: bool(options.live))


@contextmanager
def open_speech(audio: Audio, options: AudioOptions) -> Iterator[Speech]:
    """If live audio fails, what came before is still given, and the error is raised on leaving."""
    if not _has_own_pace(audio):
        with _opened(audio, options) as speech:
            yield speech
        return
    feed, opened = Feed(name_of(audio), options, _asked_live(audio, options)), list[Speech]()

    def source() -> Generator[Floats]:
        with _opened(audio, replace(options, stop=feed.stop)) as speech:
            opened.append(speech)
            feed.pace.is_sized = speech.length is not None
            yield from speech.pieces

    with closing(feed):
        feed.start(source)
        if not opened:
            raise AudioError(f"{name_of(audio)}: it holds no samples")
        yield replace(opened[0], pieces=feed.pieces(), is_live=feed.is_live)
        feed.check()


def count_channels(
    path: AudioLike, *, track: int | str | None = None, language: str | None = None
) -> int:
    """The number of channels in the audio track that a task with these options reads."""
    audio, options = audio_of(path, Transcribe(track=track, language=language))
    with closing(_blocks(audio, options, quiet=True)) as blocks:
        return int(next(_between(name_of(audio), blocks, 0, math.inf)).samples.shape[1])
