"""The channels of one recording as a dialogue: all that is said, in the order that it begins."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

from speechenc.options import Task, Transcribe
from speechenc.results import Progress, Segment, Tally, Transcript, Word
from speechenc.text.boundaries import ends_clause, ends_sentence
from speechenc.text.segments import parts_of

_PAUSE = 0.4
"""Seconds in which the other side can get a word in."""
LONGEST_PHRASE = 7.0
"""Seconds, and so the most by which an interruption comes late."""


@dataclass(frozen=True, kw_only=True)
class Turn(Transcript):
    """A piece of a dialogue: what one channel says of a segment before another speaks."""

    channel: int

    @property
    def label(self) -> str:
        return f"ch{self.channel}"


class _Phrase(NamedTuple):
    """Words that nobody else's come between."""

    start: float
    channel: int
    segment: Segment
    words: Sequence[Word]
    is_last: bool
    """Of its segment."""


def _divided(words: Sequence[Word]) -> list[Sequence[Word]]:
    """Words in runs that are short enough, cut at a comma or a breath near the middle."""
    if len(words) < 2 or words[-1].end - words[0].start <= LONGEST_PHRASE:
        return [words]

    def merit(cut: int) -> float:
        before, after = words[cut - 1], words[cut]
        return after.start - before.end + 0.3 * ends_clause(before.word) - abs(cut / count - 0.5)

    count = len(words)
    cut = max(range(1, count), key=merit)
    return _divided(words[:cut]) + _divided(words[cut:])


def _phrases(channel: int, segment: Segment) -> Iterator[_Phrase]:
    words = segment.words
    cuts = [
        number
        for number, (before, after) in enumerate(pairwise(words), 1)
        if after.start - before.end >= _PAUSE or ends_sentence(before.word, after.word)
    ]
    runs = [run for a, b in pairwise([0, *cuts, len(words)]) for run in _divided(words[a:b])]
    for run in runs:
        yield _Phrase(
            run[0].start if run else segment.start, channel, segment, run, run is runs[-1]
        )


def _part(segment: Segment, start: int, stop: int) -> Segment:
    """The segment's words from `start` to `stop`, with their text."""
    if not (words := segment.words):
        return segment
    groups = [each for each in (words[:start], words[start:stop], words[stop:]) if each]
    part = [*parts_of(segment.text, groups, segment.language)][bool(start)]
    return replace(segment, start=part.start, end=part.end, text=part.text, words=part.words)


def _turns(phrases: Iterator[_Phrase]) -> Iterator[tuple[int, Segment]]:
    """The phrases put together again, as far as no other channel's come between them."""
    given: Counter[int] = Counter()  # By channel, the words of its segment that have gone out.
    for channel, run in groupby(phrases, lambda phrase: phrase.channel):
        count = 0
        for phrase in run:
            count += len(phrase.words)
            if phrase.is_last:
                yield channel, _part(phrase.segment, given[channel], given[channel] + count)
                given[channel] = count = 0
        if count:
            yield channel, _part(phrase.segment, given[channel], given[channel] + count)
            given[channel] += count


def interleaved(channels: Sequence[Iterator[Transcript]]) -> Iterator[Turn]:
    """Each channel is read only as far as the others have come, so little is held at a time."""
    tallies = [Tally(pieces) for pieces in channels]

    def phrases(channel: int) -> Iterator[_Phrase]:
        for piece in tallies[channel]:
            for segment in piece.segments:
                language = segment.language or piece.language
                yield from _phrases(channel, replace(segment, language=language))

    merged = heapq.merge(*map(phrases, range(len(tallies))), key=lambda phrase: phrase.start)
    told = 0.0
    # A last piece with no text accounts for the silence at the end.
    for channel, segment in chain(_turns(merged), [(0, None)]):
        first, heard = tallies[channel].first, min(tally.duration for tally in tallies)
        span = first.span()
        span.update(start=first.start + told, duration=heard - told, channel=channel)
        yield Turn(**span, segments=(segment,) if segment else ())
        told = heard


def dialogue(run: Callable[[Task], Iterator[Any]], task: Task, count: int) -> Iterator[Turn]:
    """Run a task on each of `count` channels. Its progress is that of the recording."""
    if isinstance(task, Transcribe):  # A segment may span the other side's answer.
        task = replace(task, words=True)
    unfinished = set(range(count))

    def watch(channel: int, progress: Progress) -> None:
        unfinished.difference_update([channel] * progress.is_last)
        if task.watch:
            task.watch(replace(progress, seconds=progress.seconds / count, is_last=not unfinished))

    return interleaved(
        [run(replace(task, channel=n, watch=partial(watch, n))) for n in range(count)]
    )
