"""Transcribing chunks of recordings with a text decoder, and trying again where it fails."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.pauses import halves, holds_speech, pause_times
from speechenc.engines.tensor import ShapeError
from speechenc.models.decoding.search import NotFiniteError
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip, Recording, Transcriber
from speechenc.options import DecodeOptions
from speechenc.pipeline.frames import FramePipeline
from speechenc.results import Segment
from speechenc.store.model_file import as_model_error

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
    segments: tuple[Segment, ...]
    """With the times of the whole recording."""
    frames: Floats
    """The encoder's output, of which a silent chunk has none."""


_SILENCE = ChunkResult((), np.zeros((0, 1), np.float32))


class ChunkTranscriber:
    def __init__(self, frames: FramePipeline, transcriber: Transcriber) -> None:
        self._frames, self._transcriber = frames, transcriber

    def transcribe(self, chunks: Sequence[Chunk], options: DecodeOptions) -> list[ChunkResult]:
        """A result for each chunk. None depends on the others, but for its recording's language."""
        with self._frames.stopwatch.stage("audio"):
            spoken = [number for number, chunk in enumerate(chunks) if holds_speech(chunk.samples)]
        results, size = [_SILENCE] * len(chunks), max(1, MOST_STREAMS // options.beam)
        for first in range(0, len(spoken), size):
            numbers = spoken[first : first + size]
            clips = [self._encode(chunks[number]) for number in numbers]
            for n, clip, found in zip(numbers, clips, self._decode(clips, options), strict=True):
                results[n] = ChunkResult(self._retry(chunks[n], found, options), clip.frames)
        return results

    def _encode(self, chunk: Chunk) -> Clip:
        missing = max(0, self._frames.encoder.shortest - len(chunk.samples))
        [frames] = self._frames.layers_of(np.pad(chunk.samples, (0, missing)), ("output",))
        self._frames.check_finite(frames, chunk.name, "output")
        return Clip(frames, chunk.seconds, chunk.recording)

    def _decode(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        file, job = self._transcriber.file, partial(self._transcriber.transcribe, clips, options)
        try:
            with self._frames.stopwatch.stage("decoder"), as_model_error(file, ShapeError):
                return self._frames.engine.exclusively(job)
        except NotFiniteError as error:
            raise file.error("its decoder gives NaN; the weights are damaged") from error

    def _retry(
        self, chunk: Chunk, transcript: ChunkTranscript, options: DecodeOptions
    ) -> tuple[Segment, ...]:
        """The chunk's segments, after reading again whatever the decoder got wrong or left."""
        segments, rest = transcript.segments, []
        if options.words and segments:
            pauses = pause_times(chunk.samples)
            segments = tuple(_without_pauses(segment, pauses) for segment in segments)
        segments = tuple(segment.later_by(chunk.start) for segment in segments)
        if not transcript.is_reliable and chunk.seconds >= _SHORTEST_RETRY:
            middle = halves(chunk.samples)
            segments, rest = (), [chunk.between(0, middle), chunk.between(middle)]
        elif not transcript.is_reliable:
            place = f"{chunk.start:.1f} to {chunk.start + chunk.seconds:.1f} s"
            _log.warning("%s: the decoder loops from %s; that text may be wrong", chunk.name, place)
        elif transcript.stopped_at and transcript.stopped_at < chunk.seconds - 0.5:
            rest = [chunk.between(round(transcript.stopped_at * SAMPLE_RATE))]
        again = self.transcribe(rest, options)
        return segments + tuple(segment for result in again for segment in result.segments)


def _without_pauses(segment: Segment, pauses: Sequence[tuple[float, float]]) -> Segment:
    """The segment, with each word starting after any pause that attention gave to it.

    A short pause deep inside a word is only a stop consonant.
    """
    words = []
    for word in segment.words:
        start = word.start
        for begins, ends in pauses:
            if start < ends < word.end and (begins <= start + 0.15 or ends - begins >= 0.2):
                start = ends
        words.append(replace(word, start=start))
    return replace(segment, start=words[0].start, end=words[-1].end, words=tuple(words))
