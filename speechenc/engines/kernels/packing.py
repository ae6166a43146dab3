"""Turning float32 values into the blocks that `layout.py` describes."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from speechenc.engines.kernels.code import Code, Lanes, Pointer, Variable
from speechenc.engines.kernels.functions import ROUNDER
from speechenc.engines.kernels.instruction_sets import HALF_NORM, Arithmetic
from speechenc.engines.kernels.layout import Layout, divide_up
from speechenc.engines.kernels.values import (
    F32,
    I16,
    I32,
    TYPE_OF_SIZE,
    Index,
    Operand,
    Value,
    fold_each,
    joined,
)

_TINY = 1e-30  # Keeps a block of zeros from dividing by zero, and outweighs squares that underflow.
_BLOCKS_TOGETHER = 8


def _magnitude(x: Value) -> Value:
    """The bits of `abs(x)`. As integers they keep their order, and a NaN wins the maximum."""
    return abs(x).bitcast(I32)


def rounded(x: Value, factor: Operand) -> Value:
    return x.fma(factor, ROUNDER).bitcast(I32) - x.code.value(ROUNDER, F32).bitcast(I32)


def _rotated(layout: Layout, values: Sequence[Value]) -> Sequence[Value]:
    """A block's Hadamard transform. It multiplies inner products by `layout.rotation`."""
    code, lanes = values[0].code, values[0].lanes

    def signs(first: int) -> Value:
        """A bent function, which spreads a constant evenly. Else it would land on one value."""
        pairs = [(n & n >> 1 & 0x55).bit_count() for n in range(first, first + lanes)]
        return code.vector([(-1.0) ** count for count in pairs], F32)

    values = [x * signs(number * lanes) for number, x in enumerate(values)]
    for step in (1 << power for power in range(layout.rotation.bit_length() - 1)):
        if step < lanes:
            sides = code.vector([-1.0 if lane & step else 1.0 for lane in range(lanes)], F32)
            values = [x.fma(sides, x.swapped(step)) for x in values]
        else:
            pairs = list(zip(values[::2], values[1::2], strict=True))
            values = [a + b for a, b in pairs] + [a - b for a, b in pairs]
    return values


def _norm_limit(layout: Layout) -> float:
    """`HALF_NORM`, less the most that rounding can add to it."""
    return HALF_NORM - math.sqrt(layout.block / 2) / 2


def _reach(layout: Layout, values: Sequence[Value]) -> Value:
    """Lanes whose largest is the value that is to become `input_limit`; squared, if bounded."""
    peak = reduce(Value.max, map(_magnitude, values))
    if not layout.arithmetic.is_bounded:
        return peak
    squares = reduce(lambda total, x: x.fma(x, total), values, peak.code.filled(_TINY))
    for step in (1, 4, 8):  # Values 0 and 1 of every four go to one half, 2 and 3 to the other.
        if step < squares.lanes:
            squares += squares.swapped(step)
    squares *= (layout.arithmetic.input_limit / _norm_limit(layout)) ** 2
    return (peak.bitcast(F32) * peak.bitcast(F32)).bitcast(I32).max(squares.bitcast(I32))


