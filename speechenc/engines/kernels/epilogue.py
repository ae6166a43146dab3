"""What happens to a kernel's results on their way out.

Biases, activations and residuals are applied to each vector while it is still in a register, and
the result is stored in the shape that its reader wants.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from speechenc.engines.kernels.code import Code, Lanes, Pointer
from speechenc.engines.kernels.functions import activate
from speechenc.engines.kernels.layout import Layout, divide_up
from speechenc.engines.kernels.packing import block_lanes, store_input_blocks
from speechenc.engines.kernels.values import Index, Value, in_step
from speechenc.engines.tensor import Activation

Compute = Callable[[Value, Lanes], Value]
"""A function from a row, and some lanes of it, to a vector of results."""


class PostOp(Enum):
    """An elementwise step fused into a kernel, with a number or rows (stride 0: one row)."""

    ADD = auto()
    MULTIPLY = auto()
    STANDARDISE = auto()
    """Subtract and scale, by two rows per segment: the means, and the inverse deviations."""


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
    post_ops: tuple[tuple[PostOp | Activation, Any], ...]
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

    def _finished(
        self, compute: Compute, rows: RowRange, row: Value, parts: Sequence[Lanes]
    ) -> list[Value]:
        def apply(post_op: PostOp, operand: Any, value: Value, at: Lanes) -> Value:
            if post_op is PostOp.STANDARDISE:
                mean, inverse = (at.load(operand.row(2 * rows.segment + n)) for n in range(2))
                return (value - mean) * inverse
            other = at.load(operand.row(row)) if isinstance(operand, Pointer) else operand
            return value + other if post_op is PostOp.ADD else value * other

        values = [compute(row, at) for at in parts]
        for post_op, operand in self.post_ops:
            if isinstance(post_op, Activation):
                values = in_step(partial(activate, function=post_op), values)
            else:
                values = list(map(partial(apply, post_op, operand), values, parts, strict=True))
        return values

    def _address(self, row: Pointer, column: Value) -> Pointer:
        target = self.target
        if isinstance(target, Layout):
            return row + column // target.block * target.input_block_bytes
        return row + column

    def prefetch(self, out: Pointer, row: Value, column: Value, count: int) -> None:
        """Ask early for the memory that `write` will touch in those columns."""
        if isinstance(self.target, Layout):
            self._address(out.row(row), column).prefetch(count * self.target.arithmetic.input_bytes)
        elif self.target is Target.FLOATS:
            self._address(out.row(row), column).prefetch(count)
        for post_op, operand in self.post_ops[-1:]:  # A residual comes last.
            if post_op is PostOp.ADD:
                (operand.row(row) + column).prefetch(count)

    def _write_blocks(
        self,
        out: Pointer,
        rows: RowRange,
        compute: Compute,
        count: Value,
        place: Callable[[Value], tuple[Value, Value]],
        stop: Index,
    ) -> None:
        """Finish and store `count` blocks. `place` gives the row and first column of each."""
        code, layout = out.address.code, self.target
        assert isinstance(layout, Layout)

        def block_at(number: Value) -> Pointer:
            row, column = place(number)
            return self._address(out.row(row), column)

        def values_at(number: Value) -> list[Value]:
            row, column = place(number)
            parts = block_lanes(code, layout, column, stop)
            return list(
                map(Lanes.masked, parts, self._finished(compute, rows, row, parts), strict=True)
            )

        store_input_blocks(code, layout, count, block_at, values_at)

    def write(
        self,
        out: Pointer,
        rows: RowRange,
        row: Value,
        compute: Compute,
        columns: tuple[Index, Index] | None = None,
    ) -> None:
        """Finish and store some columns of a row, by default all. They begin on a block."""
        code, target = row.code, self.target
        start, stop = columns or (0, self.width)
        if isinstance(target, Layout):
            count, size = divide_up(code.value(stop) - start, target.block), target.block
            self._write_blocks(out, rows, compute, count, lambda n: (row, n * size + start), stop)
            return
        for at in code.vectors(start, stop):
            (value,) = self._finished(compute, rows, row, [at])
            if target is Target.FLOATS:
                at.store(out.row(row), value)
                continue
            for power, term in enumerate((value, value * value)):
                total = out.row(2 * rows.number + power)
                at.store(total, (row > rows.first).select(at.load(total), 0.0) + term)

    def write_tile(
        self,
        out: Pointer,
        rows: RowRange,
        first: Value,
        count: Value,
        compute: Compute,
        columns: tuple[Value, Value],
    ) -> None:
        """Like `write`, for `count` rows from `first` on."""
        code, target, (start, stop) = out.address.code, self.target, columns
        if isinstance(target, Layout):
            for column in code.range(start, stop, target.block):
                self._write_blocks(out, rows, compute, count, lambda n: (first + n, column), stop)
        else:
            for row in code.range(first, first + count):
                self.write(out, rows, row, compute, columns)
