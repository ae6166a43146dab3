"""Kernel: an LSTM's recurrence. Each step needs the last, so a segment is one thread's task."""

from speechenc.engines.kernels.code import Code, Pointer
from speechenc.engines.kernels.functions import activate
from speechenc.engines.kernels.layout import Layout, round_up
from speechenc.engines.kernels.packing import block_lanes, store_input_blocks
from speechenc.engines.kernels.tile import multiply_block
from speechenc.engines.kernels.values import F32, I8, Value
from speechenc.engines.tensor import Activation

_GATES = (Activation.SIGMOID, Activation.SIGMOID, Activation.TANH, Activation.SIGMOID)


def _share(code: Code, layout: Layout, output: Pointer, weights: Pointer, size: int) -> Pointer:
    """An output's share of the next gates, to the same bits as `product.multiply` would give."""
    blocks, width = layout.blocks(size), round_up(len(_GATES) * size, layout.panel)
    inputs, sums = code.scratch(I8, layout.input_block_bytes, blocks), code.scratch(F32, width)

    def values_at(block: Value) -> list[Value]:
        return [at.load(output) for at in block_lanes(code, layout, block * layout.block, size)]

    store_input_blocks(code, layout, blocks, inputs.row, values_at)
    for column in code.range(0, width, code.lanes):
        (sums + column).store(code.filled(0.0))
    for panel in code.range(0, width // layout.panel):
        for block in code.range(0, blocks):
            part = weights.row(panel) + block * layout.weight_block_bytes
            multiply_block(code, layout, [inputs.row(block)], part, sums + panel * layout.panel)
    return sums


def _step(
    code: Code, out: Pointer, gates: Pointer, share: Pointer, cell: Pointer, size: int
) -> None:
    for at in code.vectors(0, size):
        admit, keep, candidate, emit = (
            activate(at.load(gates + n * size) + at.load(share + n * size), function)
            for n, function in enumerate(_GATES)
        )
        new_cell = keep.fma(at.load(cell), admit * candidate)
        at.store(out, emit * activate(new_cell, Activation.TANH))
        at.store(out + size, new_cell)


def recur(
    code: Code,
    *,
    out: Pointer,
    gates: Pointer,
    first_shares: Pointer,
    first_cells: Pointer,
    weights: Pointer,
    bounds: Pointer,
    segments: Value,
    units: range,
    layout: Layout,
) -> None:
    """Write each row's output and cell. Segment `n` is the rows `bounds[n]` to `bounds[n + 1]`."""
    size = len(units)
    for segment in code.tasks(segments):
        first, share, cell = bounds[segment], first_shares.row(segment), first_cells.row(segment)
        _step(code, out.row(first), gates.row(first), share, cell, size)
        for row in code.range(first + 1, bounds[segment + 1]):
            before = out.row(row - 1)
            gates.row(row).prefetch(code.value(len(_GATES) * size))
            share = _share(code, layout, before, weights, size)
            _step(code, out.row(row), gates.row(row), share, before + size, size)
