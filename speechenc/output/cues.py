"""From timed text to subtitle cues: where each begins, how its lines break, how long it stays."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from math import inf

import numpy as np

from speechenc.results import Segment
from speechenc.text import boundaries

SHORTEST, LONGEST = 1.0, 7.0
"""Seconds on screen. A cue is shorter only if the next one is due."""
PAUSE = 1.0
"""Seconds of silence that no cue spans."""
_READING_SPEED = 17
"""Columns a second."""
_SLOWEST_SPEECH = 4
"""Columns a second. A segment with no word times and fewer than this is mostly silence."""
_BRIEFEST = 0.04
"""Seconds: a frame of film."""
_FLICKER = 0.3
"""Seconds. A shorter gap between cues is closed."""
_MOST_WAITING = 200
"""Units of an unfinished sentence."""
_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_PARTICLE = re.compile("[\u3041-\u309f][^\u3041-\u309f]")
"""The end of a Japanese phrase, which is where hiragana end."""


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]


@dataclass(frozen=True)
class _Unit:
    """Text that no line break divides."""

    text: str
    width: int
    start: float
    end: float
    is_spaced: bool
    """Whether a space comes before it."""
    opens_segment: bool


def columns(text: str) -> int:
    """The width of text. Chinese, Japanese and Korean characters count twice."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


def _character_times(segment: Segment, text: str) -> list[tuple[float, float]]:
    """The span of each character but the spaces. Where no word says more, time goes by width."""
    visible = text.replace(" ", "")
    spans = [(_CONTROLS.sub("", word.word), word.start, word.end) for word in segment.words]
    if "".join(word for word, _, _ in spans) != visible:
        end = min(segment.end, segment.start + columns(text) / _SLOWEST_SPEECH)
        spans = [(visible, segment.start, end)]
    times: list[tuple[float, float]] = []
    for word, start, end in spans:
        edges = [0, *accumulate(map(columns, word))]
        times += pairwise(np.interp(edges, (0, edges[-1]), (start, max(start, end))).tolist())
    return times


def _unbreakable(text: str) -> Iterator[str]:
    """Words, or characters in a script without spaces, with the space before each."""
    start = 0
    for at in range(1, len(text)):
        if text[at] == " ":  # Punctuation that stands alone, as in French, stays with its word.
            is_lone = text[at + 2 : at + 3] in ("", " ", ".", ",") and boundaries.closes(
                text[at + 1]
            )
            is_break = not is_lone and not (
                boundaries.opens(text[at - 1]) and at - start <= 2 and not text[start].isalnum()
            )
        else:
            is_break = text[at - 1] != " " and boundaries.may_part(text[at - 1], text[at])
        if is_break:
            yield text[start:at]
            start = at
    yield text[start:]


def _within(text: str, width: int) -> Iterator[str]:
    """The text in parts that fit a line."""
    while columns(text.lstrip()) > width and len(text.lstrip()) > 1:
        lead = len(text) - len(text.lstrip())
        fits = sum(edge <= width for edge in accumulate(map(columns, text[lead : lead + width])))
        cut = lead + max(fits, 1)
        while cut > lead + 1 and unicodedata.category(text[cut])[0] == "M":
            cut -= 1
        part = text[:cut].rstrip()
        yield part
        text = text[len(part) :]
    yield text


def _units(segments: Iterable[Segment], width: int) -> Iterator[_Unit]:
    last = ""
    for segment in segments:
        if not (text := _CONTROLS.sub(" ", segment.text).strip()):
            continue
        times, at = _character_times(segment, text), 0
        for part in (part for whole in _unbreakable(text) for part in _within(whole, width)):
            bare, stop = part.lstrip(), at + len(part.replace(" ", ""))
            is_spaced = part != bare if at else not boundaries.is_unspaced(last + text[0])
            yield _Unit(bare, columns(bare), times[at][0], times[stop - 1][1], is_spaced, not at)
            at = stop
        last = text[-1]


def _break_cost(before: _Unit, after: _Unit) -> float:
    if boundaries.ends_sentence(before.text, after.text):
        return -1
    if boundaries.ends_clause(before.text):
        cost = 0.5
    elif after.opens_segment:
        cost = 1.5
    elif not after.is_spaced:
        cost = 2.5 if _PARTICLE.match(before.text[-1] + after.text[0]) else 5
    else:  # Short words, such as articles and titles, tend to belong with the next.
        cost = 3 if before.width <= 3 or before.text.endswith(".") else 2.5
        cost -= 0.25 * (after.width <= 3 < before.width)
    return cost * (1 - min(max(after.start - before.end - 0.1, 0) / 0.5, 1))


