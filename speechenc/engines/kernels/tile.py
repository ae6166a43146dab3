"""The one tiled product, on which linear layers, convolutions and attention all run."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product

from speechenc.engines.kernels.code import Code, Pointer, Variable
from speechenc.engines.kernels.instruction_sets import Arithmetic
from speechenc.engines.kernels.layout import MIDDLE_LEVEL, Layout, divide_up
from speechenc.engines.kernels.values import F16, F32, I16, I32, TYPE_OF_SIZE, Index, Value

TILE_ROWS = 6
"""The rows of a tile: enough independent sums to hide latency, and few enough for registers."""


def heights(code: Code, rows: Value, most: int) -> Iterator[int]:
    """A branch for each even height. The lowest tile that holds `rows` rows is the one to run."""
    for below, height in pairwise([*range(0, most, 2), most]):
        with code.when((rows > below) & (rows < height + 1)):
            yield height


def _multiply_add(arithmetic: Arithmetic, total: Value, weights: Value, inputs: Value) -> Value:
    if total.is_float:
        return weights.fma(inputs, total)
    inputs = inputs.splat(total.lanes).bitcast(weights.element, weights.lanes)
    operands = (inputs, weights) if arithmetic.unsigned_inputs else (weights, inputs)
    return total.code.call(arithmetic.instruction, total.raw.type, total, *operands)


def _multiply_then_add(
    arithmetic: Arithmetic, totals: list[Value], weights: list[Value], word: Value
) -> list[Value]:
    """Two vectors of columns. Left to itself, LLVM regroups the sums and runs out of registers.

    The second product takes the register of the inputs, which is the last of AVX2's sixteen.
    """
    code, multiply, add = word.code, arithmetic.instruction, arithmetic.addition
    text = f"{multiply} $3, $7, $2; {multiply} $3, $8, $3; {add} $2, $0, $0; {add} $3, $1, $1"
    operands = (*totals, word.splat(code.lanes), *weights)
    return code.assembly(text, "=v,=v,=&v,=v,0,1,3,v,v", *operands)[:2]


def _halves_added(total: Value) -> Value:
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    halves = total.bitcast(I16, 2 * total.lanes)
    ones = total.code.value(1, I16).splat(halves.lanes)
    return total.code.call(name, total.raw.type, halves, ones)


def _weights_at(layout: Layout, block: Pointer, first: Value, offset: int, number: int) -> Value:
    """That vector of step `first + offset`, as wide as the inputs. `first` is even."""
    arithmetic, count = layout.arithmetic, first.code.lanes * layout.arithmetic.per_lane
    step = first // 2 + offset // 2 if arithmetic.is_4_bit else first + offset
    values = block.of(TYPE_OF_SIZE[arithmetic.weight_bytes])
    vector = (values + (step * (layout.panel * arithmetic.per_step) + number * count)).load(count)
    if arithmetic.is_4_bit:
        vector = vector >> 4 if offset % 2 else vector & 15
    return vector.to(TYPE_OF_SIZE[arithmetic.input_bytes])


def _sum_by_broadcast(
    layout: Layout, rows: Sequence[Pointer], weights: Pointer, steps: Value, seeds: Sequence[Value]
) -> list[list[Value]]:
    """The order for x86: a step's weights stay in registers while each row's word passes."""
    code, arithmetic = steps.code, layout.arithmetic
    numbers, whole = range(layout.panel // code.lanes), layout.block // arithmetic.per_step
    totals = [[Variable(seed) for _ in numbers] for seed in seeds]
    most = 16 if arithmetic.sums_in_halves else 8 if arithmetic.weight_bytes == 1 else 4
    unrolled = max(count for count in range(1, most + 1) if whole % count == 0)
    for first in code.range(0, steps, unrolled):
        for offset in range(unrolled):
            vectors = [_weights_at(layout, weights, first, offset, number) for number in numbers]
            for row, row_totals in zip(rows, totals, strict=True):
                word, sums = (row + (first + offset)).load(), [each.value for each in row_totals]
                if arithmetic.addition:
                    sums = _multiply_then_add(arithmetic, sums, vectors, word)
                else:
                    add = partial(_multiply_add, arithmetic, inputs=word)
                    sums = list(map(add, sums, vectors, strict=True))
                for total, value in zip(row_totals, sums, strict=True):
                    total.value = value
    if arithmetic.sums_in_halves:
        return [[_halves_added(each.value) for each in row] for row in totals]
    return [[each.value for each in row] for row in totals]


def _sum_by_lane(
    layout: Layout, rows: Sequence[Pointer], weights: Pointer, steps: Value, seeds: Sequence[Value]
) -> list[list[Value]]:
    """The order for Arm, which can multiply by a lane: a vector of each row stays in registers.

    `smmla` multiplies two words of two rows by two columns, so there rows go in pairs.
    """
    code, arithmetic = steps.code, layout.arithmetic
    words = arithmetic.per_step // arithmetic.per_lane
    numbers, unrolled = range(words * layout.panel // code.lanes), code.lanes // words
    totals = [[Variable(seed) for _ in numbers] for seed in seeds[::words]]
    for first in code.range(0, steps, unrolled):
        held = [(row + first * words).load(code.lanes) for row in rows]
        if words == 1:
            inputs = [[each.lane(offset) for each in held] for offset in range(unrolled)]
        else:
            pairs = list(zip(held[::2], [*held[1::2], held[-1]], strict=False))
            inputs = [[a.shuffle([n, n + 1, n + 4, n + 5], b) for a, b in pairs] for n in (0, 2)]
        for offset, number in product(range(unrolled), numbers):
            vector = _weights_at(layout, weights, first, offset, number)
            for row, each in zip(totals, inputs[offset], strict=True):
                total = _multiply_add(arithmetic, row[number].value, vector, each)
                # No load moves ahead of this. Left to load early, LLVM runs out of registers.
                (row[number].value,) = code.assembly("", "=w,0", total)
    sums = [[each.value for each in row] for row in totals]
    if words == 1:
        return sums
    return [
        [a.shuffle(range(side, 8, 2), b) for a, b in zip(pair[::2], pair[1::2], strict=True)]
        for pair in sums
        for side in (0, 1)
    ][: len(rows)]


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

    steps = divide_up(code.value(layout.block if depth is None else depth), arithmetic.per_step)
    rows, seeds = [row.of(lane_type) for row in inputs], list(map(seed, trailers))
    totals = (_sum_by_lane if code.is_arm else _sum_by_broadcast)(
        layout, rows, weights, steps, seeds
    )
    factors = [_scale_and_base(layout, weights, column) for column in columns]
    for number, (trailer, row_totals) in enumerate(zip(trailers, totals, strict=True)):
        row_scale, row_sum = trailer.of(F32)[0], trailer.of(F32)[1]
        for column, (scale, base), total in zip(columns, factors, row_totals, strict=True):
            target, term = sums.row(number) + column, total.to(F32) * scale
            term = term if base is None else base.fma(row_sum, term)
            target.store(term * row_scale if overwrite else term.fma(row_scale, target.load(lanes)))
