"""The one tiled product, on which linear layers, convolutions and attention all run."""

from collections.abc import Sequence

from llvmlite import ir

from speechenc.engines.kernels.layout import BLOCK_MULTIPLE, Layout, divide_up
from speechenc.engines.kernels.processors import Arithmetic
from speechenc.engines.kernels.vectors import (
    F32,
    I32,
    TYPE_OF_SIZE,
    Code,
    Index,
    Pointer,
    Value,
    Variable,
)

TILE_ROWS = 6
"""With a panel's vectors, enough independent sums to hide latency, and few enough for registers."""


def _multiply_add(arithmetic: Arithmetic, total: Value, weights: Value, inputs: Value) -> Value:
    if total.is_float:
        return weights.fma(inputs, total)
    code, kind = total.code, ir.VectorType(I32, total.lanes)
    inputs = inputs.spread(total.lanes).bits_as(weights.element, weights.lanes)
    operands = (inputs, weights) if arithmetic.unsigned_inputs else (weights, inputs)
    if arithmetic.accumulates:
        return code.call(arithmetic.instruction, kind, total, *operands)
    return total + code.call(arithmetic.instruction, kind, *operands)


def multiply_block(
    code: Code,
    layout: Layout,
    inputs: Sequence[Pointer],
    weights: Pointer,
    sums: Pointer,
    *,
    depth: Index | None = None,
    overwrite: bool = False,
) -> None:
    """Add one block of each input row times one block of a panel to the rows of `sums`.

    Every row gets the same instructions, so its result cannot depend on its neighbours.
    """
    arithmetic, lanes = layout.arithmetic, code.lanes
    columns = range(0, layout.panel, lanes)
    lane_type = F32 if arithmetic.input_bytes == 4 else I32
    trailers = [row + layout.input_values_bytes for row in inputs]

    def seed(trailer: Pointer) -> Value:
        if arithmetic.weight_offset:
            return (trailer.of(I32) + 1).load().spread(lanes)
        return code.filled(0, lane_type)

    totals = [[Variable(seed(trailer)) for _ in columns] for trailer in trailers]
    values, per_lane = weights.of(TYPE_OF_SIZE[arithmetic.weight_bytes]), arithmetic.per_lane
    steps = divide_up(code.value(layout.block if depth is None else depth), per_lane)
    unrolled = (
        arithmetic.longest_block // per_lane
        if arithmetic.weight_bytes == 1
        else BLOCK_MULTIPLE // 2
    )
    for first in code.range(0, steps, unrolled):
        for step in (first + offset for offset in range(unrolled)):
            vectors = [
                (values + (step * layout.panel + column) * per_lane)
                .load(lanes * per_lane)
                .to(TYPE_OF_SIZE[arithmetic.input_bytes])
                for column in columns
            ]
            for row, row_totals in zip(inputs, totals, strict=True):
                word = (row.of(lane_type) + step).load()
                for total, vector in zip(row_totals, vectors, strict=True):
                    total.value = _multiply_add(arithmetic, total.value, vector, word)

    scales = [((weights + layout.weight_values_bytes).of(F32) + c).load(lanes) for c in columns]
    for number, (trailer, row_totals) in enumerate(zip(trailers, totals, strict=True)):
        row_scale = trailer.of(F32).load()
        for column, scale, total in zip(columns, scales, row_totals, strict=True):
            target, term = sums.row(number) + column, total.value.to(F32) * scale
            target.store(term * row_scale if overwrite else term.fma(row_scale, target.load(lanes)))
