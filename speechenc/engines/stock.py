"""Every step in ggml's own operations: what GPUs run, and the oracle for the tuned kernels."""

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import taps
from speechenc.engines import tensor as steps
from speechenc.engines.devices import Device
from speechenc.engines.graph import Graph
from speechenc.engines.native import Node, ggml
from speechenc.engines.resident import ResidentWeights
from speechenc.engines.tensor import PADDING, Activation, Segments, Tensor, ancestry
from speechenc.engines.weights import Matrix

_FLOAT = 4
_ACTIVATIONS = {
    Activation.GELU: ggml.ggml_gelu_erf,
    Activation.RELU: ggml.ggml_relu,
    Activation.SIGMOID: ggml.ggml_sigmoid,
    Activation.SILU: ggml.ggml_silu,
    Activation.TANH: ggml.ggml_tanh,
}


class StockForm:
    name = "stock"

    def __init__(self, device: Device) -> None:
        self._weights = ResidentWeights(device)

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        for matrix in matrices:
            self._weights.matrix(matrix)

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        lowering = _Lowering(graph, self._weights)
        nodes: dict[Tensor, Node] = {}
        for tensor in ancestry(outputs):
            nodes[tensor] = lowering.node(tensor, *(nodes[source] for source in tensor.sources))
        # An output may be a view, and flagging a view does not protect the memory under it.
        return [graph.make(ggml.ggml_cont, nodes[output]) for output in outputs]

    def close(self) -> None:
        self._weights.close()


