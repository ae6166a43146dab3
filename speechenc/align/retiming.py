"""New times for the cues of a subtitle file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from math import inf
from statistics import fmean

from speechenc.align.forced import align_words
from speechenc.align.spelling import letters_of, spoken_length
from speechenc.results import CtcTranscript, Segment, Tally, Transcript, Word
from speechenc.spacing import joined
from speechenc.text.captions import Caption, Captions
from speechenc.text.markup import plain, spoken_words

_LEAST_PROBABILITY = 0.3
"""The mean over a cue's words, below which its old times say more than they do."""
_SLOWEST_LETTER = 0.16
_LEAST_ROOM = 0.5
"""Seconds for a cue that goes between two spoken ones."""
_INSTANT = 0.1

Span = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Retimed(Transcript):
    """A subtitle file with new times. It has a segment for each cue."""

    captions: Captions
    is_heard: tuple[bool, ...]
    """For each cue, whether its words gave its times, rather than its neighbours."""


def _said(cues: Sequence[Caption], texts: list[list[str]]) -> Iterator[list[str]]:
    """Each cue's words. Captions that roll up show a line again, though it is said once."""
    for number, (cue, lines) in enumerate(zip(cues, texts, strict=True)):
        if number and abs(cue.start - cues[number - 1].end) < _INSTANT:
            most = len(lines) - (cue.end - cue.start >= _INSTANT)
            again = (n for n in range(most, 0, -1) if lines[:n] == texts[number - 1][-n:])
            lines = lines[next(again, 0) :]
        yield spoken_words("\n".join(lines))


def _heard_span(words: Sequence[Word]) -> Span | None:
    """Words that were not found may lie anywhere up to the next cue, so they count by length."""
    lettered = [word.probability for word in words if letters_of(word.word)]
    sure = [n for n, word in enumerate(words) if word.probability >= _LEAST_PROBABILITY]
    if not sure or not lettered or fmean(lettered) < _LEAST_PROBABILITY:
        return None
    before, after = (
        _SLOWEST_LETTER * sum(spoken_length(word.word) + 1 for word in part)
        for part in (words[: sure[0]], words[sure[-1] + 1 :])
    )
    return (
        max(words[0].start, words[sure[0]].start - before),
        min(words[-1].end, words[sure[-1]].end + after),
    )


def _between(
    run: Sequence[Caption], sides: Sequence[tuple[Caption, Span] | None], limits: Span
) -> list[Span]:
    """Times for cues that are not heard: moved as the heard ones on their `sides` were."""
    before, after = sides
    low, high = before[1][1] if before else limits[0], after[1][0] if after else limits[1]
    shifts = [span[0] - cue.start for cue, span in filter(None, sides)] or [0]
    old_gap = after[0].start - before[0].start if before and after else 0
    spans: list[Span] = []
    for cue in run:
        share = min(max((cue.start - before[0].start) / old_gap, 0), 1) if before and old_gap else 0
        start = cue.start + shifts[0] + share * (shifts[-1] - shifts[0])
        if cue.end <= cue.start:  # The file has no times yet.
            start = spans[-1][1] if spans else low
        spans.append((start, start + (cue.end - cue.start if cue.end > cue.start else 1)))
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    was_apart = (not before or before[0].end <= run[0].start + _INSTANT) and (
        not after or run[-1].end <= after[0].start + _INSTANT
    )
    if was_apart and high - low >= min(last - first, _LEAST_ROOM * len(run)):
        length = min(last - first, high - low)
        origin, scale = min(max(first, low), high - length), length / (last - first)
        return [(origin + (a - first) * scale, origin + (b - first) * scale) for a, b in spans]
    earliest = before[1][0] if before else limits[0]
    starts = [min(max(start, earliest), high) for start, _ in spans]
    return [(start, start + b - a) for start, (a, b) in zip(starts, spans, strict=True)]


def _segment(span: Span, text: str, words: Sequence[Word], is_heard: bool) -> Segment:
    start, end = (round(time, 3) for time in span)

    def kept_within(number: int, word: Word) -> Word:
        if is_heard:
            times = [min(max(time, start), end) for time in (word.start, word.end)]
            return replace(word, start=times[0], end=times[1])
        times = [round(start + (end - start) * n / len(words), 3) for n in (number, number + 1)]
        return Word(word.word, times[0], times[1], 0.0)

    return Segment(start, end, text, tuple(kept_within(*each) for each in enumerate(words)))


def retimed(pieces: Iterable[CtcTranscript], captions: Captions, name: str) -> Retimed:
    cues, tally = captions.cues, Tally(pieces)
    texts = [plain("\n".join(cue.lines), captions.format).split("\n") for cue in cues]
    texts = [[line.strip() for line in lines if line.strip()] for lines in texts]
    said = list(_said(cues, texts))
    stream = iter(align_words(tally, " ".join(word for each in said for word in each), name=name))
    words = [list(islice(stream, len(each))) for each in said]
    whole, heard = tally.whole(), [*map(_heard_span, words)]
    anchors = {n: (cues[n], span) for n, span in enumerate(heard) if span}
    spans: list[Span] = []
    for is_heard, group in groupby(range(len(cues)), anchors.__contains__):
        numbers = list(group)
        if is_heard:
            spans += [anchors[n][1] for n in numbers]
        else:
            sides = anchors.get(numbers[0] - 1), anchors.get(numbers[-1] + 1)
            spans += _between([cues[n] for n in numbers], sides, (whole.start, inf))
    are_heard = tuple(map(bool, heard))
    segments = tuple(map(_segment, spans, map(joined, texts), words, are_heard, strict=True))
    return Retimed(**whole.span(), segments=segments, captions=captions, is_heard=are_heard)
