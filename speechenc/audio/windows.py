"""Cutting a stream of samples into overlapping windows, in memory that does not grow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE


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


@dataclass(frozen=True)
class Window:
    samples: Floats
    start: int
    """The number of its first sample in the recording."""
    keep_from: int
    keep_to: int
    """The samples of the recording whose frames come from this window."""
    is_last: bool

    @property
    def is_whole(self) -> bool:
        return self.is_last and self.keep_from == 0


def windows(pieces: Iterable[Floats], plan: Windowing) -> Iterator[Window]:
    """An empty recording gives one empty window."""
    context = int(np.ceil(plan.context * SAMPLE_RATE / plan.alignment)) * plan.alignment
    length = int(plan.length * SAMPLE_RATE) // plan.alignment * plan.alignment
    held, count, start, keep_from = [np.zeros(0, np.float32)], 0, 0, 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        while count > (length if keep_from else plan.one_pass * SAMPLE_RATE):
            samples, keep_to = np.concatenate(held), start + length - context
            yield Window(samples[:length], start, keep_from, keep_to, is_last=False)
            advance = length - 2 * context
            held, count, start, keep_from = (
                [samples[advance:]],
                count - advance,
                start + advance,
                keep_to,
            )
    yield Window(np.concatenate(held), start, keep_from, start + count, is_last=True)
