"""Kernels that make each row from a few others: copies, norms, lookups and depthwise sums."""

from collections.abc import Callable

from speechenc.engines.kernels.code import Code, Lanes, Pointer, Variable
from speechenc.engines.kernels.epilogue import Epilogue
from speechenc.engines.kernels.functions import LOG2_E, exp2
from speechenc.engines.kernels.layout import divide_up
from speechenc.engines.kernels.values import F32, F64, Index, Value


def row_sum(code: Code, width: Value, term: Callable[[Lanes], Value]) -> Value:
    total = Variable(code.filled(0.0))
    for at in code.vectors(0, width):
        total.value += at.masked(term(at))
    return total.value.reduce_sum()


def copy(code: Code, *, out: Pointer, epilogue: Epilogue, x: Pointer) -> None:
    for rows, row in epilogue.shared_rows(code):
        epilogue.write(out, rows, row, lambda row, at: at.load(x.row(row)))


def normalise(
    code: Code,
    *,
    out: Pointer,
    epilogue: Epilogue,
    x: Pointer,
    epsilon: Value,
    centred: bool,
    groups: Value,
) -> None:
    width = epilogue.width // groups
    for rows, row in epilogue.shared_rows(code):
        for start in code.range(0, epilogue.width, width):
            source, size = x.row(row) + start, width.to(F32)
            mean = row_sum(code, width, lambda at: at.load(source)) / size if centred else 0.0

            def square(at: Lanes) -> Value:
                deviation = at.load(source) - mean
                return deviation * deviation

            inverse = 1.0 / (row_sum(code, width, square) / size + epsilon).sqrt()
            columns = (start, start + width)
            epilogue.write(
                out, rows, row, lambda row, at: (at.load(x.row(row)) - mean) * inverse, columns
            )


def softmax(code: Code, *, out: Pointer, epilogue: Epilogue, x: Pointer) -> None:
    for rows, row in epilogue.shared_rows(code):
        highest = Variable(code.filled(float("-inf")))
        for at in code.vectors(0, epilogue.width):
            highest.value = highest.value.max(at.masked(at.load(x.row(row)), float("-inf")))
        peak = highest.value.reduce_max()

        def weight(at: Lanes) -> Value:
            return exp2((at.load(x.row(row)) - peak) * LOG2_E)

        inverse = 1.0 / row_sum(code, epilogue.width, weight)
        epilogue.write(out, rows, row, lambda _, at: weight(at) * inverse)


def weighted_sum(
    code: Code,
    *,
    out: Pointer,
    epilogue: Epilogue,
    x: Pointer,
    zeros: Pointer,
    table: Pointer,
    weights: Pointer,
    taps: range,
    span: range,
) -> None:
    """Depthwise convolution. A task's `span` of columns stays in the first-level cache."""
    spans = divide_up(epilogue.width, len(span))
    staged, sums = code.scratch(F32, len(span), len(taps)), code.scratch(F32, len(span))
    for task in code.tasks(epilogue.range_count * spans):
        rows, start = epilogue.row_range(task // spans), task % spans * len(span)
        count = (epilogue.width - start).min(len(span))
        parts = [
            Lanes(code.value(first), code.first_lanes(count - first))
            for first in span[:: code.lanes]
        ]
        for tap in code.range(0, len(taps)):
            for at in parts:
                (staged.row(tap) + at.column).store(at.load(weights.row(tap) + start))
        for row in code.range(rows.first, rows.stop):
            totals = [Variable(code.filled(0.0)) for _ in parts]
            for tap in code.range(0, len(taps)):
                source = x.row_or(table.row(row)[tap], zeros) + start
                for at, total in zip(parts, totals, strict=True):
                    weight = (staged.row(tap) + at.column).load(code.lanes)
                    total.value = at.load(source).fma(weight, total.value)
            for at, total in zip(parts, totals, strict=True):
                (sums + at.column).store(total.value)
            columns = (start, start + count)
            epilogue.write(out, rows, row, lambda _, at: at.load(sums + (0 - start)), columns)


def lookup(
    code: Code,
    *,
    out: Pointer,
    epilogue: Epilogue,
    x: Pointer,
    zeros: Pointer,
    table: Pointer,
    taps: Value,
    is_column: bool,
) -> None:
    """The rows that each row of `table` names, side by side. It applies no post-ops."""
    width = epilogue.width // taps
    for _, row in epilogue.shared_rows(code):
        for tap in code.range(0, taps):
            source = x.row_or(table.row(row)[tap], zeros)
            if is_column:
                (out.row(row) + tap).store(source.load())
                continue
            for at in code.vectors(0, width):
                at.store(out.row(row) + tap * width, at.load(source))


def join(
    code: Code, *, out: Pointer, epilogue: Epilogue, parts: tuple[tuple[Pointer, Value], ...]
) -> None:
    """The `parts`, each with its width, side by side. It applies no post-ops."""
    for _, row in epilogue.shared_rows(code):
        target = out.row(row)
        for part, width in parts:
            for at in code.vectors(0, width):
                at.store(target, at.load(part.row(row)))
            target += width


def rotate(
    code: Code,
    *,
    out: Pointer,
    epilogue: Epilogue,
    x: Pointer,
    cosines: Pointer,
    sines: Pointer,
    size: Value,
    halves: bool,
) -> None:
    """Rotary positions, from tables one head wide whose sines are signed. It has no post-ops."""
    half = size // 2
    runs: list[tuple[Index, Index, Index]]
    runs = [(0, half, half), (half, size, 0 - half)] if halves else [(0, size, 0)]
    for _, row in epilogue.shared_rows(code):
        for start, stop, to_partner in runs:
            for at in code.vectors(start, stop):
                cosine, sine = at.load(cosines.row(row)), at.load(sines.row(row))
                for head in code.range(0, epilogue.width, size):
                    source = x.row(row) + head
                    value = at.load(source)
                    partner = at.load(source + to_partner) if halves else value.swapped(1)
                    at.store(out.row(row) + head, value.fma(cosine, partner * sine))


def combine_moments(
    code: Code,
    *,
    out: Pointer,
    moments: Pointer,
    bounds: Pointer,
    segments: Value,
    width: Value,
    epsilon: Value,
    per_column: bool,
) -> None:
    """Turn `Target.MOMENTS` into the operand of `PostOp.STANDARDISE`.

    A segment's row of `bounds` gives its first range, the one after its last, and its length.
    """
    for segment in code.tasks(segments):
        first, stop, length = (bounds.row(segment)[field] for field in range(3))

        def add_up(at: Lanes, totals: list[Variable]) -> None:
            for number in code.range(first, stop):
                for power, total in enumerate(totals):
                    total.value += at.load(moments.row(2 * number + power)).to(F64)

        def store(at: Lanes, mean: Value, mean_square: Value) -> None:
            deviation = ((mean_square - mean * mean).max(0.0) + epsilon.to(F64)).sqrt()
            for number, value in enumerate((mean, 1.0 / deviation)):
                at.store(out.row(2 * segment + number), value.to(F32).splat(code.lanes))

        if per_column:
            for at in code.vectors(0, width):
                totals = [Variable(code.filled(0.0, F64)) for _ in range(2)]
                add_up(at, totals)
                store(at, *(total.value / length.to(F64) for total in totals))
        else:
            totals = [Variable(code.filled(0.0, F64)) for _ in range(2)]
            for at in code.vectors(0, width):
                add_up(at, totals)
            means = [total.value.reduce_sum() / (length * width).to(F64) for total in totals]
            for at in code.vectors(0, width):
                store(at, *means)
