"""Cutting a stream of samples into overlapping windows, in memory that does not grow."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.endpoints import Drafts, Endpointer
from speechenc.errors import UsageError

_LEAST_CONTEXT = 0.5
_LIVE_STEP, _LIVE_CONTEXT = 2 * SAMPLE_RATE, SAMPLE_RATE
"""The samples that a live window keeps where there is no pause, and those that must follow."""
_LAST_FRAME = SAMPLE_RATE // 20
"""A frame that begins within this many samples of a window's end may not be made."""


@dataclass(frozen=True)
class Windowing:
    alignment: int
    """Windows begin on multiples of this many samples, so that their frames share one grid."""
    length: float = 20
    """Seconds of a window, with its context."""
    context: float = 2
    """Seconds on each side whose frames are left to the neighbouring windows."""
    one_pass: float = 40
    """Audio up to this long is not cut."""

    def sizes(self) -> tuple[int, int]:
        """The samples of a window, and of its context on one side."""
        context = math.ceil(round(self.context * SAMPLE_RATE) / self.alignment) * self.alignment
        length = round(self.length * SAMPLE_RATE) // self.alignment * self.alignment
        return max(length, 2 * context + self.alignment), context

    def resized(self, seconds: float) -> Windowing:
        """This plan with windows of at most that length or, for 0, with none at all."""
        if not 0 <= seconds < 1e9:
            raise UsageError(f"--chunk takes seconds, or 0 for one pass, not {seconds:g}")
        if seconds == 0:
            return replace(self, one_pass=math.inf)
        seconds = round(seconds * SAMPLE_RATE) / SAMPLE_RATE
        context = min(self.context, max(seconds / 5, _LEAST_CONTEXT))
        plan = replace(self, length=seconds, context=context, one_pass=seconds)
        if (least := max(plan.sizes()[0] / SAMPLE_RATE, 1)) > seconds:
            raise UsageError(
                f"--chunk {seconds:g} is too short; this model needs {least:g} s or more"
            )
        return plan


@dataclass(frozen=True)
class Window:
    samples: Floats
    start: int
    """The number of its first sample in the recording."""
    keep_from: int
    keep_to: int
    """The samples of the recording whose frames come from this window."""
    is_last: bool
    is_pause: bool = False
    """Whether it keeps live audio up to the end of an utterance."""
    final: bool = True
    """If not, the next window keeps the same samples again."""

    @property
    def is_whole(self) -> bool:
        return self.is_last and self.keep_from == 0

    @property
    def kept(self) -> Floats:
        return self.samples[self.keep_from - self.start : self.keep_to - self.start]


def windows(
    pieces: Iterable[Floats], plan: Windowing, shortest: int = 0, partial: bool = False
) -> Iterator[Window]:
    """The windows of a stream, of which the last reaches back to have `shortest` samples.

    No samples give one empty window. Lulls give short ones, so that little is left at a pause.
    """
    length, context = plan.sizes()
    advance, one_pass = length - 2 * context, max(np.rint(plan.one_pass * SAMPLE_RATE), length)
    passed, endpointer, drafts = np.zeros(0, np.float32), Endpointer(), Drafts(partial)
    held, count, start, keep_from = [passed], 0, 0, 0
    for piece in pieces:
        endpointer.add(piece)
        held.append(piece)
        count += len(piece)
        while count > (length if keep_from or endpointer.is_lull else one_pass):
            samples, keep_to = np.concatenate(held), start + length - context
            if keep_to > keep_from:
                yield Window(samples[:length], start, keep_from, keep_to, is_last=False)
            passed, held = samples[:advance], [samples[advance:]]
            count, start, keep_from = count - advance, start + advance, max(keep_to, keep_from)
        if not endpointer.is_lull or count < shortest:
            continue
        held, cut, end = [np.concatenate(held)], endpointer.endpoint(), start + count
        keep_to = max(min(cut, end - _LAST_FRAME), keep_from) if cut else end - _LIVE_CONTEXT
        if cut or keep_to - keep_from >= _LIVE_STEP:
            yield Window(held[0], start, keep_from, keep_to, is_last=False, is_pause=bool(cut))
            taken = max(keep_to - context - start, 0) // plan.alignment * plan.alignment
            passed, held = held[0][:taken], [held[0][taken:]]
            count, start, keep_from = count - taken, start + taken, keep_to
        elif endpointer.is_speaking and drafts.is_due(keep_from, end):
            yield Window(held[0], start, keep_from, end, is_last=False, final=False)
    back = min(math.ceil(max(shortest - count, 0) / plan.alignment) * plan.alignment, len(passed))
    samples = np.concatenate([passed[len(passed) - back :], *held])
    yield Window(samples, start - back, keep_from, start + count, is_last=True)
