"""Cutting a stream of samples at its pauses, in memory that does not grow.

Sound is measured against the recording's own background, so the volume makes no difference.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import framed, hann, power_spectrum

_FRAME, HOP = 512, 160
_BANDS = np.array([4, 20, 40, 72, 128, 250])
"""The edges of the bands, in bins: 125 Hz to 7.8 kHz."""
_HUM_BINS = _VOICE_BINS = 32
_LEAKAGE = np.minimum(1, (8 / np.arange(1, _BANDS[-1] + 1, dtype=np.float32)) ** 4)
_FAINTEST = 1e-7
"""The power in a bin of noise a little louder than the rounding to 16 bits."""
_ABOVE_STEADY = 5.0
"""Decibels above the background that count as sound. Steady noise does not rise this far."""
_BREATH_BELOW, _UNVOICED_BELOW = 12.0, 22.0
"""Decibels below the speech: in all bands, and under 1 kHz."""

# Lengths in frames, which are hundredths of a second.
_SHORTEST_PAUSE, _SHORTEST_BREATH, _AMPLE_PAUSE = 20, 36, 100
_LONG_SILENCE = 300
_MARGIN = 50
"""The silence that is kept beside speech."""
_OPENING = 3 * SAMPLE_RATE
"""The first samples, which mostly show speech already and so spare a look at the rest."""


@dataclass(frozen=True)
class Utterance:
    samples: Floats
    start: int
    """The number of its first sample in the recording."""
    is_last: bool = False
    """Whether it ends where the recording does. After silence, the last has no samples."""
    is_open: bool = False
    """Whether it is what has come of live audio since the last. It has samples during speech."""

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


def percentile(values: Floats, percent: float) -> Floats:
    """Along the first axis. NumPy's own takes several times as long, and imports `numpy.ma`."""
    ordered, place = np.sort(values, 0), (len(values) - 1) * percent / 100
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    between: Floats = low + (high - low) * (place % 1)
    return between


