"""From timed text to subtitle cues: where each begins, and how its lines break."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from math import inf

import numpy as np

from speechenc.output.subtitles.timing import LONGEST, SHORTEST, Cue, columns, on_screen
from speechenc.results import Segment
from speechenc.spacing import space_between
from speechenc.text import boundaries
from speechenc.text.function_words import Grammar, Role

PAUSE = 1.0
"""Seconds of silence that no cue spans."""
_SLOWEST_SPEECH = 4
"""Columns a second. A segment with no word times and fewer than this is mostly silence."""
_MOST_WAITING = 200
"""Units of an unfinished sentence."""
_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_PARTICLE = re.compile("[\u3041-\u309f][^\u3041-\u309f]")
"""The end of a Japanese phrase, which is where hiragana end."""
_AFTER = {Role.DETERMINER: 9, Role.GENITIVE: 7, Role.LINK: 6, Role.HELPER: 4}
_BEFORE = {Role.DETERMINER: 2.25, Role.GENITIVE: 2.5, Role.LINK: 1.75, Role.HELPER: 2.25}
"""What a break costs beside such a word. Between two others it is 2.75."""


@dataclass(frozen=True)
class _Unit:
    """Text that no line break divides."""

    text: str
    width: int
    start: float
    end: float
    is_spaced: bool
    """Whether a space comes before it."""
    opens_word: bool
    opens_segment: bool
    role: Role | None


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


def _units(segments: Iterable[Segment], width: int, grammar: Grammar) -> Iterator[_Unit]:
    last = ""
    for segment in segments:
        if not (text := _CONTROLS.sub(" ", segment.text).strip()):
            continue
        grammar.read(text.split())
        times, at = _character_times(segment, text), 0
        word_starts = {0, *accumulate(len(word.word) for word in segment.words)}
        for part in (
            part for whole in boundaries.unbreakable(text) for part in _within(whole, width)
        ):
            bare, stop = part.lstrip(), at + len(part.replace(" ", ""))
            is_spaced = part != bare if at else bool(space_between(last, text))
            span, role = (times[at][0], times[stop - 1][1]), grammar.role(bare)
            yield _Unit(bare, columns(bare), *span, is_spaced, at in word_starts, not at, role)
            at = stop
        last = text


def _break_cost(before: _Unit, after: _Unit) -> float:
    pause = min(max(after.start - before.end - 0.1, 0) / 0.5, 1)
    if before.role:  # A pause there is more often a hesitation than the end of a phrase.
        return _AFTER[before.role] * (1 - pause / 2)
    if boundaries.ends_sentence(before.text, after.text):
        return -1
    if boundaries.ends_clause(before.text):
        cost = 0.5
    elif before.text.endswith("."):  # A title or an initial.
        cost = 6
    elif after.opens_segment:
        cost = 1.5
    elif not after.is_spaced:
        cost = 2.5 if _PARTICLE.match(before.text[-1] + after.text[0]) else 5 - after.opens_word
    elif after.role:
        cost = _BEFORE[after.role]
    else:  # In any language, short words tend to belong with the next.
        cost = 3.25 if before.width <= 3 else 2.75 - 0.25 * (after.width <= 3)
    return cost * (1 - pause)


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
            cost = 1 + 2 * breaks[start] + 16 * hurry + 2 * room**2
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


def spoken_cues(
    segments: Iterable[Segment], width: int, line_count: int, grammar: Grammar
) -> Iterator[Cue]:
    """Cues in order, each from its first word to its last."""
    for units in _groups(_units(segments, width, grammar), width, line_count):
        lines = _lines(units, width)
        words = tuple((unit.text, unit.start if unit.opens_word else None) for unit in units)
        yield Cue(units[0].start, units[-1].end, lines, columns(_text(units)), words=words)


def cues(segments: Iterable[Segment], width: int, line_count: int) -> Iterator[Cue]:
    """Cues in order, never overlapping. Each comes once the start of the next is known."""
    return on_screen(spoken_cues(segments, width, line_count, Grammar()))
