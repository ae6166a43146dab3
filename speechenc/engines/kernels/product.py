"""Kernel: linear layers and convolutions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from speechenc.engines.kernels.code import CACHE_LINE, Code, Lanes, Pointer
from speechenc.engines.kernels.epilogue import Epilogue, RowRange
from speechenc.engines.kernels.layout import Layout, divide_up, round_up
from speechenc.engines.kernels.tile import TILE_ROWS, multiply_block
from speechenc.engines.kernels.values import F32, Value

MOST_ROWS = 96
"""Of one task. Its inputs stay in the second-level cache while the weights stream past."""

_CHUNK_BYTES = 20_000  # Of a panel, which stay in the first-level cache for all rows of a task.


@dataclass(frozen=True, eq=False)
class Tiling:
    height: int
    """The rows of a tile."""
    unit: int
    """The fewest columns that are whole panels, and whole blocks of the result."""
    span: int
    """The columns of a task: whole units."""


class _Chunk(NamedTuple):
    """Some blocks of one panel."""

    tap: Value
    first: Value
    """Among the blocks of an input row."""
    length: Value
    weights: Pointer
    following: Pointer
    """The weights that will be wanted next."""


@dataclass(frozen=True)
class _Task:
    """Some rows, times `count` columns from `start` on."""

    code: Code
    out: Pointer
    epilogue: Epilogue
    layout: Layout
    tiling: Tiling
    input_row: Callable[[Value, Value], Pointer]
    """Given a row and a tap."""
    sums: Pointer
    rows: RowRange
    start: Value
    count: Value

    @property
    def tiles(self) -> Value:
        return divide_up(self.rows.stop - self.rows.first, self.tiling.height)

    def clear(self) -> None:
        code, tiling = self.code, self.tiling
        for index in code.range(0, self.tiles * tiling.height * tiling.span, code.lanes):
            (self.sums + index).store(code.filled(0.0))

    def multiply(self, chunk: _Chunk, column: Value, is_last: Value) -> None:
        """Results leave tile by tile, while they are still in the nearest cache."""
        code, rows, height = self.code, self.rows, self.tiling.height
        for tile in code.range(0, self.tiles):
            first = rows.first + tile * height
            # A tile that reaches past the last row repeats it.
            numbers = [(first + number).at_most(rows.stop - 1) for number in range(height)]
            with code.when(is_last):
                for number in numbers:
                    self.epilogue.prefetch(self.out, number, self.start + column, self.layout.panel)
            self._multiply_tile(chunk, tile, numbers, self.sums.row(tile * height) + column)
            with code.when(is_last):
                self._write(numbers, column)

    def _multiply_tile(
        self, chunk: _Chunk, tile: Value, numbers: list[Value], sums: Pointer
    ) -> None:
        """Each tile also fetches its share of the following chunk."""
        code, layout, size = self.code, self.layout, self.layout.weight_block_bytes
        sources = [self.input_row(number, chunk.tap) for number in numbers]
        share = divide_up(code.value(size), self.tiles)
        least = round_up(divide_up(size, MOST_ROWS // TILE_ROWS), CACHE_LINE)
        for block in code.range(0, chunk.length):
            ahead = chunk.following + (tile * chunk.length + block) * share
            ahead.prefetch(least)
            with code.when(share > least):
                (ahead + least).prefetch(share - least)
            parts = [row + (chunk.first + block) * layout.input_block_bytes for row in sources]
            multiply_block(code, layout, parts, chunk.weights + block * size, sums)

    def _write(self, numbers: list[Value], column: Value) -> None:
        """The unit that the panel at `column` belongs to, if this panel ends it."""

        def total(row: Value, at: Lanes) -> Value:
            return at.load(self.sums.row(row - self.rows.first) + (0 - self.start))

        first = column // self.tiling.unit * self.tiling.unit
        stop = (first + self.tiling.unit).at_most(self.count)
        with self.code.when(column + self.layout.panel > stop - 1):
            columns = (self.start + first, self.start + stop)
            self.epilogue.write_tile(self.out, self.rows, numbers, total, columns)


def multiply(
    code: Code,
    *,
    out: Pointer,
    epilogue: Epilogue,
    inputs: Pointer,
    table: Pointer | None,
    zeros: Pointer,
    weights: Pointer,
    groups: Value,
    taps: Value,
    blocks: Value,
    layout: Layout,
    tiling: Tiling,
) -> None:
    """Each task takes one range of rows and one span of the columns of a group.

    A group reads `blocks` blocks from each of the `taps` input rows that `table` names.
    """
    span, size, outputs = tiling.span, layout.weight_block_bytes, epilogue.width // groups
    chunk_blocks = divide_up(blocks, divide_up(blocks, max(1, _CHUNK_BYTES // size)))
    spans, sums = divide_up(outputs, span), code.scratch(F32, span, MOST_ROWS)

    def first_panel(number: Value) -> Pointer:
        before = number // spans % groups * divide_up(outputs, layout.panel)
        return weights.row(before + number % spans * (span // layout.panel))

    def input_row(row: Value, tap: Value) -> Pointer:
        return inputs.row(row) if table is None else inputs.row_or(table.row(row)[tap], zeros)

    for number in code.tasks(epilogue.range_count * groups * spans):
        rows, group = epilogue.row_range(number // (groups * spans)), number // spans % groups
        offset = number % spans * span
        start, count = group * outputs + offset, (outputs - offset).at_most(span)
        task = _Task(code, out, epilogue, layout, tiling, input_row, sums, rows, start, count)
        task.clear()
        # When threads keep in step, `afterwards` belongs to the task that ours takes next.
        panels, afterwards = first_panel(number), first_panel(number + code.threads)
        for tap in code.range(0, taps):
            for first in code.range(0, blocks, chunk_blocks):
                length, depth = (blocks - first).at_most(chunk_blocks), tap * blocks + first
                is_last = (depth + length).equals(taps * blocks)
                next_chunk = (panels + (depth + length) * size).unless(is_last, afterwards)
                for column in code.range(0, count, layout.panel):
                    panel = panels.row(column // layout.panel) + depth * size
                    following = panel.row(1).unless(column + layout.panel > count - 1, next_chunk)
                    chunk = _Chunk(tap, group * blocks + first, length, panel, following)
                    task.multiply(chunk, column, is_last)