def smoothed(values: Floats, frames: int) -> Floats:
    """The moving average along the first axis, over an odd number of frames."""
    edges = [(frames // 2, frames // 2)] + [(0, 0)] * (values.ndim - 1)
    mean: Floats = sliding_window_view(np.pad(values, edges, "reflect"), frames, 0).mean(-1)
    return mean


def quietest_frame(decibels: Floats) -> int:
    """The quietest frame or, of several about as quiet, the most central."""
    return int((decibels + 3 * np.linspace(-1, 1, len(decibels)) ** 2).argmin())


def runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The start and stop of each run of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    runs: list[list[int]] = edges.reshape(-1, 2).tolist()
    return runs


def _above_background(power: Floats) -> Floats:
    decibels = 10 * np.log10(power)
    rise: Floats = decibels - percentile(decibels, 10)
    return rise


class Sound:
    """The loudness of some samples, frame by frame. Frame `n` is centred on sample `n * HOP`."""

    def __init__(self, samples: Floats) -> None:
        padded = np.pad(samples - samples.mean(), _FRAME // 2)
        frames = framed(padded, _FRAME, HOP)
        # The outer frames reach past the samples, where the step would sound like a click.
        outer = 2 if len(frames) > 4 else 0
        power = power_spectrum(frames[outer : len(frames) - outer], hann(_FRAME, periodic=False))
        power = power[:, : _BANDS[-1]] + _FAINTEST
        self.is_faint = bool(power[:, _BANDS[0] :].mean() < 2 * _FAINTEST)
        self._voice_power, self._outer = power[:, _BANDS[0] : _VOICE_BINS].sum(1), outer
        # Each bin counts alike, so that neither hum nor rumble speaks for its whole band.
        # What leaks from a hum into other bins beats slowly, so it is drowned first.
        power += 1e-3 * percentile(power[::3, :_HUM_BINS], 10).max() * _LEAKAGE
        power /= percentile(power[::3], 50)
        bands = np.pad(np.add.reduceat(power, _BANDS[:-1], 1), [(outer, outer), (0, 0)], "reflect")
        self.is_active = _above_background(smoothed(bands, 15)).max(1) > _ABOVE_STEADY
        self.level = _above_background(smoothed(bands, 3)).mean(1)

    def pauses(self, shortest: int, since: int = 0) -> list[list[int]]:
        """Stretches far below the speech since a frame. They may hold a breath or an echo."""
        is_quiet = self._is_quiet(self.peak(self.level, since))
        return [run for run in runs(is_quiet) if run[1] - run[0] >= shortest]

    def pauses_with_breaths(self, since: int) -> list[list[int]]:
        """All pauses, and those that a loud breath fills: soft and unvoiced, for longer than any
        consonant."""
        peak = self.peak(self.level, since)
        is_quiet, is_soft = self._is_quiet(peak), self.level < peak - _BREATH_BELOW
        voice = 10 * np.log10(smoothed(np.pad(self._voice_power, self._outer, "reflect"), 3))
        is_unvoiced = voice < self.peak(voice, since) - _UNVOICED_BELOW
        for start, stop in runs(is_quiet | (is_soft & is_unvoiced)):
            is_quiet[start:stop] |= stop - start >= _SHORTEST_BREATH
        return runs(is_quiet)

    def peak(self, decibels: Floats, since: int) -> float:
        """The height of the speech since a frame, in a measure such as `level`."""
        speech = decibels[since:][self.is_active[since:]]
        return float(percentile(speech, 90)) if len(speech) else 0

    def _is_quiet(self, peak: float) -> NDArray[np.bool_]:
        return self.level < max(0.35 * peak, peak - 25)

    def quietest(self, start: int, stop: int) -> int:
        return start + quietest_frame(smoothed(self.level, 11)[start:stop])

    def best_pause(self, start: int, stop: int, ideal: int) -> int | None:
        """A frame in the longest pause between these two, with a leaning towards `ideal`."""
        options = [
            (min(b - a, _AMPLE_PAUSE) * (1 - abs((a + b) / 2 - ideal) / len(self.level)), a, b)
            for a, b in self.pauses(_SHORTEST_PAUSE)
            if start <= (a + b) // 2 < stop
        ]
        if not options:
            return None
        _, a, b = max(options)
        return self.quietest(max(a, start), min(b, stop))


def holds_speech(samples: Floats) -> bool:
    """Whether the samples might be speech, as any sound but silence, steady noise or hum might."""
    if not len(samples):
        return False
    if len(samples) > 2 * _OPENING and holds_speech(samples[:_OPENING]):
        return True
    sound = Sound(samples)
    is_too_short_to_tell = len(sound.level) < _MARGIN - 10 and not sound.is_faint
    return is_too_short_to_tell or bool(sound.is_active.any())


def halves(samples: Floats) -> int:
    """The best sample at which to cut in two, within the middle half."""
    count = len(samples) // HOP
    if count < 4:
        return len(samples) // 2
    sound, start, stop = Sound(samples), -(-count // 4), 3 * count // 4
    return HOP * (sound.best_pause(start, stop, count // 2) or sound.quietest(start, stop))


def _next_cut(window: Floats, is_end: bool) -> tuple[int, bool]:
    """How many samples to take from the front, and whether to keep them."""
    sound, count = Sound(window), len(window) // HOP
    silences, margin = runs(~sound.is_active), min(_MARGIN, count // 2)
    if is_end and not holds_speech(window):
        return len(window), False
    if silences and silences[0][0] == 0 and silences[0][1] > 2 * _MARGIN:
        # Beside something far louder, soft speech can pass for the background.
        taken = HOP * (min(silences[0][1], count) - margin)
        return taken, taken > 2 * _MARGIN * HOP and holds_speech(window[:taken])
    for start, stop in silences:
        if stop - start >= _LONG_SILENCE:
            return HOP * (start + margin), True
    if is_end:
        return len(window), True
    if count < 4:
        return len(window), True
    frame = (
        sound.best_pause(count // 2, count, count)
        or sound.best_pause(count // 4, count, count)
        or sound.quietest(count // 2, count)
    )
    return HOP * frame, True


def utterances(pieces: Iterable[Floats], longest: float) -> Iterator[Utterance]:
    """Parts of at most `longest` seconds, in order, without the long silences between them.

    A recording that is no longer than that stays whole. How the samples are divided into pieces
    makes no difference.
    """
    limit = max(1, int(min(longest * SAMPLE_RATE, 2**62)))
    held, count, start = [np.zeros(0, np.float32)], 0, 0
    for piece in chain(pieces, [None]):
        if piece is not None:
            held.append(piece)
            count += len(piece)
        while count > limit or (piece is None and start and count):
            held = [np.concatenate(held)] if len(held) > 1 else held
            taken, is_kept = _next_cut(held[0][:limit], count <= limit)
            if is_kept and taken == count:
                break
            if is_kept:
                yield Utterance(held[0][:taken], start)
            held, count, start = [held[0][taken:]], count - taken, start + taken
    yield Utterance(np.concatenate(held), start, is_last=True)
