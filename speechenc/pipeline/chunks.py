"""Transcribing chunks of recordings with a text decoder, until all of their audio is accounted for.

Speech that got no words is read by itself. Where words are in doubt, the chunk is cut there and
every part is read anew, so two texts of the same audio are never merged.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.pauses import halves, holds_speech
from speechenc.audio.phrases import STEP, Loudness, Span
from speechenc.engines.tensor import ShapeError
from speechenc.models.decoding.search import NotFiniteError
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip, Recording, Transcriber
from speechenc.options import DecodeOptions
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.verdict import Account, is_speech, is_sure, spoken
from speechenc.results import Segment, Word
from speechenc.store.model_file import as_model_error

_SHORTEST_HALVED, _EARLIEST_WORD = 2.0, 0.3
_LONGEST_WORDLESS = 8.0
"""Seconds of sound that may give no words. In more, a decoder may overlook a few."""

_log = logging.getLogger("speechenc")


@dataclass(frozen=True)
class Chunk:
    name: str
    """Of the recording, for messages."""
    start: float
    samples: Floats
    recording: Recording
    final: bool = True
    """False for speech that is still going on. Its last word is cut off, so it is read once."""

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE

    @cached_property
    def loudness(self) -> Loudness:
        """Of the samples as they are read, at a proper level."""
        return Loudness(self.samples).levelled()

    def part(self, span: Span, language: str | None) -> Chunk:
        """It has a recording of its own, so that it does not depend on the order of reading."""
        first, stop = (round(time * SAMPLE_RATE) for time in span)
        start = self.start + first / SAMPLE_RATE
        return Chunk(self.name, start, self.samples[first:stop], Recording(language))

    def warn(self, message: str) -> None:
        place = f"from {self.start:.1f} to {self.start + self.seconds:.1f} s"
        _log.warning("%s: %s", self.name, message.format(place))

    def warn_of(self, doubt: str | None) -> None:
        if doubt:
            self.warn(f"the text {{}} may be nonsense: {doubt}")


@dataclass(frozen=True)
class ChunkResult:
    segments: tuple[Segment, ...]
    """With the times of the whole recording."""
    frames: Floats
    """The encoder's output, of which a silent chunk has none."""
    language: str | None = None


_SILENCE = ChunkResult((), np.zeros((0, 1), np.float32))


