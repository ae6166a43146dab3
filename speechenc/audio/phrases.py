"""The loudness of a chunk of audio: its phrases, and the gain that evens out its speakers.

This is coarser than `pauses`, and cheap enough to run on every chunk.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.pauses import percentile, quietest_frame, runs, smoothed

_HOP = 320
STEP = _HOP / SAMPLE_RATE
Span = tuple[float, float]

_LAG = 4
"""Subtracting the sample this far back keeps the band of speech, and drops hum and bass."""

# Lengths in frames, which are fiftieths of a second.
_NEIGHBOURHOOD = 75
_SHORTEST_PAUSE, _LONG_PAUSE = 12, 60
_SHORTEST_SOUND, _LONGEST_PHRASE = 6, 200
_SHORTEST_SOFT_TURN = 30

# In decibels.
_LEAST_SWING, _SYLLABLE_SWING = 8.0, 22.0
_PROPER_LEVEL = -22.0
_SOFT, _HEADROOM, _MOST_GAIN = 13.0, 4.0, 34.0


class Phrase(NamedTuple):
    """A few seconds between two pauses or, where there are none, two quiet points."""

    start: float
    end: float


def _frames(start: float, end: float) -> slice:
    return slice(max(0, round(start / STEP)), max(0, round(end / STEP)))


def _sliding(values: Floats, *reductions: Callable[..., Floats]) -> Floats:
    for reduce in reductions:
        padded = np.pad(values, _NEIGHBOURHOOD // 2, "edge")
        values = reduce(sliding_window_view(padded, len(values)), 0)
    return values


class Loudness:
    """Decibels per frame, and which frames stand out from those around them."""

    def __init__(self, samples: Floats) -> None:
        self.samples, self.seconds = samples, len(samples) / SAMPLE_RATE
        band = np.zeros(-(-max(1, len(samples)) // _HOP) * _HOP, np.float32)
        np.subtract(samples[_LAG:], samples[:-_LAG], out=band[_LAG : max(_LAG, len(samples))])
        frames = band.reshape(-1, _HOP)
        power = smoothed(np.einsum("fs,fs->f", frames, frames) / _HOP, 3)
        self._level: Floats = 10 * np.log10(power + 1e-10)
        # Closing bridges short pauses and keeps the step where a softer speaker begins.
        self._ceiling = _sliding(self._level, np.max, np.min)
        self._swing = self._ceiling - _sliding(self._level, np.min, np.max)
        floor = self._ceiling - np.minimum(0.6 * self._swing, _SYLLABLE_SWING)
        self._is_loud: NDArray[np.bool_] = (self._swing > _LEAST_SWING) & (self._level > floor)
        self._top = float(percentile(self._ceiling, 95))

    def loud_seconds(self, start: float, end: float) -> float:
        """How much of a span stands out, and is not far below the rest."""
        is_loud = self._is_loud & (self._ceiling > self._top - _SOFT - _HEADROOM)
        return STEP * int(is_loud[_frames(start, end)].sum())

    def has_syllables(self, start: float, end: float) -> bool:
        """Whether it rises and falls as speech does. So do some instruments, and animals."""
        is_syllable = (self._is_loud & (self._swing > _SYLLABLE_SWING))[_frames(start, end)]
        return STEP * int(is_syllable.sum()) >= max(0.25, 0.3 * (end - start))

    def onset(self, start: float, end: float, reach: float = 0) -> float:
        """Where a word in this span begins: after any pause, but not after a stop consonant.

        If all of the span is a pause, that may be up to `reach` seconds past its end.
        """
        if not self._is_loud[_frames(start, end - STEP)].any():
            end += reach
        first = begins = round(start / STEP)
        is_quiet = ~self._is_loud[_frames(start, end)]
        for a, b in runs(is_quiet):
            is_pause = b - a >= (5 if first + a <= begins + 7 else 10)
            if is_pause and b + 1 < len(is_quiet):
                begins = first + b
        return begins * STEP if begins > first else start

    def _quietest(self, start: int, stop: int) -> int:
        level = smoothed(self._level[max(0, start - 2) : stop + 2], 5)[min(2, start) :]
        return start + quietest_frame(level[: stop - start])

    def _cuts(self, start: int, stop: int) -> list[int]:
        """Quiet points that leave no piece of a range longer than a phrase."""
        if stop - start <= _LONGEST_PHRASE:
            return []
        quarter = (stop - start) // 4
        middle = self._quietest(start + quarter, stop - quarter)
        return [*self._cuts(start, middle), middle, *self._cuts(middle, stop)]

    def phrases(self) -> list[Phrase]:
        """All of the audio, in order. A long pause, or a steady sound, is a phrase of its own."""
        count, sounds, edges = len(self._level), list[list[int]](), [0]
        for start, stop in runs(self._is_loud):
            if sounds and start - sounds[-1][1] < _SHORTEST_PAUSE:
                sounds[-1][1] = stop
            else:
                sounds.append([start, stop])
        sounds = [[start, stop] for start, stop in sounds if stop - start >= _SHORTEST_SOUND]
        for (_, start), (stop, _) in pairwise([[0, 0], *sounds, [count, count]]):
            if stop - start >= _LONG_PAUSE:
                after, before = start + _SHORTEST_PAUSE, stop - _SHORTEST_PAUSE
                edges += [after] * (start > 0) + [before] * (stop < count)
            elif start > 0 and stop < count:
                edges.append(self._quietest(start, stop))
        cuts = [cut for a, b in pairwise([*edges, count]) for cut in (a, *self._cuts(a, b))]
        return [Phrase(*each) for each in pairwise([*(cut * STEP for cut in cuts), self.seconds])]

    def levelled(self) -> Loudness:
        """The same, with whatever is far softer than the rest, or than is usual, raised.

        Decoders learn to ignore what is in the background. Ordinary audio comes back as it is.
        """
        shortfall, lift = self._top - self._ceiling, _PROPER_LEVEL - self._top
        gain = np.full_like(shortfall, min(lift, _MOST_GAIN) if lift > _SOFT else 0)
        for start, stop in runs(shortfall > _SOFT):
            if (
                len(spoken := shortfall[start:stop][self._is_loud[start:stop]])
                >= _SHORTEST_SOFT_TURN
            ):
                most = min(float(percentile(spoken, 50)), _MOST_GAIN)
                gain[start:stop] += np.minimum(shortfall[start:stop], most) - _HEADROOM
        if not gain.any():
            return self
        centres = (np.arange(len(gain)) + 0.5) * _HOP
        factors = np.interp(np.arange(len(self.samples)), centres, 10 ** (smoothed(gain, 3) / 20))
        return Loudness((self.samples * factors).astype(np.float32))
