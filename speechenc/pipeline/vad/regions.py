"""From each frame's probability of speech to regions, by the rules of Silero's own tools.

All places and lengths are in samples.
"""

import math
from typing import NamedTuple

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.options import Vad

_HYSTERESIS, _LOWEST_EXIT = 0.15, 0.01
_SHORTEST_PAUSE = 0.098 * SAMPLE_RATE  # To cut a long region at.


class Span(NamedTuple):
    start: int
    end: int


def samples_in(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


class RegionFinder:
    """Speech begins at the threshold, and ends once it has been well below that for a while.

    Its regions are not padded yet, but leave room for that within `max_speech`.
    """

    def __init__(self, options: Vad, hop: int) -> None:
        self._hop, self._entry = hop, options.threshold
        self._exit = max(options.threshold - _HYSTERESIS, _LOWEST_EXIT)
        self._shortest, self._ending = map(samples_in, (options.min_speech, options.min_silence))
        longest = (options.max_speech or math.inf) * SAMPLE_RATE
        self._longest = longest - hop - 2 * samples_in(options.speech_pad)
        self._now = 0
        self._open(None)

    @property
    def horizon(self) -> int:
        """No region that is yet to come begins before this."""
        return self._now if self._start is None else self._start

    @property
    def is_speaking(self) -> bool:
        return self._start is not None and self._quiet_since is None

    def feed(self, probabilities: Floats, end: int | None = None) -> list[Span]:
        """The regions that these frames complete. The last frames come with the recording's end."""
        found: list[Span] = []
        for probability in probabilities.tolist():
            if self._start is not None:
                self._follow(self._start, probability, found)
            elif probability >= self._entry:
                self._open(self._now)
            self._now += self._hop
        if end is not None and self._start is not None:
            self._close(Span(self._start, end), found)
        return found

    def _open(self, start: int | None) -> None:
        self._start = start
        self._quiet_since: int | None = None
        self._pause: Span | None = None
        """The longest within the region."""

    def _close(self, span: Span, found: list[Span]) -> None:
        if span.end - span.start > self._shortest:
            found.append(span)
        self._open(None)

    def _follow(self, start: int, probability: float, found: list[Span]) -> None:
        now, is_quiet = self._now, probability < self._exit
        if probability >= self._entry and self._quiet_since is not None:
            record = self._pause.end - self._pause.start if self._pause else _SHORTEST_PAUSE
            if now - self._quiet_since > record:
                self._pause = Span(self._quiet_since, now)
            self._quiet_since = None
        if now - start > self._longest:
            if not (pause := self._pause):
                found.append(Span(start, now))
                self._open(None if is_quiet or self._quiet_since is not None else now)
                return
            found.append(Span(start, pause.start))
            self._open(start := pause.end)
        if is_quiet:
            self._quiet_since = self._quiet_since or now
            if now - self._quiet_since >= self._ending:
                self._close(Span(start, self._quiet_since), found)


class Padder:
    """Widens regions by a margin, or to the middle of a gap that has no room for two."""

    def __init__(self, margin: int) -> None:
        self._margin = margin
        self._held: Span | None = None
        """The last region, widened at its start."""

    def feed(self, spans: list[Span], horizon: int, end: int | None = None) -> list[Span]:
        """Those whose neighbours are known by now. `end` is the recording's, once it is reached."""
        found, margin = [], self._margin
        for span in spans:
            before = margin
            if held := self._held:
                before = min(margin, (span.start - held.end) // 2)
                found.append(Span(held.start, held.end + before))
            self._held = Span(max(0, span.start - before), span.end)
        if (held := self._held) and (end is not None or horizon - held.end >= 2 * margin):
            found.append(Span(held.start, min(held.end + margin, end or horizon)))
            self._held = None
        return found
