"""Kernels: attention, one block of keys at a time with a running softmax.

Keys and values are first packed like weights, so both products run on the common tile and no
matrix of scores ever leaves the first-level cache.
"""

from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple

from speechenc.engines.kernels.code import Code, Lanes, Pointer
from speechenc.engines.kernels.functions import LOG2_E, exp2
from speechenc.engines.kernels.instruction_sets import InstructionSet, Precision
from speechenc.engines.kernels.layout import Layout, divide_up, layout_for, round_up
from speechenc.engines.kernels.packing import (
    block_lanes,
    pack_rows_as_columns,
    rounded,
    store_input_blocks,
    store_input_values,
    store_weight_block,
)
from speechenc.engines.kernels.tile import TILE_ROWS, multiply_block
from speechenc.engines.kernels.values import F32, I8, Index, Value, fold_each, in_step

KEYS = 64  # The keys of one block.
QUERIES = 48  # The queries of one task: a whole number of tiles, and of vectors.

MASKED = -1e30  # A score that loses to any real one, and can still be subtracted.
_EXP_DEGREES = {1: 3, 2: 4, 4: 5}  # By the bytes of a weight, and far finer than its rounding.


@dataclass(frozen=True, eq=False)
class Head:
    """How one head's block of keys and values is packed: the key panels, then the value panels."""

    size: int
    keys: Layout
    values: Layout

    @property
    def keys_bytes(self) -> int:
        return KEYS // self.keys.panel * self.keys.weight_block_bytes

    @property
    def block_bytes(self) -> int:
        panels = divide_up(self.size, self.values.panel)
        return self.keys_bytes + panels * self.values.weight_block_bytes


@cache
def head_for(isa: InstructionSet, precision: Precision, size: int) -> Head:
    """A head's layouts. Scores keep 16 bits: at 8, large ones can cost 1% of the cosine."""
    scoring = Precision.BITS_16 if precision is Precision.BITS_8 else precision
    values = Layout(isa.value_arithmetic(precision), isa.panel, KEYS, padded=False)
    return Head(size, layout_for(isa, scoring, size), values)


class RelativeKeys(NamedTuple):
    queries: Pointer
    packed: Pointer
    """One row of panels per head, or a stride of zero for a table that they share."""
    rows: Value
    origin: Value


class Bias(NamedTuple):
    gates: Pointer
    table: Pointer
    """One row per head, with its first and last value repeated `KEYS` times beyond its ends."""
    last: Value
    """The last column that a block of keys may begin at."""
    origin: Value


def pack_keys(
    code: Code,
    *,
    out: Pointer,
    keys: Pointer,
    values: Pointer | None,
    blocks: Pointer,
    count: Value,
    heads: Value,
    head: Head,
) -> None:
    """Fill one row of `out` per head. `blocks` is `[count, 2]`: each one's first row and length."""
    panel = head.keys.panel
    for task in code.tasks(count * heads):
        number, column = task // heads, task % heads * head.size
        first, length = (blocks.row(number)[field] for field in range(2))
        size = head.keys_bytes if values is None else head.block_bytes
        block = out.row(task % heads) + number * size
        for row in code.range(first, first + length):
            for rows in filter(None, (keys, values)):
                (rows.row(row) + column).prefetch(head.size)
        for key in code.range(0, length, panel):
            target = block + key // panel * head.keys.weight_block_bytes
            source = keys.row(first + key) + column
            pack_rows_as_columns(code, head.keys, target, source, length - key, head.size)
        if values is None:
            continue
        for start in code.range(0, round_up(head.size, panel), code.lanes):
            target = block + head.keys_bytes + start // panel * head.values.weight_block_bytes
            at = Lanes(
                column + start, code.first_lanes(head.size - start) if head.size % panel else None
            )

            def at_depth(key: Value) -> Value:
                return (key < length).select(at.load(values.row(first + key.min(length - 1))), 0.0)

            store_weight_block(head.values, target, start % panel, at_depth)