def _text(units: Sequence[_Unit]) -> str:
    return "".join(" " * unit.is_spaced + unit.text for unit in units).lstrip()


def _lines(units: Sequence[_Unit], width: int) -> tuple[str, ...]:
    """As few lines as will do, of about one length, broken at punctuation where it is near."""
    best: list[tuple[int, float, tuple[int, ...]]] = [(0, 0, (0,))]
    for stop in range(1, len(units) + 1):
        cost = _break_cost(units[stop - 1], units[stop]) if stop < len(units) else 0
        options: list[tuple[int, float, tuple[int, ...]]] = []
        used = 0
        for start in reversed(range(stop)):
            used += units[start].width
            if used > width and options:
                break
            count, total, breaks = best[start]
            options.append((count + 1, total + cost + 12 * (used / width) ** 2, (*breaks, stop)))
            used += units[start].is_spaced
        best.append(min(options))
    return tuple(_text(units[start:stop]) for start, stop in pairwise(best[-1][2]))


def _divided(units: list[_Unit], width: int, line_count: int) -> list[list[_Unit]]:
    """The cheapest way to make cues of a sentence: few, even, and broken where it breaks."""
    best = [(0.0, 0)] + [(inf, 0)] * len(units)
    breaks = [0, *starmap(_break_cost, pairwise(units))]
    edges = [0, *accumulate(unit.is_spaced + unit.width for unit in units)]
    for start, first in enumerate(units):
        lines, line_start = 1, start
        for stop, unit in enumerate(units[start:], start + 1):
            if stop > start + 1:
                if edges[stop] - edges[line_start] - units[line_start].is_spaced > width:
                    lines, line_start = lines + 1, stop - 1
                if lines > line_count or unit.end - first.start > LONGEST:
                    break
            due = units[stop].start if stop < len(units) else unit.end + SHORTEST / 2
            hurry = max(0, 1 - (due - first.start) / SHORTEST)
            room = max(0, 1 - (edges[stop] - edges[start]) / (width * line_count))
            cost = 1 + 2 * breaks[start] + 8 * hurry + 2 * room**2
            if lines > 1:  # The best of the places where its last line could begin.
                earliest = bisect_left(edges, edges[stop] - width - unit.is_spaced)
                cost += 1.5 * min(breaks[max(earliest, start + 1) : line_start + 1], default=0)
            best[stop] = min(best[stop], (best[start][0] + cost, start))
    groups, stop = [], len(units)
    while stop:
        groups.append(units[best[stop][1] : stop])
        stop = best[stop][1]
    return groups[::-1]


def _groups(units: Iterable[_Unit], width: int, line_count: int) -> Iterator[list[_Unit]]:
    waiting: list[_Unit] = []
    for unit in units:
        if waiting and (
            unit.start - waiting[-1].end >= PAUSE
            # A sentence that would only flash by may share a cue with the next.
            or (
                boundaries.ends_sentence(waiting[-1].text, unit.text)
                and unit.start - waiting[0].start >= SHORTEST
            )
        ):
            yield from _divided(waiting, width, line_count)
            waiting = []
        elif len(waiting) >= _MOST_WAITING:
            *finished, waiting = _divided(waiting, width, line_count)
            yield from finished
        waiting.append(unit)
    yield from _divided(waiting, width, line_count)


def cues(segments: Iterable[Segment], width: int, line_count: int) -> Iterator[Cue]:
    """Cues in order, never overlapping. Each comes once the start of the next is known."""
    waiting: list[_Unit] = []
    free_from = 0.0

    def shown(due: float) -> Cue:
        start = max(waiting[0].start, free_from)
        reading = max(SHORTEST, columns(_text(waiting)) / _READING_SPEED)
        end = max(waiting[-1].end, start + reading)
        end = min(due if due - end < _FLICKER else end, start + LONGEST)
        return Cue(start, max(end, start + _BRIEFEST), _lines(waiting, width))

    for group in _groups(_units(segments, width), width, line_count):
        if waiting:
            yield (cue := shown(due=group[0].start))
            free_from = cue.end
        waiting = group
    if waiting:
        yield shown(due=inf)