class _Lowering:
    """Sizes in ggml calls run fastest axis first: `[rows, width]` is `(width, rows)`."""

    def __init__(self, graph: Graph, weights: ResidentWeights) -> None:
        self._graph = graph
        self._weights = weights
        self._make = graph.make

    def node(self, tensor: Tensor, *sources: Node) -> Node:
        make = self._make
        x = sources[0] if sources else None
        match tensor.step:
            case steps.Input():
                return self._graph.input(tensor)
            case steps.Constant(values):
                return self._graph.constant(values)
            case steps.Product(matrix, table):
                return self._product(x, matrix, table)
            case steps.WeightedSum(table, weights):
                return self._weighted_sum(x, table, weights)
            case steps.Lookup(table):
                return self._lookup(x, table)
            case steps.Columns(start):
                return self._columns(x, start, tensor.width)
            case steps.Join():
                return self._concatenate(sources, axis=0)
            case steps.Regroup():
                return x
            case steps.Activate(function):
                return make(_ACTIVATIONS[function], x)
            case steps.Multiply(float(factor)):
                return make(ggml.ggml_scale, x, factor)
            case steps.Add(operand) | steps.Multiply(operand) as step:
                other = (
                    self._weights.array(operand) if isinstance(operand, np.ndarray) else sources[1]
                )
                return make(
                    ggml.ggml_add if isinstance(step, steps.Add) else ggml.ggml_mul, x, other
                )
            case steps.NormaliseRows(epsilon, centred):
                return make(ggml.ggml_norm if centred else ggml.ggml_rms_norm, x, epsilon)
            case steps.NormaliseSegments() as step:
                return self._normalise_segments(x, tensor, step)
            case steps.Softmax():
                return make(ggml.ggml_soft_max, x)
            case steps.Rotate() as step:
                return self._rotate(x, tensor, step)
            case steps.Attend() as step:
                return self._attend(tensor, step, *sources)
        raise NotImplementedError(tensor.step)

    def _concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        return reduce(lambda left, right: self._make(ggml.ggml_concat, left, right, axis), parts)

    def _columns(self, x: Node, start: int, width: int) -> Node:
        rows, stride = x[0].ne[1], x[0].nb[1]
        view = self._make(ggml.ggml_view_2d, x, width, rows, stride, start * _FLOAT)
        return self._make(ggml.ggml_cont, view)

    def _transposed(self, x: Node) -> Node:
        return self._make(ggml.ggml_cont, self._make(ggml.ggml_transpose, x))

    def _lookup(self, x: Node, table: Indices) -> Node:
        width, rows = x[0].ne[:2]
        if table.min() == PADDING:
            x = self._make(ggml.ggml_pad, x, 0, 1, 0, 0)
            table = np.where(table == PADDING, np.int32(rows), table)
        found = self._make(ggml.ggml_get_rows, x, self._graph.constant(table.ravel()))
        return self._make(ggml.ggml_reshape_2d, found, table.shape[1] * width, len(table))

    def _product(self, x: Node, matrix: Matrix, table: Indices | None) -> Node:
        results = []
        for group, weights in enumerate(self._weights.matrix(matrix)):
            rows = (
                x if matrix.groups == 1 else self._columns(x, group * matrix.inputs, matrix.inputs)
            )
            rows = rows if table is None else self._lookup(rows, table)
            results.append(self._make(ggml.ggml_mul_mat, weights, rows))
        return self._concatenate(results, axis=0)

    def _weighted_sum(self, x: Node, table: Indices, weights: Floats) -> Node:
        make, (count, width) = self._make, weights.shape
        found = make(ggml.ggml_reshape_3d, self._lookup(x, table), width, count, len(table))
        terms = self._transposed(make(ggml.ggml_mul, found, self._weights.array(weights)))
        return make(ggml.ggml_reshape_2d, make(ggml.ggml_sum_rows, terms), width, len(table))

    def _normalise_segments(self, x: Node, tensor: Tensor, step: steps.NormaliseSegments) -> Node:
        make, width = self._make, tensor.width
        results = []
        for (first,), (length,), count in _runs(tensor.segments):
            part = self._heads(x, first, length, count, width)
            if step.per_column:
                part = self._transposed(make(ggml.ggml_norm, self._transposed(part), step.epsilon))
            else:
                part = make(ggml.ggml_cont_2d, part, length * width, count)
                part = make(ggml.ggml_norm, part, step.epsilon)
            results.append(make(ggml.ggml_reshape_2d, part, width, length * count))
        return self._concatenate(results, axis=1)

    def _rotate(self, x: Node, tensor: Tensor, step: steps.Rotate) -> Node:
        make, size = self._make, step.head_size
        heads = make(ggml.ggml_reshape_3d, x, size, tensor.width // size, tensor.rows)
        positions = self._graph.constant(taps.positions(tensor.segments))
        adjacent_pairs, no_scaling = 0, (1.0, 0.0, 1.0, 0.0, 0.0)
        turned = make(
            ggml.ggml_rope_ext,
            *(heads, positions, None, step.turned, adjacent_pairs, 0, step.base, *no_scaling),
        )
        return make(ggml.ggml_reshape_2d, turned, tensor.width, tensor.rows)

    def _heads(self, x: Node, first: int, length: int, count: int, size: int) -> Node:
        """`count` segments of one length, from row `first`, as `[count, heads, length, size]`."""
        width, row = x[0].ne[0], x[0].nb[1]
        shape, strides = (size, length, width // size, count), (row, size * _FLOAT, length * row)
        view = self._make(ggml.ggml_view_4d, x, *shape, *strides, first * row)
        return self._make(ggml.ggml_cont, view)

    def _attend(self, tensor: Tensor, step: steps.Attend, *sources: Node) -> Node:
        make, size = self._make, step.head_size
        results = []
        for firsts, lengths, count in _runs(tensor.segments, tensor.sources[1].segments):
            queries = self._heads(sources[0], firsts[0], lengths[0], count, size)
            keys, values = (
                self._heads(x, firsts[1], lengths[1], count, size) for x in sources[1:3]
            )
            scores = make(ggml.ggml_mul_mat, keys, queries)
            if step.origin is not None:
                queries = self._heads(sources[4], firsts[0], lengths[0], count, size)
                relative = self._relative_scores(queries, sources[3], lengths[1], step.origin)
                scores = make(ggml.ggml_add, scores, relative)
            weights = make(ggml.ggml_soft_max_ext, scores, None, step.scale, 0.0)
            mixed = make(ggml.ggml_mul_mat, self._transposed(values), weights)
            mixed = make(ggml.ggml_permute, mixed, 0, 2, 1, 3)
            results.append(make(ggml.ggml_cont_2d, mixed, tensor.width, lengths[0] * count))
        return self._concatenate(results, axis=1)

    def _relative_scores(self, queries: Node, table: Node, keys: int, origin: int) -> Node:
        """One product with a row for every distance; each query then reads its own stretch."""
        size, length, heads, count = queries[0].ne
        distances = np.arange(1 - length, keys, dtype=np.int32)
        rows = np.clip(distances + origin, 0, table[0].ne[1] - 1)
        table = self._heads(self._lookup(table, rows[:, None]), 0, len(rows), 1, size)
        scores = self._make(ggml.ggml_mul_mat, table, queries)
        row, head, segment = scores[0].nb[1:]
        shape, strides = (keys, length, heads, count), (row - _FLOAT, head, segment)
        skewed = self._make(ggml.ggml_view_4d, scores, *shape, *strides, (length - 1) * _FLOAT)
        return self._make(ggml.ggml_cont, skewed)


def _runs(*segments: Segments) -> list[tuple[list[int], tuple[int, ...], int]]:
    """Neighbouring segments of equal lengths, which make one batch: first rows, lengths, count."""
    runs = []
    firsts = [0] * len(segments)
    for lengths, run in itertools.groupby(zip(*segments, strict=True)):
        count = len(list(run))
        runs.append((firsts, lengths, count))
        firsts = [first + length * count for first, length in zip(firsts, lengths, strict=True)]
    return runs
