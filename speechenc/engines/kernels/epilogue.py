"""What happens to a kernel's results on their way out.

Biases, activations and residuals are applied to each vector while it is still in a register, and
the result is stored in the shape that its reader wants.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from speechenc.engines.kernels.functions import activate
from speechenc.engines.kernels.layout import Layout
from speechenc.engines.kernels.packing import block_lanes, store_input_block
from speechenc.engines.kernels.vectors import Code, Index, Lanes, Pointer, Value
from speechenc.engines.tensor import Activation


class Effect(Enum):
    """The operand of these is a number, or rows; rows with a stride of zero are all the same."""

    ADD = auto()
    MULTIPLY = auto()
    STANDARDISE = auto()
    """Its operand has two rows per segment: the means, and the inverse deviations."""


class Target(Enum):
    """What to store, unless it is the input blocks of some `Layout`."""

    FLOATS = auto()
    MOMENTS = auto()
    """Two rows per range: each column's sum, and its sum of squares."""


@dataclass(frozen=True)
class RowRange:
    """Rows that one thread works on together. They lie in one segment where that matters."""

    number: Value
    first: Value
    stop: Value
    segment: Value


class Epilogue(NamedTuple):
    ranges: Pointer
    """`[count, 3]`: first row, stop, segment."""
    range_count: Value
    width: Value
    effects: tuple[tuple[Effect | Activation, Any], ...]
    target: Target | Layout

    def row_range(self, number: Value) -> RowRange:
        first, stop, segment = (self.ranges.row(number)[field] for field in range(3))
        return RowRange(number, first, stop, segment)

    def shared_rows(self, code: Code) -> Iterator[tuple[RowRange, Value]]:
        """Every row once, shared out among the threads."""
        for task in code.tasks(self.range_count):
            rows = self.row_range(task)
            for row in code.range(rows.first, rows.stop):
                yield rows, row

    def _finished(self, value: Value, rows: RowRange, row: Value, at: Lanes) -> Value:
        for effect, operand in self.effects:
            if isinstance(effect, Activation):
                value = activate(value, effect)
            elif effect is Effect.STANDARDISE:
                mean, inverse = (at.load(operand.row(2 * rows.segment + n)) for n in range(2))
                value = (value - mean) * inverse
            else:
                other = at.load(operand.row(row)) if isinstance(operand, Pointer) else operand
                value = value + other if effect is Effect.ADD else value * other
        return value

    def write(
        self,
        out: Pointer,
        rows: RowRange,
        row: Value,
        compute: Callable[[Lanes], Value],
        columns: tuple[Index, Index] | None = None,
    ) -> None:
        """Finish and store some columns of a row, by default all. They begin on a block."""
        code, target = row.code, self.target
        start, stop = columns or (0, self.width)

        def result(at: Lanes) -> Value:
            return self._finished(compute(at), rows, row, at)

        if isinstance(target, Layout):
            for column in code.range(start, stop, target.block):
                values = [at.only(result(at)) for at in block_lanes(code, target, column, stop)]
                block = out.row(row) + column // target.block * target.input_block_bytes
                store_input_block(target, block, values)
            return
        for at in code.vectors(start, stop):
            value = result(at)
            if target is Target.FLOATS:
                at.store(out.row(row), value)
                continue
            for power, term in enumerate((value, value * value)):
                total = out.row(2 * rows.number + power)
                at.store(total, (row > rows.first).choose(at.load(total), 0.0) + term)
