"""Parameters as operations take them. How a device holds them is up to its lowering."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.storage import F32, Stored, row_ranges

STRIP = 64  # Columns of a `Table` that one task sums.


@dataclass(frozen=True, eq=False)
class Matrix:
    """The weights of a linear layer or a convolution.

    Each part is `[outputs, inputs per group, *kernel]`, as in PyTorch. Several parts are stacked
    along the outputs, which makes Q, K and V one product.
    """

    parts: tuple[Stored, ...]
    bias: Floats | None = None
    groups: int = 1

    @cached_property
    def outputs(self) -> int:
        return sum(part.shape[0] for part in self.parts)

    @cached_property
    def inputs(self) -> int:
        return self.parts[0].shape[1]

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.parts[0].shape[2:]

    @cached_property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def is_float32(self) -> bool:
        return all(part.type == F32 for part in self.parts)

    @property
    def is_quantised(self) -> bool:
        return all(part.type.is_quantised for part in self.parts)

    def floats(self) -> Floats:
        """The values as `[outputs, taps, inputs]`: a tap's inputs lie together, as in a row."""
        parts = [part.floats().reshape(-1, self.inputs, self.taps) for part in self.parts]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return np.ascontiguousarray(joined.transpose(0, 2, 1))

    def pieces(self, unit: int) -> Iterator[Matrix]:
        """The weights, whole `unit`s of outputs at a time. Those gone by take no memory."""
        if self.groups > 1:
            yield self
            return
        firsts = [0, *accumulate(part.shape[0] for part in self.parts)]
        for start, stop in row_ranges((self.outputs, self.inputs, self.taps), unit=unit):
            yield Matrix(
                tuple(
                    part.part(max(start, first) - first, min(stop, last) - first)
                    for part, first, last in zip(self.parts, firsts, firsts[1:], strict=False)
                    if start < last and first < stop
                )
            )
            for part in self.parts:
                part.release()


@dataclass(frozen=True, eq=False)
class Table:
    """`[rows, width]` embeddings that are summed. Each layout of them is made on first use."""

    stored: Stored

    @cached_property
    def columns(self) -> Floats:
        return np.ascontiguousarray(self.stored.floats().T)

    @cached_property
    def strips(self) -> Floats:
        """The table as `[strips, rows, STRIP]`, the last strip padded with zeros."""
        rows, width = self.stored.shape
        values = self.stored.floats()
        if width % STRIP:
            values = np.pad(values, ((0, 0), (0, -width % STRIP)))
        # A vector that straddles two cache lines takes twice as long to load.
        spare = np.empty(values.size + STRIP, np.float32)
        first = -spare.ctypes.data // spare.itemsize % STRIP
        strips = spare[first : first + values.size].reshape(-1, rows, STRIP)
        strips[:] = values.reshape(rows, -1, STRIP).swapaxes(0, 1)
        return strips


@dataclass(frozen=True, eq=False)
class Norm:
    gain: Floats
    shift: Floats | None
    epsilon: float
