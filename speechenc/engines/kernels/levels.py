"""Kernels: rounding each column to a level, and summing the table rows that the levels pick."""

from speechenc.engines.kernels.code import Code, Pointer, Variable
from speechenc.engines.kernels.rowwise import row_sum
from speechenc.engines.kernels.values import I32, I64, Value
from speechenc.engines.weights import STRIP


def find_levels(
    code: Code, *, out: Pointer, x: Pointer, edges: Pointer, count: Value, rows: Value, width: Value
) -> None:
    """How many of the `count` edges each value is above."""
    for row in code.tasks(rows):
        for at in code.vectors(0, width):
            value, level = at.load(x.row(row)), Variable(code.filled(0, I32))
            for edge in code.range(0, count):
                level.value += (value > (edges + edge).load()).select(code.filled(1, I32), 0)
            at.store(out.row(row), level.value)


def sum_levels(
    code: Code,
    *,
    out: Pointer,
    x: Pointer,
    levels: Pointer,
    strips: Pointer,
    strip_count: Value,
    level_count: Value,
    rows: Value,
    width: Value,
) -> None:
    """Sum the table rows that `levels` pick. A task is one strip, which stays in the cache."""
    offsets = range(0, STRIP, code.lanes)
    for strip in code.tasks(strip_count):
        for row in code.range(0, rows):
            # Zero, unless the row is not finite: that must show in the result.
            zero = row_sum(code, width, lambda at: at.load(x.row(row)) * 0.0).splat(code.lanes)
            totals = [Variable(zero) for _ in offsets]
            for column in code.range(0, width):
                level = (levels.row(row) + column).load().to(I64)
                picked = strips.row(strip) + (column * level_count + level) * STRIP
                for offset, total in zip(offsets, totals, strict=True):
                    total.value += (picked + offset).load(code.lanes)
            for offset, total in zip(offsets, totals, strict=True):
                (out.row(row) + strip * STRIP + offset).store(total.value)
