"""Turning float32 values into the blocks that `layout.py` describes."""

from collections.abc import Callable, Sequence
from functools import reduce

from speechenc.engines.kernels.functions import ROUNDER
from speechenc.engines.kernels.layout import Layout
from speechenc.engines.kernels.vectors import (
    F32,
    I32,
    TYPE_OF_SIZE,
    Code,
    Index,
    Lanes,
    Operand,
    Pointer,
    Value,
    Variable,
)

_TINY = 1e-30  # Keeps a block of zeros from dividing by zero.


def _magnitude(x: Value) -> Value:
    """Compared as integers, magnitudes keep their order and a NaN wins, so it reaches the scale."""
    return abs(x).bits_as(I32)


def _rounded(x: Value, factor: Operand) -> Value:
    return x.fma(factor, ROUNDER).bits_as(I32) - x.code.value(ROUNDER, F32).bits_as(I32)


def block_lanes(code: Code, layout: Layout, start: Index, stop: Index) -> list[Lanes]:
    """The vectors of the block that begins at column `start` of a row that ends at `stop`."""
    lanes = []
    for offset in range(0, layout.block, code.lanes):
        column, left = code.value(start) + offset, layout.block - offset
        if layout.padded:
            lanes.append(Lanes(column, code.first((stop - column).at_most(left))))
        else:
            lanes.append(Lanes(column, code.first(left) if left < code.lanes else None))
    return lanes


def store_input_block(
    layout: Layout,
    block: Pointer,
    values: Sequence[Value],
    peak: float | None = None,
    gain: Operand = 1.0,
) -> None:
    """Write `gain * values` as one block. A known `peak` saves looking for the largest value."""
    code, arithmetic = values[0].code, layout.arithmetic
    scale, seed = code.value(gain, F32), code.value(0, I32)
    if arithmetic.input_bytes < 4:
        limit = arithmetic.limit(arithmetic.input_bytes)
        if peak is None:
            largest = reduce(Value.at_least, map(_magnitude, values)).max().bits_as(F32)
        else:
            largest = code.value(peak, F32)
        factor = limit / (largest + _TINY)
        values = [_rounded(value, factor) for value in values]
        scale = scale * (largest * (1 / limit))
        if arithmetic.weight_offset:
            seed = reduce(Value.__add__, values).sum() * -arithmetic.weight_offset
    element = TYPE_OF_SIZE[arithmetic.input_bytes]
    for offset, value in zip(range(0, layout.block, code.lanes), values, strict=True):
        kept = value.to(element).shuffle(range(min(code.lanes, layout.block - offset)))
        (block.of(element) + offset).store(kept)
    (block + layout.input_values_bytes).store(scale)
    (block + layout.input_values_bytes + 4).store(seed)


def store_weight_block(
    layout: Layout, block: Pointer, column: Value, at_depth: Callable[[Value], Value]
) -> None:
    """Write one vector of a panel's columns, given their values at each depth of the block."""
    code, arithmetic = column.code, layout.arithmetic
    is_float, per_lane = arithmetic.weight_bytes == 4, arithmetic.per_lane
    scale = factor = code.filled(1.0)
    if not is_float:
        largest = Variable(code.filled(0, I32))
        for depth in code.range(0, layout.block):
            largest.value = largest.value.at_least(_magnitude(at_depth(depth)))
        limit = arithmetic.limit(arithmetic.weight_bytes)
        scale = largest.value.bits_as(F32) * (1 / limit)
        factor = limit / (largest.value.bits_as(F32) + _TINY)
    element = TYPE_OF_SIZE[arithmetic.weight_bytes]
    for depth in code.range(0, layout.block, per_lane):
        values = [at_depth(depth + offset) for offset in range(per_lane)]
        if not is_float:
            values = [(_rounded(v, factor) + arithmetic.weight_offset).to(element) for v in values]
        while (half := len(values) // 2) > 0:
            values = [a.zip(b) for a, b in zip(values[:half], values[half:], strict=True)]
        (block.of(element) + (depth * layout.panel + column * per_lane)).store(values[0])
    ((block + layout.weight_values_bytes).of(F32) + column).store(scale)


def _transposed(rows: list[Value]) -> list[Value]:
    size = len(rows)
    for _ in range(size.bit_length() - 1):
        pairs = [rows[index].zip(rows[index + size // 2]) for index in range(size // 2)]
        rows = [pair.shuffle(range(half, half + size)) for pair in pairs for half in (0, size)]
    return rows


def pack_rows_as_columns(
    code: Code, layout: Layout, block: Pointer, rows: Pointer, count: Value, depth: Index
) -> None:
    """Write a block whose columns are up to a panel of `rows`, each up to a block deep."""
    staged = code.scratch(F32, code.lanes, layout.block + code.lanes)
    for column in code.range(0, layout.panel, code.lanes):
        for start in code.range(0, layout.block, code.lanes):
            at = Lanes(start, code.first(code.value(depth).at_most(layout.block) - start))
            # Columns past the last row repeat it; their results are never used.
            numbers = [(column + lane).at_most(count - 1) for lane in range(code.lanes)]
            for offset, value in enumerate(_transposed([at.load(rows.row(n)) for n in numbers])):
                staged.row(start + offset).store(value)
        store_weight_block(layout, block, column, lambda at: staged.row(at).load(code.lanes))


def pack_weights(
    code: Code,
    *,
    out: Pointer,
    rows: Pointer,
    outputs: Value,
    taps: Value,
    width: Value,
    layout: Layout,
) -> None:
    """Kernel: `[outputs, taps * width]` floats to panels, one in each row of `out`."""
    blocks = (width + layout.block - 1) // layout.block
    for panel in code.tasks((outputs + layout.panel - 1) // layout.panel):
        first = panel * layout.panel
        for index in code.range(0, taps * blocks):
            tap, start = index // blocks, index % blocks * layout.block
            block = out.row(panel) + index * layout.weight_block_bytes
            source = rows.row(first) + (tap * width + start)
            pack_rows_as_columns(code, layout, block, source, outputs - first, width - start)
