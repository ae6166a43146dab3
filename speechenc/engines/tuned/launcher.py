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
from speechenc.engines.kernels import product, rowwise
from speechenc.engines.kernels.code import CACHE_LINE
from speechenc.engines.kernels.compiler import Kernel, Rows
from speechenc.engines.kernels.epilogue import Epilogue, PostOp, Target
from speechenc.engines.kernels.instruction_sets import InstructionSet
from speechenc.engines.kernels.layout import Layout, divide_up, round_up
from speechenc.engines.kernels.tile import TILE_ROWS
from speechenc.engines.native import Node
from speechenc.engines.tensor import Activation, Segments, Tensor
from speechenc.engines.tuned.plan import FLOAT, Plan
from speechenc.engines.tuned.tracing import derive, length, traced

_ALIASING_STRIDE = 1024  # Rows that are multiples of this apart compete for the same cache sets.
_SPAN = 128  # The most columns of one task of a product.
_TASKS_PER_THREAD = 12  # Enough that the threads finish together.
_FEWEST_ROWS = 6 * TILE_ROWS  # Of a product's task, since each reads its weights anew.
_COLUMN_ARGUMENTS: dict[Kernel, tuple[str, ...]] = {
    product.multiply: ("tiling", "span"),
    rowwise.weighted_sum: ("span",),
}


@dataclass(slots=True)
class Pending:
    """A kernel that is yet to be launched, and the epilogue that it has gathered."""

    kernel: Kernel
    arguments: dict[str, Any]
    post_ops: tuple[tuple[PostOp | Activation, object], ...] = ()
    segments: Segments | None = None
    """The result's segments, if a post-op differs from one to the next."""

    def then(self, post_op: PostOp | Activation, operand: object = None) -> Pending:
        post_ops = (*self.post_ops, (post_op, operand))
        return Pending(self.kernel, self.arguments, post_ops, self.segments)


class Launcher:
    def __init__(self, plan: Plan, isa: InstructionSet, threads: int) -> None:
        self.plan, self.isa, self._threads = plan, isa, threads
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
        arguments = {"out": Rows(None, stride, element), **arguments}
        return Rows(self.plan.launch(kernel, rows, stride, arguments), stride, element)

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
        rows, block, stride, element = derive(sum, segments), 1, width * FLOAT, "f"
        if isinstance(target, Layout):
            block, element = target.block, "B"
            stride = target.blocks(width) * target.input_block_bytes
        elif stride % _ALIASING_STRIDE == 0 and not is_dense:
            stride += CACHE_LINE
        tasks = _tasks(self.isa, self._threads, pending.kernel, rows, width, block)
        names = _COLUMN_ARGUMENTS.get(pending.kernel, ())
        tiles = {name: tasks[number] for number, name in enumerate(names, 1)}
        if target is Target.MOMENTS:
            # Sums depend on where they are cut, so the cuts must not depend on the batch.
            ranges = row_ranges(segments, product.MOST_ROWS)
            rows = 2 * length(ranges)
        else:
            ranges = row_ranges((rows,) if pending.segments is None else pending.segments, tasks[0])
        epilogue = Epilogue._make((ranges, length(ranges), width, pending.post_ops, target))
        return self.launch(
            pending.kernel, rows, stride, element, epilogue=epilogue, **pending.arguments, **tiles
        )


_tiling = cache(product.Tiling)  # Equal ones are then one object, which is quick to hash.


@traced
@lru_cache(maxsize=256)
def _tasks(
    isa: InstructionSet, threads: int, kernel: Kernel, rows: int, width: int, block: int
) -> tuple[Any, ...]:
    """The rows of a task, and then the kernel's `_COLUMN_ARGUMENTS`."""
    unit, wanted = math.lcm(isa.panel, block), threads * _TASKS_PER_THREAD
    widest = max(1, _SPAN // unit) * unit if kernel in _COLUMN_ARGUMENTS else width
    fewest = _FEWEST_ROWS if kernel is product.multiply else TILE_ROWS
    count = min(divide_up(wanted, divide_up(width, widest)), rows // fewest)
    count = max(count, divide_up(rows, product.MOST_ROWS))
    most = round_up(divide_up(rows, count), TILE_ROWS)
    if kernel is not product.multiply:
        return most, range(widest)
    # Where the rows make too few tasks, narrower ones make up for it.
    span = min(round_up(divide_up(width * count, wanted), unit), widest)
    return most, _tiling(1 if rows == 1 else TILE_ROWS, unit, widest), span


@traced
@lru_cache(maxsize=32)
def row_ranges(segments: Segments, most: int) -> Indices:
    """Cut each segment into ranges: first row, stop, segment."""
    ranges, start = [], 0
    for segment, rows in enumerate(segments):
        stop = start + rows
        ranges += [(first, min(first + most, stop), segment) for first in range(start, stop, most)]
        start = stop
    return np.array(ranges, np.int32)
