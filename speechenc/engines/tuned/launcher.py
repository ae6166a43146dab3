"""Launching kernels as graph nodes, and cutting their work into tasks.

A kernel is not launched until its reader is known. Until then, elementwise steps join its
epilogue, and a product that reads it gets its rows already quantised.
"""

import math
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines.graph import Graph
from speechenc.engines.kernels import product, rowwise
from speechenc.engines.kernels.code import CACHE_LINE
from speechenc.engines.kernels.compiler import Call, Kernel, Rows
from speechenc.engines.kernels.epilogue import Epilogue, PostOp, Target
from speechenc.engines.kernels.instruction_sets import InstructionSet
from speechenc.engines.kernels.layout import Layout, divide_up, round_up
from speechenc.engines.kernels.tile import TILE_ROWS
from speechenc.engines.native import Node
from speechenc.engines.tensor import Activation, Segments, Tensor

FLOAT = 4

_ALIASING_STRIDE = 1024  # Rows that are multiples of this apart compete for the same cache sets.
_SPAN = 128  # Columns of one task of a product.
_TASKS_PER_THREAD = 12  # Enough that the threads finish together.
_FEWEST_ROWS = 6 * TILE_ROWS  # Of a product's task, since each reads its weights anew.
# Decoding has so few rows that the rest of a full tile would cost more than they do.
_HEIGHTS = {1: 1, 2: 2, 3: 4, 4: 4, 7: 4, 8: 4}


@dataclass(slots=True)
class Pending:
    """A kernel that is yet to be launched, and the epilogue that it has gathered."""

    kernel: Kernel
    arguments: dict[str, Any]
    post_ops: tuple[tuple[PostOp | Activation, object], ...] = ()
    segments: Segments | None = None
    """The result's segments, if a post-op differs from one to the next."""

    def then(self, post_op: PostOp | Activation, operand: object = None) -> "Pending":
        post_ops = (*self.post_ops, (post_op, operand))
        return Pending(self.kernel, self.arguments, post_ops, self.segments)


class Launcher:
    def __init__(self, graph: Graph, isa: InstructionSet, threads: int) -> None:
        self.graph, self.isa, self._threads = graph, isa, threads
        self.made: dict[Tensor, Rows | Pending] = {}

    def pending(self, tensor: Tensor) -> Pending:
        made = self.made[tensor]
        return made if isinstance(made, Pending) else Pending(rowwise.copy, {"x": made})

    def floats(self, tensor: Tensor) -> Rows:
        made = self.made[tensor]
        if isinstance(made, Pending):
            made = self.made[tensor] = self.finish(made, tensor.segments, tensor.width)
        return made

    def whole(self, tensor: Tensor) -> Node:
        """A node that holds just this tensor."""
        rows = self.made[tensor]
        if isinstance(rows, Pending) or rows.stride != tensor.width * FLOAT:
            rows = self.finish(self.pending(tensor), tensor.segments, tensor.width, is_dense=True)
            self.made[tensor] = rows
        return rows.node

    def launch(
        self, kernel: Kernel, rows: int, stride: int, element: str = "f", /, **arguments: object
    ) -> Rows:
        call = Call(self.isa, kernel, {"out": Rows(None, stride, element), **arguments})
        return Rows(self.graph.custom(call, rows, stride), stride, element)

    def plain(self, tensor: Tensor, kernel: Kernel, **arguments: object) -> Rows:
        """Launch a kernel that takes no post-ops, and writes `tensor` as floats."""
        return self.finish(Pending(kernel, arguments), tensor.segments, tensor.width)

    def finish(
        self,
        pending: Pending,
        segments: Segments,
        width: int,
        target: Target | Layout = Target.FLOATS,
        is_dense: bool = False,
    ) -> Rows:
        """Launch a pending kernel, which stores its result as `target`."""
        rows, block, stride, element = sum(segments), 1, width * FLOAT, "f"
        if isinstance(target, Layout):
            block, element = target.block, "B"
            stride = target.blocks(width) * target.input_block_bytes
        elif stride % _ALIASING_STRIDE == 0 and not is_dense:
            stride += CACHE_LINE
        tiles, task_rows = _tasks(self.isa, self._threads, pending.kernel, rows, width, block)
        if target is Target.MOMENTS:
            # Sums depend on where they are cut, so the cuts must not depend on the batch.
            ranges = row_ranges(segments, product.MOST_ROWS)
            rows = 2 * len(ranges)
        else:
            ranges = row_ranges(pending.segments or (rows,), task_rows)
        epilogue = Epilogue._make((ranges, len(ranges), width, pending.post_ops, target))
        return self.launch(
            pending.kernel, rows, stride, element, epilogue=epilogue, **pending.arguments, **tiles
        )


_tiling = cache(product.Tiling)  # Equal ones are then one object, which is quick to hash.


@lru_cache(maxsize=64)
def _tasks(
    isa: InstructionSet, threads: int, kernel: Kernel, rows: int, width: int, block: int
) -> tuple[dict[str, object], int]:
    """The arguments that tell a kernel the columns of a task, and the rows of a task."""
    unit = math.lcm(isa.panel, block)
    span, fewest = max(1, _SPAN // unit) * unit, TILE_ROWS
    arguments: dict[str, object] = {}
    if kernel is product.multiply:
        height, fewest = _HEIGHTS.get(rows, TILE_ROWS), _FEWEST_ROWS
        span = span if height == TILE_ROWS else unit
        arguments["tiling"] = _tiling(height, unit, span)
    elif kernel is rowwise.weighted_sum:
        arguments["span"] = range(span)
    else:
        span = width
    wanted = divide_up(threads * _TASKS_PER_THREAD, divide_up(width, span))
    count = max(divide_up(rows, product.MOST_ROWS), min(wanted, rows // fewest))
    return arguments, round_up(divide_up(rows, count), TILE_ROWS)


@lru_cache(maxsize=32)
def row_ranges(segments: Segments, most: int) -> Indices:
    """Cut each segment into ranges: first row, stop, segment."""
    ranges, start = [], 0
    for segment, length in enumerate(segments):
        stop = start + length
        ranges += [(first, min(first + most, stop), segment) for first in range(start, stop, most)]
        start = stop
    return np.array(ranges, np.int32)
