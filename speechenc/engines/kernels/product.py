"""Kernel: linear layers and convolutions."""

from speechenc.engines.kernels.epilogue import Epilogue
from speechenc.engines.kernels.layout import Layout, round_up
from speechenc.engines.kernels.tile import multiply_block
from speechenc.engines.kernels.vectors import F32, Code, Pointer, Value

MOST_ROWS = 96
"""Of one task. Its inputs stay in the second-level cache while the weights stream past."""

_CHUNK_BYTES = 20_000  # Of a panel, which stay in the first-level cache for all rows of a task.
_CACHE_LINE = 64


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
    span: range,
) -> None:
    """Each task takes one range of rows and one `span` of the columns of a group.

    A group reads `blocks` blocks from each of the `taps` input rows that `table` names.
    """
    height, size = code.processor.tile_rows, layout.weight_block_bytes
    chunk = max(1, _CHUNK_BYTES // size)
    sums = code.scratch(F32, len(span), round_up(MOST_ROWS, height))
    outputs = epilogue.width // groups
    spans = (outputs + len(span) - 1) // len(span)
    group_panels = (outputs + layout.panel - 1) // layout.panel

    def input_row(row: Value, tap: Value) -> Pointer:
        return inputs.row(row) if table is None else inputs.row_or(table.row(row)[tap], zeros)

    for task in code.tasks(epilogue.range_count * groups * spans):
        rows = epilogue.row_range(task // (groups * spans))
        group, start = task // spans % groups, task % spans * len(span)
        count = (outputs - start).at_most(len(span))
        tiles = (rows.stop - rows.first + height - 1) // height
        panels = weights.row(group * group_panels + start // layout.panel)
        for index in code.range(0, tiles * height * len(span), code.lanes):
            (sums + index).store(code.filled(0.0))

        for tap in code.range(0, taps):
            for first in code.range(0, blocks, chunk):
                length = (blocks - first).at_most(chunk)
                offset = (group * blocks + first) * layout.input_block_bytes
                for column in code.range(0, count, layout.panel):
                    panel = panels.row(column // layout.panel) + (tap * blocks + first) * size
                    for tile in code.range(0, tiles):
                        # A tile that reaches past the last row repeats it.
                        numbers = [rows.first + tile * height + n for n in range(height)]
                        sources = [
                            input_row(n.at_most(rows.stop - 1), tap) + offset for n in numbers
                        ]
                        for block in code.range(0, length):
                            multiply_block(
                                code,
                                layout,
                                [source + block * layout.input_block_bytes for source in sources],
                                panel + block * size,
                                sums.row(tile * height) + column,
                            )

        start = group * outputs + start
        for row in code.range(rows.first, rows.stop):
            totals = sums.row(row - rows.first) + (0 - start)
            epilogue.write(out, rows, row, lambda at: at.load(totals), (start, start + count))
