"""Which kernel each step becomes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np

from speechenc.arrays import Bytes, Indices
from speechenc.engines import tensor as steps
from speechenc.engines.kernels import levels, lstm, product, rowwise
from speechenc.engines.kernels.compiler import Rows
from speechenc.engines.kernels.epilogue import PostOp, Target
from speechenc.engines.kernels.layout import Layout, divide_up
from speechenc.engines.native import Node
from speechenc.engines.tensor import Segments, Tensor, ancestry
from speechenc.engines.tuned.attention_builder import AttentionBuilder
from speechenc.engines.tuned.launcher import Launcher, Pending
from speechenc.engines.tuned.panels import Panels
from speechenc.engines.tuned.plan import FLOAT
from speechenc.engines.tuned.tracing import length, traced
from speechenc.engines.weights import Matrix

_CHEAP_DEPTH = 32  # A product this shallow is quicker to redo than to store and read back.


class GraphBuilder:
    def __init__(
        self, launcher: Launcher, attention: AttentionBuilder, panels: Mapping[Matrix, Panels]
    ) -> None:
        self._launcher, self._attention, self._panels = launcher, attention, panels

    def lower(self, outputs: Sequence[Tensor]) -> list[Node]:
        launcher, tensors = self._launcher, ancestry(outputs)
        readers = Counter([*outputs, *(source for each in tensors for source in each.sources)])
        for tensor in tensors:
            launcher.made[tensor] = self._translate(tensor, *tensor.sources)
            if readers[tensor] > 1:
                launcher.floats(tensor)
        return [launcher.whole(output) for output in outputs]

    def _translate(self, tensor: Tensor, *sources: Tensor) -> Rows | Pending:
        launcher, stride = self._launcher, tensor.width * FLOAT
        floats, x = launcher.floats, sources[0] if sources else tensor
        match tensor.step:
            case steps.Add(operand) | steps.Multiply(operand) as step:
                post_op = PostOp.ADD if isinstance(step, steps.Add) else PostOp.MULTIPLY
                if operand is not None:
                    return launcher.pending(x).then(post_op, operand)
                other = sources[1]
                if isinstance(launcher.made[other], Pending):  # Fuse into its kernel instead.
                    x, other = other, x
                return launcher.pending(x).then(post_op, floats(other))
            case steps.Product(matrix, table):
                return self._product(x, matrix, table)
            case steps.Activate(function):
                return launcher.pending(x).then(function)
            case steps.NormaliseRows(epsilon, centred, groups):
                settings = dict(epsilon=epsilon, centred=centred, groups=groups)
                return Pending(rowwise.normalise, dict(x=floats(x), **settings))
            case steps.Columns(start):
                rows = floats(x)
                return Rows(rows.node, rows.stride, offset=rows.offset + start * FLOAT)
            case steps.Attend() as step:
                return self._attention.attend(step, *sources)
            case steps.Rotate() as step:
                return self._attention.rotate(step, x)
            case steps.CacheWrite() as step:
                return self._attention.cache_write(step, *sources)
            case steps.CachedAttention() as step:
                return self._attention.cached_attention(step, *sources)
            case steps.Recur(matrix):
                return self._recur(tensor, self._panels[matrix], *sources)
            case steps.Regroup():
                return launcher.made[x]
            case steps.Input():
                return Rows(launcher.plan.input(tensor), stride)
            case steps.Constant(values):
                return Rows(launcher.plan.constant(tensor, values), stride)
            case steps.NormaliseSegments() as step:
                return self._normalise_segments(x, step)
            case steps.Softmax():
                return Pending(rowwise.softmax, dict(x=floats(x)))
            case steps.WeightedSum(table, weights):
                found = dict(x=floats(x), zeros=_zeros(stride), table=table, weights=weights)
                return Pending(rowwise.weighted_sum, dict(found, taps=range(len(weights))))
            case steps.Lookup(table):
                found = dict(x=floats(x), zeros=_zeros(stride), table=table, taps=table.shape[1])
                return launcher.plain(tensor, rowwise.lookup, **found, is_column=x.width == 1)
            case steps.EmbedLevels() as step:
                return self._embed_levels(x, step)
            case steps.Reshape():
                return Rows(launcher.whole(x), stride)
            case steps.Join():
                parts = tuple((floats(source), source.width) for source in sources)
                return launcher.plain(tensor, rowwise.join, parts=parts)
        raise NotImplementedError(tensor.step)

    def _product(self, x: Tensor, matrix: Matrix, table: Indices | None) -> Pending:
        panels = self._panels[matrix]
        inputs = self._blocks(x, panels.layout, matrix.groups)
        arguments = dict(
            inputs=inputs,
            table=table,
            zeros=None if table is None else _zeros(inputs.stride),
            weights=panels.data,
            groups=matrix.groups,
            taps=panels.taps,
            blocks=panels.blocks,
            layout=panels.layout,
        )
        return Pending(product.multiply, arguments)

    def _blocks(self, x: Tensor, layout: Layout, groups: int) -> Rows:
        """The rows of `x` as a product's input, each group's columns beginning a new block."""
        launcher = self._launcher
        if groups > 1:  # Each group's part of a row becomes a row of its own.
            width = x.width // groups
            parts = Pending(rowwise.copy, {"x": Rows(launcher.whole(x), width * FLOAT)})
            packed = launcher.finish(parts, (x.rows * groups,), width, layout)
            return replace(packed, stride=packed.stride * groups)
        if launcher.pending(x).arguments.get("groups", 1) > 1:
            launcher.floats(x)  # Its own groups need not end where blocks do.
        return launcher.finish(launcher.pending(x), x.segments, x.width, layout)

    def _recur(self, tensor: Tensor, panels: Panels, *sources: Tensor) -> Rows:
        gates, first_shares, first_cells = map(self._launcher.floats, sources)
        return self._launcher.launch(
            lstm.recur,
            tensor.rows,
            tensor.width * FLOAT,
            gates=gates,
            first_shares=first_shares,
            first_cells=first_cells,
            weights=panels.data,
            bounds=_bounds(tensor.segments),
            segments=length(tensor.segments),
            units=range(tensor.width // 2),
            layout=panels.layout,
        )

    def _embed_levels(self, x: Tensor, step: steps.EmbedLevels) -> Rows:
        launch, strips, count = self._launcher.launch, step.table.strips, len(step.edges)
        source = dict(x=self._launcher.floats(x), rows=x.rows, width=x.width)
        edges = dict(edges=step.edges, count=count)
        found = launch(levels.find_levels, x.rows, 4 * x.width, "i", **source, **edges)
        table = dict(strips=strips, strip_count=len(strips), level_count=count + 1)
        stride = strips[:, 0].nbytes
        return launch(levels.sum_levels, x.rows, stride, **source, levels=found, **table)

    def _normalise_segments(self, x: Tensor, step: steps.NormaliseSegments) -> Pending:
        launcher = self._launcher
        if not _is_cheap(launcher.pending(x)):
            launcher.floats(x)
        source = launcher.pending(x)
        statistics = launcher.launch(
            rowwise.combine_moments,
            2 * length(x.segments),
            x.width * FLOAT,
            moments=launcher.finish(source, x.segments, x.width, Target.MOMENTS),
            bounds=_moment_bounds(x.segments),
            segments=length(x.segments),
            width=x.width,
            epsilon=step.epsilon,
            per_column=step.per_column,
        )
        return replace(source.then(PostOp.STANDARDISE, statistics), segments=x.segments)


@traced
def _bounds(segments: Segments) -> Indices:
    return np.cumsum([0, *segments], dtype=np.int32)


@traced
def _moment_bounds(segments: Segments) -> Indices:
    """For each segment: its first range of rows, the stop, and its length."""
    firsts = accumulate((divide_up(rows, product.MOST_ROWS) for rows in segments), initial=0)
    pairs = zip(pairwise(firsts), segments, strict=True)
    return np.array([(*ranges, rows) for ranges, rows in pairs], np.int32)


def _is_cheap(pending: Pending) -> bool:
    if pending.kernel is not product.multiply or pending.segments is not None:
        return False
    sizes = pending.arguments
    return bool(sizes["taps"] * sizes["blocks"] * sizes["layout"].block <= _CHEAP_DEPTH)


@lru_cache(maxsize=16)
def _zeros(size: int) -> Bytes:
    return np.zeros(size, np.uint8)
