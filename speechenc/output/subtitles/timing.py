"""How long a cue stays on screen."""

import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import inf

SHORTEST, LONGEST = 1.0, 7.0
"""Seconds on screen. A cue is shorter only if the next one is due."""
_READING_SPEED = 17
"""Columns a second."""
_BRIEFEST = 0.04
"""Seconds: a frame of film."""
_FLICKER = 0.3
"""Seconds. A shorter gap between cues is closed, and a shorter overlap is cut."""


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[str, ...]
    length: int
    """The columns that there are to read."""
    voice: int = 0
    """Cues overlap only if their voices differ."""
    words: tuple[tuple[str, float | None], ...] = ()
    """The text in runs that no line break divides, with the time of those that begin a word."""


def columns(text: str) -> int:
    """The width of text. Chinese, Japanese and Korean characters count twice."""
    return sum(2 if unicodedata.east_asian_width(each) in "WF" else 1 for each in text)


def _due(waiting: deque[Cue], wanted: float, has_company: bool) -> float | None:
    """When the first cue must make way, or `None` if later ones must tell."""
    cue = waiting[0]
    earliest = max(cue.end - _FLICKER, cue.start + SHORTEST / 2)
    for later in islice(waiting, 1, None):
        has_company = has_company or later.start < earliest
        if later.voice == cue.voice or not has_company or later.start >= wanted:
            return later.start
    return None


def on_screen(spoken: Iterable[Cue], longest: float = LONGEST) -> Iterator[Cue]:
    """Cues that end with their speech, lengthened so that they can be read."""
    waiting: deque[Cue] = deque()
    free_from: dict[int, float] = {}
    start = 0.0
    for arrival in chain(spoken, [Cue(inf, inf, (), 0)]):
        waiting.append(arrival)
        while len(waiting) > 1:
            cue = waiting[0]
            start = max(start, cue.start, free_from.get(cue.voice, 0))
            end = max(cue.end, start + max(SHORTEST, cue.length / _READING_SPEED))
            free_from = {voice: time for voice, time in free_from.items() if time > start}
            if (due := _due(waiting, end, has_company=bool(free_from))) is None:
                break
            end = min(due if due - end < _FLICKER else end, start + longest)
            free_from[cue.voice] = end = max(end, start + _BRIEFEST)
            yield replace(waiting.popleft(), start=start, end=end)


def live_on_screen(spoken: list[Cue], free_from: float, heard: float) -> list[Cue]:
    """Cues that cannot wait for the next, which may begin at any time after `heard`."""
    spoken = [replace(cue, start=max(cue.start, free_from)) for cue in spoken]
    if not spoken:
        return []
    due = max(heard, spoken[-1].end, spoken[-1].start + SHORTEST / 2)
    return [*on_screen([*spoken, Cue(due, due, (), 0)])][:-1]
