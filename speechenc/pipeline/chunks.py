"""ChunkTranscript parts of recordings with a text decoder, and trying again where it fails."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.pauses import halves, holds_speech, pause_times
from speechenc.errors import AudioError
from speechenc.models.decoding.search import NotFiniteError
from speechenc.models.decoding.transcriber import (
    ChunkTranscript,
    Clip,
    DecodeOptions,
    Recording,
    Transcriber,
)
from speechenc.models.registry import as_model_error
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.results import Segment

MOST_STREAMS = 8
"""Decoded at once. Eight cost far less than eight times one, since a step waits on its weights."""

_SHORTEST_RETRY = 2.0

_log = logging.getLogger("speechenc")


@dataclass(frozen=True)
class Chunk:
    name: str
    """Of the recording, for messages."""
    start: float
    samples: Floats
    recording: Recording

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    def between(self, first: int, stop: int | None = None) -> "Chunk":
        return replace(
            self, start=self.start + first / SAMPLE_RATE, samples=self.samples[first:stop]
        )


@dataclass(frozen=True)
class ChunkResult:
    segments: tuple[Segment, ...] = ()
    """With the times of the whole recording."""
    frames: Floats | None = None
    """The encoder's, unless the part was silent."""


class ChunkTranscriber:
    def __init__(
        self,
        transcriber: Transcriber[Any, Any],
        encode: Callable[[Floats], Floats],
        stopwatch: Stopwatch,
    ) -> None:
        self.transcriber, self._encode, self._stopwatch = transcriber, encode, stopwatch

    def __call__(self, parts: Sequence[Chunk], wishes: DecodeOptions) -> list[ChunkResult]:
        """No part's result depends on the others, but for the language of its recording."""
        with self._stopwatch.stage("audio"):
            spoken = [number for number, part in enumerate(parts) if holds_speech(part.samples)]
        heard, size = [ChunkResult()] * len(parts), max(1, MOST_STREAMS // wishes.beam)
        for first in range(0, len(spoken), size):
            numbers = spoken[first : first + size]
            clips = [self._clip(parts[number]) for number in numbers]
            for number, clip, reading in zip(
                numbers, clips, self._read(clips, wishes), strict=True
            ):
                heard[number] = ChunkResult(
                    self._retry(parts[number], reading, wishes), clip.frames
                )
        return heard

    def _clip(self, part: Chunk) -> Clip:
        frames = self._encode(part.samples)
        if not np.isfinite(frames).all():
            raise AudioError(
                f"{part.name}: the samples are far beyond full scale, or the weights are damaged"
            )
        return Clip(frames, part.seconds, part.recording)

    def _read(self, clips: Sequence[Clip], wishes: DecodeOptions) -> list[ChunkTranscript]:
        transcriber = self.transcriber
        try:
            with self._stopwatch.stage("decoder"), as_model_error(transcriber.file):
                return transcriber.engine.exclusively(lambda: transcriber.read(clips, wishes))
        except NotFiniteError as error:
            raise transcriber.file.error(
                "its decoder gives NaN; the weights are damaged"
            ) from error

    def _retry(
        self, part: Chunk, reading: ChunkTranscript, wishes: DecodeOptions
    ) -> tuple[Segment, ...]:
        segments, rest = reading.segments, []
        if wishes.words and segments:
            pauses = pause_times(part.samples)
            segments = tuple(_without_pauses(segment, pauses) for segment in segments)
        segments = tuple(segment.later_by(part.start) for segment in segments)
        if not reading.is_reliable and part.seconds >= _SHORTEST_RETRY:
            middle = halves(part.samples)
            segments, rest = (), [part.between(0, middle), part.between(middle)]
        elif not reading.is_reliable:
            place = f"{part.start:.1f} to {part.start + part.seconds:.1f} s"
            _log.warning("%s: the decoder loops from %s; that text may be wrong", part.name, place)
        elif reading.stopped_at and reading.stopped_at < part.seconds - 0.5:
            rest = [part.between(round(reading.stopped_at * SAMPLE_RATE))]
        return segments + tuple(
            segment for heard in (self(rest, wishes) if rest else ()) for segment in heard.segments
        )


def _without_pauses(segment: Segment, pauses: Sequence[tuple[float, float]]) -> Segment:
    """Attention gives a pause to the word after it. A short one deep inside is only a stop."""
    words = []
    for word in segment.words:
        start = word.start
        for begins, ends in pauses:
            if start < ends < word.end and (begins <= start + 0.15 or ends - begins >= 0.2):
                start = ends
        words.append(replace(word, start=start))
    return Segment(words[0].start, words[-1].end, segment.text, tuple(words))
