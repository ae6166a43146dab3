"""The one tiled product, on which linear layers, convolutions and attention all run."""

from collections.abc import Sequence

from speechenc.engines.kernels.code import Code, Pointer, Variable
from speechenc.engines.kernels.instruction_sets import Arithmetic
from speechenc.engines.kernels.layout import MIDDLE_LEVEL, Layout, divide_up
from speechenc.engines.kernels.values import F16, F32, I16, I32, TYPE_OF_SIZE, Index, Value

TILE_ROWS = 6
"""The rows of a tile: enough independent sums to hide latency, and few enough for registers."""


def _multiply_add(
    arithmetic: Arithmetic, totals: list[Value], weights: list[Value], word: Value
) -> list[Value]:
    """Each of a row's totals, plus its vector of weights times the row's word."""
    if word.is_float:
        return [vector.fma(word, total) for total, vector in zip(totals, weights, strict=True)]
    code, inputs = word.code, word.splat(word.code.lanes)
    if arithmetic.addition:
        # Left to itself, LLVM regroups the additions and runs out of registers. The second product
        # takes the register of the inputs, which is the last of AVX2's sixteen.
        multiply, add = arithmetic.instruction, arithmetic.addition
        text = f"{multiply} $3, $7, $2; {multiply} $3, $8, $3; {add} $2, $0, $0; {add} $3, $1, $1"
        return code.assembly(text, "=v,=v,=&v,=v,0,1,3,v,v", *totals, inputs, *weights)[:2]
    inputs = inputs.bitcast(weights[0].element, weights[0].lanes)
    pairs = [(inputs, each) if arithmetic.unsigned_inputs else (each, inputs) for each in weights]
    return [
        code.call(arithmetic.instruction, total.raw.type, total, *pair)
        for total, pair in zip(totals, pairs, strict=True)
    ]


def _halves_added(total: Value) -> Value:
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    halves = total.bitcast(I16, 2 * total.lanes)
    ones = total.code.value(1, I16).splat(halves.lanes)
    return total.code.call(name, total.raw.type, halves, ones)


def _steps_at_once(layout: Layout) -> int:
    """How far to unroll: a number of steps that divides a block's."""
    arithmetic = layout.arithmetic
    steps = layout.block // arithmetic.per_lane
    most = 20 if arithmetic.addition else 8 if arithmetic.weight_bytes == 1 else 4
    return max(count for count in range(1, most + 1) if steps % count == 0)


def _weights_at(layout: Layout, block: Pointer, first: Value, offset: int, column: int) -> Value:
    """A vector of columns at step `first + offset`, as wide as the inputs. `first` is even."""
    arithmetic, count = layout.arithmetic, first.code.lanes * layout.arithmetic.per_lane
    step = first // 2 + offset // 2 if arithmetic.is_4_bit else first + offset
    values = block.of(TYPE_OF_SIZE[arithmetic.weight_bytes])
    vector = (values + (step * layout.panel + column) * arithmetic.per_lane).load(count)
    if arithmetic.is_4_bit:
        vector = vector >> 4 if offset % 2 else vector & 15
    return vector.to(TYPE_OF_SIZE[arithmetic.input_bytes])


def _scale_and_base(layout: Layout, block: Pointer, column: int) -> tuple[Value, Value | None]:
    """The scales of a vector of columns and, for 4-bit weights, what their level 0 stands for."""
    trailer, lanes = block + layout.weight_values_bytes, block.address.code.lanes
    if not layout.arithmetic.is_4_bit:
        return (trailer.of(F32) + column).load(lanes), None
    scale = (trailer.of(F16) + column).load(lanes).to(F32)
    middle = (trailer.of(F16) + (layout.panel + column)).load(lanes).to(F32)
    return scale, scale.fma(-MIDDLE_LEVEL, middle)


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
            return (trailer.of(I32) + 1).load().splat(lanes)
        return code.filled(0, lane_type)

    totals = [[Variable(seed(trailer)) for _ in columns] for trailer in trailers]
    per_lane = arithmetic.per_lane
    steps = divide_up(code.value(layout.block if depth is None else depth), per_lane)
    unrolled = _steps_at_once(layout)
    for first in code.range(0, steps, unrolled):
        for offset in range(unrolled):
            vectors = [_weights_at(layout, weights, first, offset, column) for column in columns]
            for row, row_totals in zip(inputs, totals, strict=True):
                word = (row.of(lane_type) + (first + offset)).load()
                added = _multiply_add(arithmetic, [t.value for t in row_totals], vectors, word)
                for total, value in zip(row_totals, added, strict=True):
                    total.value = value

    factors = [_scale_and_base(layout, weights, column) for column in columns]
    for number, (trailer, row_totals) in enumerate(zip(trailers, totals, strict=True)):
        row_scale, row_sum = trailer.of(F32)[0], trailer.of(F32)[1]
        for column, (scale, base), total in zip(columns, factors, row_totals, strict=True):
            whole = _halves_added(total.value) if arithmetic.sums_in_halves else total.value
            target, term = sums.row(number) + column, whole.to(F32) * scale
            term = term if base is None else base.fma(row_sum, term)
            target.store(term * row_scale if overwrite else term.fma(row_scale, target.load(lanes)))
