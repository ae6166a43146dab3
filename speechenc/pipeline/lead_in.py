"""Reading a short live utterance after the speech before it, without which decoders err far more.

The words of that lead-in have gone out already, so they are taken off the new text again.
"""

import re
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.pauses import halves, holds_speech
from speechenc.models.family import Grid
from speechenc.options import DecodeOptions
from speechenc.pipeline.chunks import Chunk, ChunkResult, ChunkTranscriber
from speechenc.results import Segment
from speechenc.spacing import joined
from speechenc.text.boundaries import unbreakable
from speechenc.text.segments import parts_of

# In seconds.
_ENOUGH, _MOST = 7.0, 16.0
"""Of an utterance with its lead-in. One without word times cannot be cut, and so may be longer."""
_LEEWAY, _LONGEST_GAP = 1.0, 3.0
_MOST_CHANGED = 0.5
"""The share of its letters by which a lead-in may come out differently, and still be found."""


class _Said(NamedTuple):
    chunk: Chunk
    text: str


class LeadIn:
    """Follows the chunks of one recording."""

    def __init__(self, chunks: ChunkTranscriber, times_words: bool, grid: Grid) -> None:
        self._chunks, self._times_words, self._grid = chunks, times_words, grid
        self._said: list[_Said] = []

    def transcribe(self, batch: list[Chunk], options: DecodeOptions) -> list[ChunkResult]:
        """As `ChunkTranscriber` does. Several chunks are a backlog, and long enough as they are."""
        result = self._after_lead_in(batch[0], options) if len(batch) == 1 else None
        results = [result] if result else self._chunks.transcribe(batch, options)
        for chunk, own in zip(batch, results, strict=True):
            if chunk.final and own.segments:
                said = _Said(chunk, joined(each.text for each in own.segments))
                self._said = [*self._before(chunk, _MOST, _MOST), said]
        return results

    def _before(self, chunk: Chunk, enough: float, most: float) -> list[_Said]:
        """What was said just before a chunk, as far back as these seconds in all allow."""
        found: list[_Said] = []
        seconds, start = chunk.seconds, chunk.start
        for said in reversed(self._said):
            gap = start - said.chunk.start - said.chunk.seconds
            if seconds >= enough or seconds + said.chunk.seconds > most or gap > _LONGEST_GAP:
                break
            found.insert(0, said)
            seconds, start = seconds + said.chunk.seconds, said.chunk.start
        return found

    def _after_lead_in(self, chunk: Chunk, options: DecodeOptions) -> ChunkResult | None:
        """The chunk's own result, or `None` if it must be read alone."""
        most = np.inf if self._times_words else _MOST
        before = self._before(chunk, _ENOUGH - _LEEWAY, most)
        # A translation's words need not follow the order of the speech.
        if not (before and chunk.final and holds_speech(chunk.samples)) or options.translate:
            return None
        lead = np.concatenate([said.chunk.samples for said in before])
        if self._times_words:
            lead = _tail(lead, _ENOUGH - chunk.seconds)
        start, samples = chunk.start - len(lead) / SAMPLE_RATE, np.hstack([lead, chunk.samples])
        timed = replace(options, words=options.words or self._times_words)
        [whole] = self._chunks.transcribe([replace(chunk, start=start, samples=samples)], timed)
        if self._times_words:
            segments = _timed_after(whole.segments, chunk.start, options.words)
        elif not (segments := _text_after(whole.segments, before, chunk)):
            return None
        return replace(
            whole, segments=segments, frames=whole.frames[self._grid.frames_before(len(lead)) :]
        )


def _tail(samples: Floats, seconds: float) -> Floats:
    """About the last seconds, from a pause on."""
    first = len(samples) - round((seconds + 2 * _LEEWAY) * SAMPLE_RATE)
    if len(samples) <= (seconds + _LEEWAY) * SAMPLE_RATE:
        return samples
    samples = samples[max(first, 0) :]
    return samples[halves(samples[: round(4 * _LEEWAY * SAMPLE_RATE)]) :]


def _timed_after(segments: tuple[Segment, ...], start: float, words: bool) -> tuple[Segment, ...]:
    kept = []
    for segment in segments:
        old = sum(word.start + word.end < 2 * start for word in segment.words)
        if new := segment.words[old:]:
            *_, part = parts_of(segment.text, [*filter(None, [segment.words[:old]]), new], None)
            first = replace(new[0], start=round(max(new[0].start, start), 3))
            own = (first, *new[1:]) * words
            kept.append(replace(segment, start=first.start, text=part.text, words=own))
    return tuple(kept)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text.casefold())


def _distances(known: str, text: str) -> list[int]:
    """The edit distance from `known` to each beginning of `text`."""
    row = list(range(len(text) + 1))
    for number, letter in enumerate(known, 1):
        above, row = row, [number]
        for place, other in enumerate(text):
            row.append(min(above[place + 1] + 1, row[-1] + 1, above[place] + (letter != other)))
    return row


def _text_after(
    segments: tuple[Segment, ...], before: list[_Said], chunk: Chunk
) -> tuple[Segment, ...]:
    """One segment with the words that follow the known ones, if those are there."""
    words = [*unbreakable(joined(each.text for each in segments))]
    known, letters = _letters("".join(said.text for said in before)), [*map(_letters, words)]
    edges, costs = [0, *accumulate(map(len, letters))], _distances(known, "".join(letters))
    old = min(range(len(edges)), key=lambda n: (costs[edges[n]], abs(edges[n] - len(known)), -n))
    if costs[edges[old]] > _MOST_CHANGED * len(known) or not "".join(letters[old:]):
        return ()
    own = replace(segments[-1], start=0, end=chunk.seconds, text="".join(words[old:]).strip())
    return (own.later_by(chunk.start),)
