"""From the words that an alignment finds to a time for every word, with the help of those heard."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import groupby

import numpy as np

from speechenc.align.spelling import letters_of, spoken_length
from speechenc.arrays import Seconds
from speechenc.results import Word
from speechenc.text.boundaries import ends_sentence

_LETTER_SECONDS, _SLOWEST_LETTER_SECONDS = 0.07, 0.16
_MOST_GROWTH = 0.5
"""Seconds that a word may gain on each side from letters that it does not spell, as `Mr.` does."""


def place_words(
    written: list[str], found: dict[int, Word], heard: list[Word], span: tuple[float, float]
) -> list[Word]:
    """Every written word with a time, from those `found` (by number) and those greedily `heard`."""
    return _completed(written, _grown(_as_heard(found, heard), heard), heard, span)


def overlapping(heard: list[Word], start: float, end: float) -> list[Word]:
    first = bisect_right(heard, start, key=lambda word: word.end)
    return heard[first : bisect_left(heard, end, key=lambda word: word.start)]


def _as_heard(found: dict[int, Word], heard: list[Word]) -> dict[int, Word]:
    """The found words, with the whole time of those that are heard as they are written.

    Neighbours give way, or a short word that is written but not said would take their frames.
    """
    claims = {}
    for number, word in sorted(found.items(), key=lambda item: item[1].probability):
        middle = (word.start + word.end) / 2
        for each in overlapping(heard, middle, middle):
            if letters_of(each.word) == letters_of(word.word):
                claims[each] = number
    sure = {number: replace(each, word=found[number].word) for each, number in claims.items()}
    numbers, words = sorted(sure), {}
    for number, word in found.items():
        place = bisect_left(numbers, number)
        start = max(word.start, sure[numbers[place - 1]].end) if place else word.start
        end = min(word.end, sure[numbers[place]].start) if place < len(numbers) else word.end
        if number in sure or start < end:
            words[number] = sure.get(number) or replace(word, start=start, end=end)
    return words


def _grown(found: dict[int, Word], heard: list[Word]) -> dict[int, Word]:
    """The found words, widened to the heard words that they lie in, unless a neighbour has some."""
    grown, previous_end = {}, -np.inf
    starts = [*(word.start for word in found.values()), np.inf][1:]
    for (number, word), next_start in zip(found.items(), starts, strict=False):
        start, end = max(word.start, previous_end), word.end
        if around := overlapping(heard, start, end):
            if max(previous_end, start - _MOST_GROWTH) <= around[0].start < start:
                start = around[0].start
            if end < around[-1].end <= min(next_start, end + _MOST_GROWTH):
                end = around[-1].end
        grown[number], previous_end = replace(word, start=start, end=end), end
    return grown


def _completed(
    written: list[str], found: dict[int, Word], heard: list[Word], span: tuple[float, float]
) -> list[Word]:
    """All the words, with each run of missing ones between those that were found around it."""
    words: list[Word] = []
    for is_found, group in groupby(range(len(written)), found.__contains__):
        numbers = list(group)
        if is_found:
            words += [found[number] for number in numbers]
            continue
        run, following = [written[number] for number in numbers], found.get(numbers[-1] + 1)
        start = words[-1].end if words else span[0]
        end = max(start, following.start if following else span[1])
        leads = following is not None and (not words or ends_sentence(words[-1].word, run[0]))
        words += _placed(run, _room(run, heard, start, end, leads))
    return words


def _room(run: list[str], heard: list[Word], start: float, end: float, leads: bool) -> Seconds:
    """`[stretches, 2]`: when a run of words is said, given that it is between these times.

    If more is heard than the run could be, it keeps to the word that it `leads`, or else follows.
    """
    length = sum(map(spoken_length, run))
    inside = [(w.start, w.end) for w in overlapping(heard, start, end) if length]
    stretches = np.array([(a, b) for a, b in inside if start <= a and b <= end])
    if not len(stretches):
        seconds = min(length * _LETTER_SECONDS, end - start)
        return np.array([(end - seconds, end) if leads else (start, start + seconds)])
    stretches = stretches[::-1] if leads else stretches
    said = np.cumsum(stretches[:, 1] - stretches[:, 0])
    if said[-1] > length * _SLOWEST_LETTER_SECONDS:
        stretches = stretches[: max(1, np.searchsorted(said, length * _LETTER_SECONDS))]
    return np.sort(stretches, axis=0)


def _placed(run: list[str], stretches: Seconds) -> list[Word]:
    """Share the stretches out by length, keeping them whole if there are enough to go round."""
    lengths = np.array([0, *map(spoken_length, run)])
    edges = np.cumsum([0, *(stretches[:, 1] - stretches[:, 0])])
    shares = np.cumsum(lengths) / max(lengths.sum(), 1) * edges[-1]
    # Where each word ends, counted in stretches.
    places = np.interp(shares, edges, np.arange(len(edges)))
    spoken = np.cumsum(lengths > 0)
    if (spare := len(stretches) - spoken[-1]) >= 0:
        places = spoken + np.maximum.accumulate(np.clip(places.round() - spoken, 0, spare))

    def time(place: float, is_end: bool) -> float:
        number = int(np.clip(np.ceil(place) - 1 if is_end else place, 0, len(stretches) - 1))
        return round(float(np.interp(place - number, (0, 1), stretches[number])), 3)

    return [
        Word(word, time(places[n], is_end=not lengths[n + 1]), time(places[n + 1], True), 0.0)
        for n, word in enumerate(run)
    ]