class _Task:
    """The queries of one task and head, and their running softmax."""

    def __init__(self, code: Code, head: Head, count: Value) -> None:
        self.code, self.head, self.count = code, head, count
        self.rows = round_up(count, TILE_ROWS)
        """`count` rounded up to whole tiles, by repeating the last query."""
        self.width = round_up(head.size, head.values.panel)
        self.scores = code.scratch(F32, KEYS, QUERIES)
        self.weights = code.scratch(I8, head.values.input_block_bytes, QUERIES)
        self.mixed = code.scratch(F32, self.width, QUERIES)
        self.totals = code.scratch(F32, code.lanes, QUERIES)
        self.peaks = code.scratch(F32, QUERIES)
        for row in code.range(0, QUERIES):
            for column in range(0, self.width, code.lanes):
                (self.mixed.row(row) + column).store(code.filled(0.0))
            self.totals.row(row).store(code.filled(0.0))
            (self.peaks + row).store(code.value(MASKED, F32))

    def pack(self, queries: Pointer, scale: Value) -> Pointer:
        """Queries as input blocks, scaled so that their scores are powers of two."""
        code, layout = self.code, self.head.keys
        packed = code.scratch(I8, layout.input_block_bytes, QUERIES)
        for row in code.range(0, self.count):
            queries.row(row).prefetch(self.head.size)
        parts = block_lanes(code, layout, 0, self.head.size)

        def values_at(row: Value) -> list[Value]:
            return [at.load(queries.row(row.min(self.count - 1))) for at in parts]

        store_input_blocks(code, layout, self.rows, packed.row, values_at, gain=scale * LOG2_E)
        return packed

    def multiply(
        self,
        layout: Layout,
        inputs: Pointer,
        panels: Pointer,
        columns: Index,
        sums: Pointer,
        depth: Value | None = None,
    ) -> None:
        """Set `sums` to the product or, given how deep the block is filled, add to them."""
        code = self.code
        for column in code.range(0, columns, layout.panel):
            panel = panels + column // layout.panel * layout.weight_block_bytes
            for first in code.range(0, self.count, TILE_ROWS):
                rows = [inputs.row(first).row(number) for number in range(TILE_ROWS)]
                target = sums.row(first) + column
                multiply_block(
                    code, layout, rows, panel, target, depth=depth, overwrite=depth is None
                )

    def add_relative(
        self, relative: RelativeKeys, queries: Pointer, table: Pointer, distance: Value, keys: Value
    ) -> None:
        """Add relative scores. `distance` is from the first query to the block's first key."""
        code, layout, lanes = self.code, self.head.keys, self.code.lanes
        last = relative.rows - 1
        lowest = (distance + relative.origin - (self.count - 1)).max(0).min(last)
        highest = (distance + relative.origin + keys - 1).max(0).min(last)
        start = lowest // layout.panel * layout.panel
        # A vector of margin on each side lets a load straddle the ends of the table.
        width = round_up(KEYS + QUERIES, layout.panel) + layout.panel + 2 * lanes
        products = code.scratch(F32, width, QUERIES) + lanes
        panels = table + start // layout.panel * layout.weight_block_bytes
        self.multiply(layout, queries, panels, highest + 1 - start, products)
        low, high = lowest - start, highest - start
        for row in code.range(0, self.count):
            source = products.row(row)
            for key in code.range(0, keys, lanes):
                index = distance + relative.origin + key - row - start
                found = (source + index.max(-lanes).min(high)).load(lanes)
                found = code.first_lanes(low - index).select(source[low], found)
                found = code.first_lanes(high - index).select(found, source[high])
                target = self.scores.row(row) + key
                target.store(target.load(lanes) + found)

    def add_bias(self, bias: Bias, gates: Pointer, table: Pointer, distance: Value) -> None:
        """Add gated biases. `distance` is from the first query to the block's first key."""
        code, lanes = self.code, self.code.lanes
        for row in code.range(0, self.count):
            gate = gates.row(row).load() * LOG2_E
            source = table + (distance + bias.origin - row).max(0).min(bias.last)
            for key in range(0, KEYS, lanes):
                target = self.scores.row(row) + key
                target.store((source + key).load(lanes).fma(gate, target.load(lanes)))

    def mask(self, keys: Value, diagonal: Value | None) -> None:
        """Mask the block past its keys and, if causal, past `diagonal` for the first query."""
        code, lanes = self.code, self.code.lanes

        def visible(row: Index) -> Value:
            return keys if diagonal is None else (diagonal + row + 1).max(0).min(keys)

        with code.when(visible(0) < KEYS):
            for row in code.range(0, self.rows):
                for key in code.range(visible(row) // lanes * lanes, KEYS, lanes):
                    target = self.scores.row(row) + key
                    target.store(
                        code.first_lanes(visible(row) - key).select(target.load(lanes), MASKED)
                    )

    def softmax(self) -> None:
        """Turn the block's scores into weights, and rescale what earlier blocks gave."""
        code, lanes, layout = self.code, self.code.lanes, self.head.values
        size = layout.arithmetic.input_bytes

        def scores(row: Value) -> list[Value]:
            return [(self.scores.row(row) + key).load(lanes) for key in range(0, KEYS, lanes)]

        # Weights are relative to their own block's peak, so they use all of an integer's range.
        block_peaks, gains, decays = (code.scratch(F32, QUERIES) for _ in range(3))
        for first in code.range(0, self.rows, lanes):
            highest = [reduce(Value.max, scores(first + lane)) for lane in range(lanes)]
            old, new = (self.peaks + first).load(lanes), fold_each(highest, Value.max)
            peak = new.max(old)
            (block_peaks + first).store(new)
            (self.peaks + first).store(peak)
            (gains + first).store(exp2(new - peak))
            (decays + first).store(exp2(old - peak))
        for row in code.range(0, self.rows):
            peak, gain, decay = block_peaks[row], gains[row], decays[row]
            weights = in_step(lambda score: exp2(score - peak, _EXP_DEGREES[size]), scores(row))
            block, limit = self.weights.row(row), layout.arithmetic.input_limit if size < 4 else 1
            store_input_values(
                layout, block, [rounded(x, limit) if size < 4 else x for x in weights]
            )
            (block + layout.input_values_bytes).store(gain * (1 / limit))
            total = self.totals.row(row)
            total.store(reduce(Value.__add__, weights).fma(gain, total.load(lanes) * decay))
            for column in range(0, self.width, lanes):
                mixed = self.mixed.row(row) + column
                mixed.store(mixed.load(lanes) * decay)

    def write(self, out: Pointer) -> None:
        for row in self.code.range(0, self.count):
            inverse = 1.0 / self.totals.row(row).load(self.code.lanes).reduce_sum()
            for at in self.code.vectors(0, self.head.size):
                at.store(out.row(row), at.load(self.mixed.row(row)) * inverse)


def attend(
    code: Code,
    *,
    out: Pointer,
    queries: Pointer,
    packed: Pointer,
    relative: RelativeKeys | Bias | None,
    ranges: Pointer,
    count: Value,
    heads: Value,
    group_size: Value,
    scale: Value,
    causal: bool,
    head: Head,
) -> None:
    """Attention over packed keys and values, whose heads each serve `group_size` query heads.

    `ranges` is `[count, 5]`: the first query row, their number, its position in its segment, and
    the segment's first block of keys and number of keys.
    """
    for number in code.tasks(heads * count):
        index = number // count
        first, rows, position, block, keys = (ranges.row(number % count)[n] for n in range(5))
        task, column = _Task(code, head, rows), index * head.size
        ours = task.pack(queries.row(first) + column, scale)
        for row in code.range(first, first + rows):
            (out.row(row) + column).prefetch(head.size)
        if isinstance(relative, RelativeKeys):
            for_distances = task.pack(relative.queries.row(first) + column, scale)
        for key in code.range(0, position + rows if causal else keys, KEYS):
            length = (keys - key).min(KEYS)
            panels = packed.row(index // group_size) + (block + key // KEYS) * head.block_bytes
            task.multiply(head.keys, ours, panels, length, task.scores)
            if isinstance(relative, RelativeKeys):
                table = relative.packed.row(index)
                task.add_relative(relative, for_distances, table, key - position, length)
            elif isinstance(relative, Bias):
                gates = relative.gates.row(first) + index
                task.add_bias(relative, gates, relative.table.row(index), key - position)
            task.mask(length, position - key if causal else None)
            task.softmax()
            task.multiply(
                head.values, task.weights, panels + head.keys_bytes, head.size, task.mixed, length
            )
        task.write(out.row(first) + column)