class ChunkTranscriber:
    def __init__(self, frames: FramePipeline, transcriber: Transcriber) -> None:
        self._frames, self._transcriber = frames, transcriber

    def transcribe(self, chunks: Sequence[Chunk], options: DecodeOptions) -> list[ChunkResult]:
        """A result for each chunk. None depends on the others, but for its recording's language."""
        with self._frames.stopwatch.stage("audio"):
            audible = [number for number, chunk in enumerate(chunks) if holds_speech(chunk.samples)]
        results = [_SILENCE] * len(chunks)
        if audible:
            clips = self._encode([chunks[number] for number in audible])
            for n, clip, found in zip(audible, clips, self._decode(clips, options), strict=True):
                segments = self._settled(chunks[n], clip, found, options)
                results[n] = ChunkResult(segments, clip.frames, found.language)
        return results

    def _encode(self, chunks: Sequence[Chunk]) -> list[Clip]:
        with self._frames.stopwatch.stage("audio"), np.errstate(all="ignore"):
            phrases = [chunk.loudness.phrases() for chunk in chunks]
        padded = [_padded(each.loudness.samples, self._frames.encoder.shortest) for each in chunks]
        outputs, clips = self._frames.layers_of_each(padded, ("output",)), []
        for chunk, [frames], own in zip(chunks, outputs, phrases, strict=True):
            self._frames.check_finite(frames, chunk.name, "output")
            clips.append(Clip(frames, chunk.seconds, chunk.recording, own))
        return clips

    def _decode(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        file = self._transcriber.file
        try:
            with self._frames.stopwatch.stage("decoder"), as_model_error(file, ShapeError):
                return self._transcriber.transcribe(clips, options)
        except NotFiniteError as error:
            raise file.error("its decoder gives NaN; the weights are damaged") from error

    def _is_speech(
        self, chunk: Chunk, clip: Clip, found: ChunkTranscript, options: DecodeOptions
    ) -> bool:
        least_score = self._transcriber.least_score
        if options.prompt and least_score and not is_sure(found):  # It would recite its prompt.
            alone = replace(clip, recording=Recording(found.language))
            [found] = self._decode([alone], replace(options, prompt=None))
        return is_speech(found, chunk.loudness, least_score)

    def _settled(
        self, chunk: Chunk, clip: Clip, found: ChunkTranscript, options: DecodeOptions
    ) -> tuple[Segment, ...]:
        """The chunk's segments, after reading again whatever is in doubt."""

        def read(spans: Sequence[Span]) -> tuple[Segment, ...]:
            results = self.transcribe([chunk.part(each, found.language) for each in spans], options)
            return tuple(segment for result in results for segment in result.segments)

        found = replace(found, segments=spoken(found.segments))
        if not self._is_speech(chunk, clip, found, options):
            found = replace(found, segments=(), is_reliable=True)
        segments = tuple(_placed(each, chunk, options.words) for each in found.segments)
        if not chunk.final:
            return segments
        account, whole = Account(chunk.loudness, clip.phrases, found), (0.0, chunk.seconds)
        unread, misheard = account.unread(options.translate), account.misheard()
        if found.is_reliable and not account.is_mixed():
            if edges := {time for span in misheard for time in span} - {*whole}:
                return read(list(pairwise(sorted({*whole, *edges}))))
            if unread and (segments or unread != [whole]):
                chunk.warn_of(found.doubt)
                return tuple(sorted(segments + read(unread), key=lambda each: each.start))
        if _wants_halves(chunk, found, account, bool(unread)):
            middle = halves(chunk.loudness.samples) / SAMPLE_RATE
            return read([(0.0, middle), (middle, chunk.seconds)])
        if not found.is_reliable:
            chunk.warn("the decoder loops {}; that text may be wrong")
        elif not segments and account.sounds_like_speech():
            chunk.warn("what sounds like speech {} could not be read")
        elif segments:
            chunk.warn_of(found.doubt)
        return segments


def _padded(samples: Floats, length: int) -> Floats:
    return np.pad(samples, (0, length - len(samples))) if len(samples) < length else samples


def _wants_halves(chunk: Chunk, found: ChunkTranscript, account: Account, is_unread: bool) -> bool:
    """Whether something is amiss with the reading as a whole, and a shorter one may mend it."""
    if is_unread and not found.segments and not account.sounds_like_speech():
        return chunk.seconds > _LONGEST_WORDLESS
    is_amiss = is_unread or not found.is_reliable or account.is_sparse() or account.is_mixed()
    return is_amiss and chunk.seconds >= _SHORTEST_HALVED


def _placed(segment: Segment, chunk: Chunk, keeps_words: bool) -> Segment:
    """The segment in the time of the recording, with no word starting in a pause."""
    words: list[Word] = []
    for word in segment.words:
        # A transducer may write a first word before any of it has been spoken, but not two.
        is_first = not words and len(segment.words) > 1
        reach = min(segment.words[1].end - word.end, _EARLIEST_WORD) if is_first else 0
        start = chunk.loudness.onset(word.start, word.end, reach)
        start = max(start, words[-1].end if words else 0)
        end = word.end if word.end >= start else min(start + STEP, chunk.seconds)
        words.append(replace(word, start=start, end=end))
    if words:
        kept = tuple(words) if keeps_words else ()
        segment = replace(segment, start=words[0].start, end=words[-1].end, words=kept)
    return segment.later_by(chunk.start)
