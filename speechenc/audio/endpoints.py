"""Endpointing: finding where live speech has ended, as soon as that can be told."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.pauses import HOP, Sound, Utterance, utterances

# Lengths in frames, which are hundredths of a second.
_RECENT, _MOST = 400, 3000
"""What is looked at, usually and after a backlog."""
_FRESH = 8
"""The last frames, in which a word may have begun unnoticed."""
_STALLED_PAUSE, _TAIL = 12, 50

# In seconds.
_SPOKEN, _PAUSES = (0.6, 1.2, 3, 7, 12), (0.45, 0.35, 0.3, 0.25, 0.12)
_LONGEST_UTTERANCE, _MARGIN, _DRAFT_STEP = 15.0, 0.5, 0.6
_DECIBELS, _DROWNED = (12, 20), (0.1, 0)
"""The less that speech stands out, the more of a word's ending passes for a pause."""


def ending_pause(spoken: float) -> float:
    """The seconds of quiet that end an utterance of so many seconds.

    What is very short may be a breath, or the first word. What is long is slow to read.
    """
    return float(np.interp(spoken, _SPOKEN, _PAUSES))


class Endpointer:
    """Follows a stream with lulls. All places are numbers of samples in the recording."""

    def __init__(self) -> None:
        self._pieces: deque[Floats] = deque()
        self._held = self._seen = self._cut = self.end = 0
        self._is_stalled = self.is_lull = False
        self.onset: int | None = None
        """Where the first sound since the last cut begins."""
        self.is_speaking = False

    def add(self, piece: Floats) -> None:
        self._is_stalled, self.is_lull = self.is_lull and not len(piece), not len(piece)
        self._pieces.append(piece)
        self._held, self.end = self._held + len(piece), self.end + len(piece)
        while self._held - len(self._pieces[0]) > _MOST * HOP:
            self._held -= len(self._pieces.popleft())

    def until_lull(self, pieces: Iterator[Floats]) -> Iterator[Floats]:
        """Add the pieces up to the next lull or the end, and pass them on."""
        for piece in pieces:
            self.add(piece)
            if self.is_lull:
                return
            yield piece
        self.is_lull = False

    def cut_at(self, place: int) -> None:
        if place > self._cut:
            self._cut, self.onset = place, None

    def endpoint(self) -> int | None:
        """At a lull: cut in the last pause that follows speech, and return the place, if any."""
        count = min(max(self.end - self._seen + SAMPLE_RATE, _RECENT * HOP), self._held)
        self._pieces, self._seen = deque([np.concatenate(self._pieces)[-count:]]), self.end
        self._held, first = count, self.end - count
        sound = Sound(self._pieces[0])
        cut = self._cut_in(sound, first)
        if cut is not None:
            self.cut_at(cut)
            self._follow(sound, first)
        return cut

    def _follow(self, sound: Sound, first: int) -> list[tuple[int, int]]:
        """Note any speech since the last cut, and return the quiet stretches after its onset."""
        since = max(-((first - self._cut) // HOP), 0)
        if self.onset is None or self.onset >= first + SAMPLE_RATE:  # More may show it was nothing.
            active = np.flatnonzero(sound.is_active[since:])
            self.onset = first + HOP * (since + int(active[0])) if len(active) else None
        if self.onset is None:
            self.is_speaking = False
            return []
        pauses = sound.pauses_with_breaths(since)
        start, stop = pauses[-1] if pauses else (0, 0)
        self.is_speaking = stop < len(sound.level) or stop - start < _FRESH
        return [(a, b) for a, b in pauses if first + HOP * a > self.onset]

    def _cut_in(self, sound: Sound, first: int) -> int | None:
        pauses, count = self._follow(sound, first), len(sound.level)
        if (onset := self.onset) is None:
            return None
        last, drowned = None, np.interp(sound.peak(sound.level, 0), _DECIBELS, _DROWNED)
        for start, stop in pauses:
            if self._is_stalled and stop == count and stop - start >= _STALLED_PAUSE:
                return self.end
            spoken = (first + HOP * start - onset) / SAMPLE_RATE
            if HOP * (stop - start) >= SAMPLE_RATE * (ending_pause(spoken) + drowned):
                last, onset = (start, stop), first + HOP * stop
        if last:
            start, stop = last
            half = min((stop - start) // 2, _TAIL // 2)  # A word's faint ending may lie in it.
            latest = min(stop - min(_FRESH, half), start + _TAIL)
            return first + HOP * sound.quietest(start + half - 1, latest)
        if self.end - onset > _LONGEST_UTTERANCE * SAMPLE_RATE:
            return first + HOP * sound.quietest(count - _RECENT // 2, count - _FRESH)
        return None


class Drafts:
    """Spaces out the first readings of speech that goes on."""

    def __init__(self, are_wanted: bool) -> None:
        self._are_wanted, self._last = are_wanted, 0

    def is_due(self, start: int, end: int) -> bool:
        """Whether to read the samples between these places now."""
        if not self._are_wanted or end - max(start, self._last) < _DRAFT_STEP * SAMPLE_RATE:
            return False
        self._last = end
        return True


def endpointed_utterances(pieces: Iterable[Floats], longest: float) -> Iterator[Utterance]:
    """Like `utterances`. Each lull also gives what was said before a pause, and an open one."""
    stream, endpointer = iter(pieces), Endpointer()
    rest = Utterance(np.zeros(0, np.float32), 0)
    while True:
        for part in utterances(chain([rest.samples], endpointer.until_lull(stream)), longest):
            held = replace(part, start=rest.start + part.start)
            if not (held.is_last and endpointer.is_lull):
                yield held
        if not endpointer.is_lull:
            return
        endpointer.cut_at(start := held.start)
        if cut := endpointer.endpoint():
            yield Utterance(held.samples[: cut - start], start)
        onset = held.end if endpointer.onset is None else endpointer.onset
        start = max(onset - round(_MARGIN * SAMPLE_RATE), cut or start)
        rest = Utterance(held.samples[start - held.start :], start, is_open=True)
        yield rest if endpointer.is_speaking else replace(rest, samples=rest.samples[:0])
