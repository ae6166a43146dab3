"""Kernel: linear layers and convolutions."""

from dataclasses import dataclass

from speechenc.engines.kernels.epilogue import Epilogue, RowRange
from speechenc.engines.kernels.layout import Layout, divide_up, round_up
from speechenc.engines.kernels.tile import TILE_ROWS, multiply_block
from speechenc.engines.kernels.vectors import F32, Code, Pointer, Value

MOST_ROWS = 96
"""Of one task. Its inputs stay in the second-level cache while the weights stream past."""

_CHUNK_BYTES = 20_000  # Of a panel, which stay in the first-level cache for all rows of a task.
_SWEEP_AHEAD = 4096
_CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Tiling:
    height: int
    """The rows of a tile."""
    span: int
    """The columns of a task."""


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
    # With few rows no weight is used often, and a panel is best read in one sweep.
    is_sweep = height < TILE_ROWS
    chunk = blocks if is_sweep else max(1, _CHUNK_BYTES // size)
    sums = code.scratch(F32, span, MOST_ROWS)
    outputs = epilogue.width // groups
    spans = (outputs + span - 1) // span
    group_panels = (outputs + layout.panel - 1) // layout.panel
    fetched = round_up(divide_up(size, 1 if is_sweep else MOST_ROWS // height), _CACHE_LINE)

    def input_row(row: Value, tap: Value) -> Pointer:
        return inputs.row(row) if table is None else inputs.row_or(table.row(row)[tap], zeros)

    def multiply_chunk(
        rows: RowRange,
        tap: Value,
        offset: Value,
        length: Value,
        panel: Pointer,
        following: Pointer,
        totals: Pointer,
    ) -> None:
        """`length` blocks of one panel, for all rows. The next chunk is fetched meanwhile."""
        for row in code.range(0, rows.stop - rows.first, height):
            # A tile that reaches past the last row repeats it.
            numbers = [(rows.first + row + n).at_most(rows.stop - 1) for n in range(height)]
            sources = [input_row(number, tap) + offset for number in numbers]
            for block in code.range(0, length):
                for line in range(0, fetched, _CACHE_LINE):
                    (following + ((row // height * length + block) * fetched + line)).prefetch()
                parts = [source + block * layout.input_block_bytes for source in sources]
                multiply_block(code, layout, parts, panel + block * size, totals.row(row))

    for task in code.tasks(epilogue.range_count * groups * spans):
        rows = epilogue.row_range(task // (groups * spans))
        group, start = task // spans % groups, task % spans * span
        count = (outputs - start).at_most(span)
        panels = weights.row(group * group_panels + start // layout.panel)
        tiles = (rows.stop - rows.first + height - 1) // height
        for index in code.range(0, tiles * height * span, code.lanes):
            (sums + index).store(code.filled(0.0))

        for tap in code.range(0, taps):
            for first in code.range(0, blocks, chunk):
                length = (blocks - first).at_most(chunk)
                offset = (group * blocks + first) * layout.input_block_bytes
                chunks = panels + (tap * blocks + first) * size
                for column in code.range(0, count, layout.panel):
                    panel = chunks.row(column // layout.panel)
                    following = panel.row(1).unless(
                        column + layout.panel > count - 1, chunks + length * size
                    )
                    following = panel + _SWEEP_AHEAD if is_sweep else following
                    multiply_chunk(rows, tap, offset, length, panel, following, sums + column)

        start = group * outputs + start
        for row in code.range(rows.first, rows.stop):
            totals = sums.row(row - rows.first) + (0 - start)
            epilogue.write(out, rows, row, lambda at: at.load(totals), (start, start + count))
