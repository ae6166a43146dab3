"""Utterances for a text decoder that hold only a detector's regions, in memory that does not grow.

Neighbouring regions are gathered, since a decoder needs context and may pay for a whole window
whatever it is given. What lies between them is muted, not cut out, so that times stay true.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.endpoints import ending_pause
from speechenc.audio.pauses import Utterance
from speechenc.options import Vad
from speechenc.pipeline.vad.detection import Block, Detection
from speechenc.pipeline.vad.regions import RegionFinder, Span, samples_in

# In seconds.
_MARGIN = 0.4
"""Kept beside a region: a detector is late for soft onsets, and early for soft endings."""
_LONG_GAP = 3.0
"""A gap that ends an utterance."""
_AMPLE_PAUSE = 1.0
_FADE = 0.01


def detected_utterances(
    detection: Detection, name: str, pieces: Iterable[Floats], longest: float
) -> Iterator[Utterance]:
    """Like `endpointed_utterances`, for the speech that the detector finds."""
    rules = Vad(max_speech=longest, speech_pad=min(_MARGIN, longest / 8))
    finder = RegionFinder(rules, detection.hop)
    gatherer = _Gatherer(longest, rules.speech_pad)
    for block in detection.blocks(name, pieces):
        spans = finder.feed(block.probabilities, block.recording_end)
        yield from gatherer.feed(block, spans, finder.horizon)
        if block.is_lull:
            yield from gatherer.at_lull(finder.horizon, finder.is_speaking)


class _Gatherer:
    """All places and lengths are in samples."""

    def __init__(self, longest: float, margin: float) -> None:
        self._longest, self._margin = samples_in(longest), samples_in(margin)
        self._held: Floats = np.zeros(0, np.float32)
        self._first = 0
        """The place of the first held sample. No utterance to come begins before it."""
        self._spans: list[Span] = []

    def feed(self, block: Block, spans: list[Span], horizon: int) -> Iterator[Utterance]:
        """The utterances that are complete once no more regions can begin before `horizon`."""
        self._held = np.concatenate([self._held, block.samples])
        for span in spans:
            yield from self._before_gap(span.start)
            self._spans.append(span)
            while self._length(span) > self._longest and len(self._spans) > 1:
                yield self._take(self._best_count())
        if block.is_last:
            last = self._take(len(self._spans)) if self._spans else None
            if last and last.end == block.end:
                yield Utterance(last.samples, last.start, is_last=True)
                return
            yield from filter(None, [last])
            yield Utterance(self._held[:0], block.end, is_last=True)
            return
        yield from self._before_gap(horizon)
        if not self._spans:
            self._drop_to(horizon - self._margin)

    def at_lull(self, horizon: int, is_speaking: bool) -> Iterator[Utterance]:
        """What was said before the last pause that ends live speech, and then the open rest."""
        spans = [*self._spans, Span(horizon, horizon)]
        ends = [
            number
            for number, (span, after) in enumerate(pairwise(spans), 1)
            if after.start - span.end
            >= samples_in(ending_pause((span.end - spans[0].start) / SAMPLE_RATE))
        ]
        if ends:
            yield self._take(ends[-1], horizon)
        self._drop_to((self._spans[0].start if self._spans else horizon) - self._margin)
        is_short = len(self._held) <= self._longest
        yield Utterance(
            self._held[: None if is_speaking and is_short else 0], self._first, is_open=True
        )

    def _before_gap(self, horizon: int) -> Iterator[Utterance]:
        if self._spans and horizon - self._spans[-1].end >= samples_in(_LONG_GAP):
            yield self._take(len(self._spans))

    def _length(self, last: Span) -> int:
        """At most, of an utterance from the first region to this one."""
        return last.end - self._spans[0].start + 2 * self._margin

    def _best_count(self) -> int:
        """How many regions to take: up to a long pause, with a leaning towards a full utterance."""
        ample = samples_in(_AMPLE_PAUSE)
        _, count = max(
            (min(after.start - span.end + 1, ample) * self._length(span) ** 2, number)
            for number, (span, after) in enumerate(pairwise(self._spans), 1)
        )
        return count

    def _take(self, count: int, horizon: int | None = None) -> Utterance:
        """The first regions, with a margin that leaves the next its own, even at `horizon`."""
        spans, self._spans, margin = self._spans[:count], self._spans[count:], self._margin
        self._drop_to(spans[0].start - margin)
        start, end = self._first, spans[-1].end
        following = self._spans[0].start if self._spans else horizon
        end += margin if following is None else min(margin, (following - end) // 2)
        samples = self._held[: end - start].copy()
        for span, after in pairwise(spans):
            if after.start - span.end > 2 * margin:
                _mute(samples[span.end + margin - start : after.start - margin - start])
        self._drop_to(start + len(samples))
        return Utterance(samples, start)

    def _drop_to(self, place: int) -> None:
        if place > self._first:
            self._held, self._first = self._held[place - self._first :], place


def _mute(samples: Floats) -> None:
    """Fade out and in again: a step would sound like a click."""
    from_edge = np.minimum(np.arange(len(samples)), np.arange(len(samples))[::-1])
    samples *= np.maximum(0, 1 - (from_edge + 1) / samples_in(_FADE))
