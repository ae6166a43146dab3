"""Every step as a CPU kernel, run by ggml as a custom operation.

A kernel is not launched until its reader is known. Until then, elementwise steps join its
epilogue, and a product that reads it gets its rows already quantised.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from speechenc.arrays import Bytes, Floats, Indices
from speechenc.engines import taps
from speechenc.engines import tensor as steps
from speechenc.engines.graph import Graph
from speechenc.engines.kernels import attention, product, rowwise
from speechenc.engines.kernels.compiler import Call, Kernel, Rows
from speechenc.engines.kernels.epilogue import Effect, Epilogue, Target
from speechenc.engines.kernels.layout import Layout, divide_up, round_up
from speechenc.engines.kernels.processors import Precision, Processor
from speechenc.engines.kernels.tile import TILE_ROWS
from speechenc.engines.native import Node
from speechenc.engines.panels import Panels, pack, precision_of
from speechenc.engines.tensor import Activation, Segments, Tensor, ancestry
from speechenc.engines.weights import Matrix

_FLOAT = 4
_SPAN = 128  # Columns of one task of a product.
_TASKS_PER_THREAD = 12  # Enough that the threads finish together.
_CHEAP_DEPTH = 32  # A product this shallow is quicker to redo than to store and read back.


class TunedForm:
    def __init__(self, processor: Processor, threads: int) -> None:
        self.name = processor.name
        self.processor = processor
        self.threads = threads
        self.precision = Precision.FLOAT
        """Of attention, which never goes below 16 bits."""
        self.panels: dict[Matrix, Panels] = {}

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        if precision_of(matrices) is not Precision.FLOAT:
            self.precision = Precision.BITS_16
        self.panels |= pack(self.processor, matrices, key)

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        return _Lowering(self, graph).lower(outputs)

    def close(self) -> None:
        self.panels.clear()


@dataclass(slots=True)
class _Pending:
    """A kernel that is yet to be launched, and the epilogue that it has gathered."""

    kernel: Kernel
    arguments: dict[str, Any]
    effects: tuple[tuple[Effect | Activation, object], ...] = ()
    segments: Segments | None = None
    """Set when an effect differs from one segment to the next."""

    def then(self, effect: Effect | Activation, operand: object = None) -> "_Pending":
        effects = (*self.effects, (effect, operand))
        return _Pending(self.kernel, self.arguments, effects, self.segments)


class _Lowering:
    def __init__(self, form: TunedForm, graph: Graph) -> None:
        self._form = form
        self._graph = graph
        self._made: dict[Tensor, Rows | _Pending] = {}

    def lower(self, outputs: Sequence[Tensor]) -> list[Node]:
        tensors = ancestry(outputs)
        readers = Counter([*outputs, *(source for each in tensors for source in each.sources)])
        for tensor in tensors:
            self._made[tensor] = self._translate(tensor, *tensor.sources)
            if readers[tensor] > 1:
                self._floats(tensor)
        return [self._whole(output) for output in outputs]

    def _translate(self, tensor: Tensor, *sources: Tensor) -> Rows | _Pending:
        floats, stride = self._floats, tensor.width * _FLOAT
        x = sources[0] if sources else tensor
        match tensor.step:
            case steps.Add(operand) | steps.Multiply(operand) as step:
                effect = Effect.ADD if isinstance(step, steps.Add) else Effect.MULTIPLY
                if operand is not None:
                    return self._pending(x).then(effect, operand)
                other, x = sources[:: 1 if isinstance(self._made[sources[1]], _Pending) else -1]
                return self._pending(x).then(effect, floats(other))
            case steps.Product(matrix, table):
                return self._product(x, matrix, table)
            case steps.Activate(function):
                return self._pending(x).then(function)
            case steps.NormaliseRows(epsilon, centred):
                return _Pending(
                    rowwise.normalise, dict(x=floats(x), epsilon=epsilon, centred=centred)
                )
            case steps.Columns(start):
                rows = floats(x)
                return Rows(rows.node, rows.stride, offset=rows.offset + start * _FLOAT)
            case steps.Attend() as step:
                return self._attend(step, *sources)
            case steps.Regroup():
                return self._made[x]
            case steps.Input():
                return Rows(self._graph.input(tensor), stride)
            case steps.Constant(values):
                return Rows(self._graph.constant(values), stride)
            case steps.NormaliseSegments() as step:
                return self._normalise_segments(x, step)
            case steps.Softmax():
                return _Pending(rowwise.softmax, dict(x=floats(x)))
            case steps.WeightedSum(table, weights):
                found = dict(x=floats(x), zeros=_zeros(stride), table=table)
                return _Pending(
                    rowwise.weighted_sum, dict(found, weights=weights, taps=range(len(weights)))
                )
            case steps.Lookup(table):
                found = dict(x=floats(x), zeros=_zeros(stride), table=table)
                return self._plain(
                    tensor, rowwise.lookup, **found, taps=table.shape[1], is_column=x.width == 1
                )
            case steps.Join():
                return self._plain(
                    tensor, rowwise.join, parts=tuple((floats(s), s.width) for s in sources)
                )
            case steps.Rotate(size, turned, base):
                cosines, sines = _turns(tensor.segments, size, turned, base)
                return self._plain(
                    tensor, rowwise.rotate, x=floats(x), cosines=cosines, sines=sines, size=size
                )
        raise NotImplementedError(tensor.step)

    def _pending(self, tensor: Tensor) -> _Pending:
        made = self._made[tensor]
        return made if isinstance(made, _Pending) else _Pending(rowwise.copy, {"x": made})

    def _floats(self, tensor: Tensor) -> Rows:
        made = self._made[tensor]
        if isinstance(made, _Pending):
            made = self._made[tensor] = self._finish(made, tensor, Target.FLOATS)
        return made

    def _whole(self, tensor: Tensor) -> Node:
        rows = self._floats(tensor)
        if rows.stride != tensor.width * _FLOAT:
            rows = self._finish(self._pending(tensor), tensor, Target.FLOATS)
        return rows.node

    def _plain(self, tensor: Tensor, kernel: Kernel, **arguments: object) -> Rows:
        """Launch a kernel that takes no effects."""
        return self._finish(_Pending(kernel, arguments), tensor, Target.FLOATS)

    def _launch(
        self, kernel: Kernel, rows: int, stride: int, element: str = "f", /, **arguments: object
    ) -> Rows:
        call = Call(self._form.processor, kernel, {"out": Rows(None, stride, element), **arguments})
        return Rows(self._graph.custom(call, rows, stride), stride, element)

    def _finish(self, pending: _Pending, tensor: Tensor, target: Target | Layout) -> Rows:
        arguments, rows, width = pending.arguments, tensor.rows, tensor.width
        is_packed, spans = isinstance(target, Layout), 1
        if pending.kernel is product.multiply:
            whole = math.lcm(
                self._form.processor.panel, target.block if isinstance(target, Layout) else 1
            )
            span = max(1, _SPAN // whole) * whole
            arguments, spans = dict(arguments, span=range(span)), divide_up(width, span)
        if target is Target.MOMENTS:
            # Sums depend on where they are cut, so the cuts must not depend on the batch.
            ranges = _row_ranges(tensor.segments, product.MOST_ROWS)
            rows = 2 * len(ranges)
        else:
            ranges = _row_ranges(pending.segments or (rows,), self._rows_per_task(rows, spans))
        stride = (
            target.blocks(width) * target.input_block_bytes
            if isinstance(target, Layout)
            else width * _FLOAT
        )
        epilogue = Epilogue._make((ranges, len(ranges), width, pending.effects, target))
        return self._launch(
            pending.kernel, rows, stride, "B" if is_packed else "f", epilogue=epilogue, **arguments
        )

    def _rows_per_task(self, rows: int, spans: int) -> int:
        wanted = divide_up(self._form.threads * _TASKS_PER_THREAD, spans)
        count = max(divide_up(rows, product.MOST_ROWS), min(wanted, rows // (6 * TILE_ROWS)))
        return round_up(divide_up(rows, count), TILE_ROWS)

    def _product(self, x: Tensor, matrix: Matrix, table: Indices | None) -> _Pending:
        panels = self._form.panels[matrix]
        inputs = self._blocks(x, panels, matrix.groups)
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
        return _Pending(product.multiply, arguments)

    def _blocks(self, x: Tensor, panels: Panels, groups: int) -> Rows:
        """The rows of `x` as a product's input, each group's columns beginning a new block."""
        pending = self._pending(x)
        if pending.arguments.get("groups", 1) > 1:  # Its groups need not end where blocks do.
            self._floats(x)
            pending = self._pending(x)
        if groups == 1:
            return self._finish(pending, x, panels.layout)
        # Each group's part of a row becomes a row of its own.
        parts = Tensor(x.step, (), (x.rows * groups,), x.width // groups)
        source = _Pending(rowwise.copy, {"x": Rows(self._whole(x), parts.width * _FLOAT)})
        packed = self._finish(source, parts, panels.layout)
        return replace(packed, stride=packed.stride * groups)

    def _normalise_segments(self, x: Tensor, step: steps.NormaliseSegments) -> _Pending:
        source = self._pending(x)
        made = source.arguments
        depth = (
            made["taps"] * made["blocks"] * made["layout"].block if "layout" in made else math.inf
        )
        if depth > _CHEAP_DEPTH or source.segments:
            self._floats(x)
            source = self._pending(x)
        counts = np.array([divide_up(length, product.MOST_ROWS) for length in x.segments])
        bounds = np.stack(
            [counts.cumsum() - counts, counts.cumsum(), x.segments], 1, dtype=np.int32
        )
        statistics = self._launch(
            rowwise.combine_moments,
            2 * len(bounds),
            x.width * _FLOAT,
            moments=self._finish(source, x, Target.MOMENTS),
            bounds=bounds,
            segments=len(bounds),
            width=x.width,
            epsilon=step.epsilon,
            per_column=step.per_column,
        )
        return replace(source.then(Effect.STANDARDISE, statistics), segments=x.segments)

    def _pack_keys(
        self, head: attention.Head, segments: Segments, keys: Tensor, values: Tensor | None
    ) -> Rows:
        blocks, heads = _key_blocks(segments), keys.width // head.size
        return self._launch(
            attention.pack_keys,
            heads,
            len(blocks) * (head.keys_bytes if values is None else head.block_bytes),
            "B",
            keys=self._floats(keys),
            values=None if values is None else self._floats(values),
            blocks=blocks,
            count=len(blocks),
            heads=heads,
            head=head,
        )

    def _attend(
        self, step: steps.Attend, queries: Tensor, keys: Tensor, values: Tensor, *others: Tensor
    ) -> Rows:
        head = attention.head_for(self._form.processor, self._form.precision, step.head_size)
        relative = None
        if step.origin is not None:
            table, its_queries = others
            packed = self._pack_keys(head, (table.rows,), table, None)
            packed = replace(packed, stride=0) if table.width == head.size else packed
            relative = attention.RelativeKeys._make(
                (self._floats(its_queries), packed, table.rows, step.origin)
            )
        ranges = _query_ranges(queries.segments, keys.segments)
        return self._launch(
            attention.attend,
            queries.rows,
            queries.width * _FLOAT,
            queries=self._floats(queries),
            packed=self._pack_keys(head, keys.segments, keys, values),
            relative=relative,
            ranges=ranges,
            count=len(ranges),
            heads=queries.width // head.size,
            sharing=queries.width // keys.width,
            scale=step.scale,
            head=head,
        )


@lru_cache(maxsize=16)
def _zeros(size: int) -> Bytes:
    return np.zeros(size, np.uint8)


@lru_cache(maxsize=32)
def _row_ranges(segments: Segments, most: int) -> Indices:
    """Cut each segment into ranges: first row, stop, segment."""
    ranges, start = [], 0
    for segment, length in enumerate(segments):
        stop = start + length
        ranges += [(first, min(first + most, stop), segment) for first in range(start, stop, most)]
        start = stop
    return np.array(ranges, np.int32)


@lru_cache(maxsize=8)
def _key_blocks(segments: Segments) -> Indices:
    first, stop, _ = _row_ranges(segments, attention.KEYS).T
    return np.stack([first, stop - first], 1)


@lru_cache(maxsize=8)
def _query_ranges(queries: Segments, keys: Segments) -> Indices:
    first, stop, segment = _row_ranges(queries, attention.QUERIES).T
    starts = np.cumsum([0, *queries])
    blocks = np.cumsum([0, *(divide_up(length, attention.KEYS) for length in keys)])
    fields = [first, stop - first, first - starts[segment], blocks[segment], np.take(keys, segment)]
    return np.stack(fields, 1, dtype=np.int32)


@lru_cache(maxsize=2)
def _turns(segments: Segments, size: int, turned: int, base: float) -> tuple[Floats, Floats]:
    """For each row and each value of a head, the factor on itself and on its partner."""
    rates = np.zeros(size, np.float32)
    rates[:turned] = np.repeat(base ** -(np.arange(0, turned, 2) / turned), 2)
    angles = taps.positions(segments).astype(np.float32)[:, None] * rates
    return np.cos(angles), np.sin(angles) * np.resize(np.array([-1, 1], np.float32), size)
