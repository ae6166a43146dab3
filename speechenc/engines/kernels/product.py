"""Kernel: linear layers and convolutions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from speechenc.engines.kernels.code import CACHE_LINE, Code, Lanes, Pointer
from speechenc.engines.kernels.epilogue import Epilogue, RowRange
from speechenc.engines.kernels.layout import Layout, divide_up, round_up
from speechenc.engines.kernels.tile import TILE_ROWS, heights, multiply_block
from speechenc.engines.kernels.values import F32, Value

MOST_ROWS = 96
"""The most rows of a task. They stay in the second-level cache while the weights stream past."""

_CHUNK_BYTES = 20_000  # A chunk stays in the first-level cache for all rows of a task.


@dataclass(frozen=True, eq=False)
class Tiling:
    height: int
    """The rows of a tile."""
    unit: int
    """The fewest columns that are whole panels, and whole blocks of the result."""
    widest: int
    """The most columns of a task: whole units."""


class _Chunk(NamedTuple):
    """Some blocks of one panel."""

    tap: Value
    first: Value
    """The block of an input row that it begins at."""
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
    """The input that an output row reads at a tap."""
    sums: Pointer
    rows: RowRange
    start: Value
    count: Value

    @property
    def tiles(self) -> Value:
        return divide_up(self.rows.stop - self.rows.first, self.tiling.height)

    def is_last_panel(self, column: Value) -> Value:
        return column + self.layout.panel > self.count - 1

    def clear(self) -> None:
        code, zeros = self.code, self.code.filled(0.0).shuffle([0] * self.layout.panel)
        for column in code.range(0, self.count, self.layout.panel):
            for tile in code.range(0, self.tiles):
                for row in range(self.tiling.height):
                    (self.sums.row(tile * self.tiling.height + row) + column).store(zeros)

    def multiply(self, chunk: _Chunk, column: Value, is_last: Value) -> None:
        """Add a chunk's products to `sums`. The last chunk writes each tile while it is cached."""
        code, rows, height = self.code, self.rows, self.tiling.height
        for tile in code.range(0, self.tiles):
            first = rows.first + tile * height
            # A tile that reaches past the last row repeats it.
            numbers = [(first + number).min(rows.stop - 1) for number in range(height)]
            with code.when(is_last):
                for number in numbers:
                    self.epilogue.prefetch(self.out, number, self.start + column, self.layout.panel)
            self._multiply_tile(chunk, tile, numbers, self.sums.row(tile * height) + column)
            with code.when(is_last):
                self._write(numbers, column)

    def _multiply_tile(
        self, chunk: _Chunk, tile: Value, numbers: list[Value], sums: Pointer
    ) -> None:
        """Add one tile's products to `sums`, and prefetch its share of the following chunk."""
        code, layout, size = self.code, self.layout, self.layout.weight_block_bytes
        sources = [self.input_row(number, chunk.tap) for number in numbers]
        share = divide_up(code.value(size), self.tiles)
        least = round_up(divide_up(size, MOST_ROWS // TILE_ROWS), CACHE_LINE)
        for height in heights(code, numbers[-1] + 1 - numbers[0], len(numbers)):
            for block in code.range(0, chunk.length):
                ahead = chunk.following + (tile * chunk.length + block) * share
                ahead.prefetch(least)
                with code.when(share > least):
                    (ahead + least).prefetch(share - least)
                start = (chunk.first + block) * layout.input_block_bytes
                parts = [row + start for row in sources[:height]]
                multiply_block(code, layout, parts, chunk.weights + block * size, sums)

    def _write(self, numbers: list[Value], column: Value) -> None:
        """Store those rows of the unit that the panel at `column` belongs to, if it ends there."""

        def total(row: Value, at: Lanes) -> Value:
            return at.load(self.sums.row(row - self.rows.first) + (0 - self.start))

        first = column // self.tiling.unit * self.tiling.unit
        stop = (first + self.tiling.unit).min(self.count)
        with self.code.when(column + self.layout.panel > stop - 1):
            columns = (self.start + first, self.start + stop)
            count = numbers[-1] + 1 - numbers[0]
            self.epilogue.write_tile(self.out, self.rows, numbers[0], count, total, columns)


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
    span: Value,
) -> None:
    """Multiply `inputs` by `weights`, which has a row for each panel, group after group.

    A group reads `blocks` blocks from each of the `taps` input rows that `table` names. Tasks are
    numbered as a `[row ranges, groups, spans]` grid. A `span` is whole units of columns.
    """
    block_bytes, group_width = layout.weight_block_bytes, epilogue.width // groups
    chunks_per_tap = divide_up(blocks, max(1, _CHUNK_BYTES // block_bytes))
    chunk_blocks = divide_up(blocks, chunks_per_tap)
    spans, sums = divide_up(group_width, span), code.scratch(F32, tiling.widest, MOST_ROWS)

    def group_and_place(number: Value) -> tuple[Value, Value]:
        return number // spans % groups, number % spans

    def first_panel(group: Value, place: Value) -> Pointer:
        panels_per_group = divide_up(group_width, layout.panel)
        return weights.row(group * panels_per_group + place * (span // layout.panel))

    def input_row(row: Value, tap: Value) -> Pointer:
        return inputs.row(row) if table is None else inputs.row_or(table.row(row)[tap], zeros)

    for number in code.tasks(epilogue.range_count * groups * spans):
        rows = epilogue.row_range(number // (groups * spans))
        group, place = group_and_place(number)
        offset = place * span
        start, count = group * group_width + offset, (group_width - offset).min(span)
        task = _Task(code, out, epilogue, layout, tiling, input_row, sums, rows, start, count)
        task.clear()
        panels = first_panel(group, place)
        # When threads keep in step, this is the task that ours takes next.
        next_task = first_panel(*group_and_place(number + code.threads))
        for tap in code.range(0, taps):
            for block in code.range(0, blocks, chunk_blocks):
                length = (blocks - block).min(chunk_blocks)
                depth = tap * blocks + block  # In blocks, from the start of a panel.
                is_last = (depth + length).equals(taps * blocks)
                next_chunk = (panels + (depth + length) * block_bytes).unless(is_last, next_task)
                for column in code.range(0, count, layout.panel):
                    panel = panels.row(column // layout.panel) + depth * block_bytes
                    following = panel.row(1).unless(task.is_last_panel(column), next_chunk)
                    chunk = _Chunk(tap, group * blocks + block, length, panel, following)
                    task.multiply(chunk, column, is_last)