def _seeds(arithmetic: Arithmetic, sums: Sequence[Value]) -> Value:
    """The word that follows each block's scale, from the sum of its vectors of integers."""
    code = sums[0].code
    if arithmetic.is_bounded:
        shifts = code.vector([16 * (lane // 2 % 2) for lane in range(code.lanes)], I32)
        both = fold_each([each << shifts for each in sums], Value.__add__)
        both += (both & 0x8000) << 1  # A negative low half has borrowed from the high one.
        halves = both.bitcast(I16, 2 * code.lanes)
        return (halves * -arithmetic.weight_offset).bitcast(I32, code.lanes)
    total = fold_each(sums, Value.__add__)
    return total.to(F32).bitcast(I32) if arithmetic.is_4_bit else total * -arithmetic.weight_offset


def block_lanes(code: Code, layout: Layout, start: Index, stop: Index) -> list[Lanes]:
    """The vectors of the block that begins at column `start` of a row that ends at `stop`."""
    lanes = []
    for offset in range(0, layout.block, code.lanes):
        column, left = code.value(start) + offset, layout.block - offset
        if layout.padded:
            lanes.append(Lanes(column, code.first_lanes((stop - column).min(left))))
        else:
            lanes.append(Lanes(column, code.first_lanes(left) if left < code.lanes else None))
    return lanes


def store_input_values(layout: Layout, block: Pointer, values: Sequence[Value]) -> None:
    """Write a block's values, which are already scaled and rounded."""
    lanes, element = values[0].lanes, TYPE_OF_SIZE[layout.arithmetic.input_bytes]
    # Narrowing whole vectors together takes fewer instructions than one at a time.
    together = math.gcd(4 // layout.arithmetic.input_bytes, len(values))
    for first in range(0, len(values), together):
        kept = range(min(together * lanes, layout.block - first * lanes))
        narrow = joined(values[first : first + together]).to(element).shuffle(kept)
        (block.of(element) + first * lanes).store(narrow)


def store_input_blocks(
    code: Code,
    layout: Layout,
    count: Index,
    block_at: Callable[[Value], Pointer],
    values_at: Callable[[Value], Sequence[Value]],
    gain: Operand = 1.0,
) -> None:
    """Write `gain * values_at(n)` as `block_at(n)`, for each `n` below `count`.

    Several share the search for their scales. Alone, each would leave the CPU waiting for its own.
    """
    arithmetic, lanes = layout.arithmetic, code.lanes
    if arithmetic.input_bytes == 4:
        for number in code.range(0, count):
            store_input_values(layout, block_at(number), values_at(number))
            (block_at(number) + layout.input_values_bytes).store(code.value(gain, F32))
        return
    together, offsets = min(lanes, _BLOCKS_TOGETHER), range(0, layout.block, lanes)
    held, factors = code.scratch(F32, len(offsets) * lanes, together), code.scratch(F32, lanes)
    partials, trailers = code.scratch(I32, lanes, together), code.scratch(I32, 2, lanes)
    for row in range(together):
        partials.row(row).store(code.filled(0, I32))

    def gathered() -> list[Value]:
        return [partials.row(number).load(lanes) for number in range(together)]

    for first in code.range(0, count, together):
        length = (count - first).min(together)
        for number in code.range(0, length):
            values = values_at(first + number)
            values = _rotated(layout, values) if arithmetic.rotates else values
            for offset, value in zip(offsets, values, strict=True):
                (held.row(number) + offset).store(value)
            partials.row(number).store(_reach(layout, values))
        largest = fold_each(gathered(), Value.max).bitcast(F32)
        largest = code.first_lanes(length).select(largest, 1.0)
        largest = largest.sqrt() if arithmetic.is_bounded else largest
        factors.store(arithmetic.input_limit / (largest + _TINY))
        for number in code.range(0, length):
            block, factor = held.row(number), factors[number]
            values = [rounded((block + offset).load(lanes), factor) for offset in offsets]
            store_input_values(layout, block_at(first + number), values)
            if arithmetic.weight_offset or arithmetic.is_4_bit:
                partials.row(number).store(reduce(Value.__add__, values))
        scales = largest * (1 / arithmetic.input_limit) * gain
        trailers.store(scales.bitcast(I32).interleave(_seeds(arithmetic, gathered())))
        for number in code.range(0, length):
            trailer = block_at(first + number) + layout.input_values_bytes
            trailer.store(trailers.row(number).load(2))


def _largest_half_norm(code: Code, layout: Layout, at_depth: Callable[[Value], Value]) -> Value:
    low, high = Variable(code.filled(_TINY)), Variable(code.filled(_TINY))
    for depth in code.range(0, layout.block, 4):
        for offset, total in enumerate((low, low, high, high)):
            value = at_depth(depth + offset)
            total.value = value.fma(value, total.value)
    return low.value.max(high.value).sqrt()


def store_weight_block(
    layout: Layout, block: Pointer, column: Value, at_depth: Callable[[Value], Value]
) -> None:
    """Write one vector of a panel's columns, given their values at each depth of the block."""
    code, arithmetic = column.code, layout.arithmetic
    is_float, per_step = arithmetic.weight_bytes == 4, arithmetic.per_step
    scale = factor = code.filled(1.0)
    if not is_float:
        largest = Variable(code.filled(0, I32))
        for depth in code.range(0, layout.block):
            largest.value = largest.value.max(_magnitude(at_depth(depth)))
        limit = arithmetic.limit(arithmetic.weight_bytes)
        if arithmetic.is_bounded:
            norm = _largest_half_norm(code, layout, at_depth) * (limit / _norm_limit(layout))
            largest.value = largest.value.max(norm.bitcast(I32))
        scale = largest.value.bitcast(F32) * (1 / limit)
        factor = limit / (largest.value.bitcast(F32) + _TINY)
    element = TYPE_OF_SIZE[arithmetic.weight_bytes]
    for depth in code.range(0, layout.block, per_step):
        values = [at_depth(depth + offset) for offset in range(per_step)]
        if not is_float:
            values = [(rounded(v, factor) + arithmetic.weight_offset).to(element) for v in values]
        while (half := len(values) // 2) > 0:
            values = [a.interleave(b) for a, b in zip(values[:half], values[half:], strict=True)]
        (block.of(element) + (depth * layout.panel + column * per_step)).store(values[0])
    ((block + layout.weight_values_bytes).of(F32) + column).store(scale)


def _transposed(rows: list[Value]) -> list[Value]:
    size = len(rows)
    for _ in range(size.bit_length() - 1):
        pairs = [rows[index].interleave(rows[index + size // 2]) for index in range(size // 2)]
        rows = [pair.shuffle(range(half, half + size)) for pair in pairs for half in (0, size)]
    return rows


def pack_rows_as_columns(
    code: Code, layout: Layout, block: Pointer, rows: Pointer, count: Value, depth: Index
) -> None:
    """Write a block whose columns are up to a panel of `rows`, each up to a block deep."""
    staged = code.scratch(F32, code.lanes, layout.block + code.lanes)
    if layout.arithmetic.rotates:
        parts = block_lanes(code, layout, 0, depth)
        turned = code.scratch(F32, layout.block, layout.panel)
        for row in code.range(0, count.min(layout.panel)):
            values = _rotated(layout, [at.load(rows.row(row)) for at in parts])
            for at, value in zip(parts, values, strict=True):
                (turned.row(row) + at.column).store(value * (1 / layout.rotation))
        rows, depth = turned, layout.block
    for column in code.range(0, layout.panel, code.lanes):
        for start in code.range(0, layout.block, code.lanes):
            at = Lanes(start, code.first_lanes(code.value(depth).min(layout.block) - start))
            # Columns past the last row repeat it; their results are never used.
            numbers = [(column + lane).min(count - 1) for lane in range(code.lanes)]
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
    blocks = divide_up(width, layout.block)
    for panel in code.tasks(divide_up(outputs, layout.panel)):
        first = panel * layout.panel
        for index in code.range(0, taps * blocks):
            tap, start = index // blocks, index % blocks * layout.block
            block = out.row(panel) + index * layout.weight_block_bytes
            source = rows.row(first) + (tap * width + start)
            pack_rows_as_columns(code, layout, block, source, outputs - first, width - start)
