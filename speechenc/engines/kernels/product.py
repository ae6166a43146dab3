"""Kernel: linear layers and convolutions."""

from dataclasses import dataclass
from typing import NamedTuple

from speechenc.engines.kernels.code import CACHE_LINE, Code, Lanes, Pointer
from speechenc.engines.kernels.epilogue import Epilogue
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
    height, span, size = tiling.height, tiling.span, layout.weight_block_bytes
    chunk_blocks = divide_up(blocks, divide_up(blocks, max(1, _CHUNK_BYTES // size)))
    outputs = epilogue.width // groups
    spans, sums = divide_up(outputs, span), code.scratch(F32, span, MOST_ROWS)

    def first_panel(task: Value) -> Pointer:
        before = task // spans % groups * divide_up(outputs, layout.panel)
        return weights.row(before + task % spans * (span // layout.panel))

    def input_row(row: Value, tap: Value) -> Pointer:
        return inputs.row(row) if table is None else inputs.row_or(table.row(row)[tap], zeros)

    def multiply_tile(numbers: list[Value], tile: Value, chunk: _Chunk, totals: Pointer) -> None:
        """Each of a task's tiles also fetches its share of the following chunk."""
        sources = [input_row(number, chunk.tap) for number in numbers]
        least = round_up(divide_up(size, MOST_ROWS // TILE_ROWS), CACHE_LINE)
        for block in code.range(0, chunk.length):
            ahead = chunk.following + (tile * chunk.length + block) * share
            ahead.prefetch(least)
            with code.when(share > least):
                (ahead + least).prefetch(share - least)
            parts = [row + (chunk.first + block) * layout.input_block_bytes for row in sources]
            multiply_block(code, layout, parts, chunk.weights + block * size, totals)

    def multiply_chunk(chunk: _Chunk, column: Value, is_last: Value) -> None:
        """For all rows. Results leave tile by tile, while they are still in the nearest cache."""
        done = (column + layout.panel).at_most(count)
        ends_unit = done.equals(count).choose(code.value(0), done % tiling.unit).equals(0)
        for tile in code.range(0, tiles):
            # A tile that reaches past the last row repeats it.
            numbers = [
                (rows.first + tile * height + n).at_most(rows.stop - 1) for n in range(height)
            ]
            with code.when(is_last):
                for number in numbers:
                    epilogue.prefetch(out, number, start + column, layout.panel)
            multiply_tile(numbers, tile, chunk, sums.row(tile * height) + column)
            with code.when(is_last), code.when(ends_unit):
                columns = (start + column // tiling.unit * tiling.unit, start + done)
                epilogue.write_tile(out, rows, numbers, total, columns)

    def total(row: Value, at: Lanes) -> Value:
        return at.load(sums.row(row - rows.first) + (0 - start))

    for task in code.tasks(epilogue.range_count * groups * spans):
        rows, group = epilogue.row_range(task // (groups * spans)), task // spans % groups
        start, count = (
            group * outputs + task % spans * span,
            (outputs - task % spans * span).at_most(span),
        )
        tiles = divide_up(rows.stop - rows.first, height)
        share = divide_up(code.value(size), tiles)
        for index in code.range(0, tiles * height * span, code.lanes):
            (sums + index).store(code.filled(0.0))

        # When threads keep in step, this is the task that ours takes next.
        panels, afterwards = first_panel(task), first_panel(task + code.threads)
        for tap in code.range(0, taps):
            for first in code.range(0, blocks, chunk_blocks):
                length, chunks = (
                    (blocks - first).at_most(chunk_blocks),
                    panels + (tap * blocks + first) * size,
                )
                is_last = (tap * blocks + first + length).equals(taps * blocks)
                next_chunk = (chunks + length * size).unless(is_last, afterwards)
                for column in code.range(0, count, layout.panel):
                    panel = chunks.row(column // layout.panel)
                    following = panel.row(1).unless(column + layout.panel > count - 1, next_chunk)
                    chunk = _Chunk(tap, group * blocks + first, length, panel, following)
                    multiply_chunk(chunk, column, is_last)
