"""Which of ggml's operations each step becomes."""

from collections.abc import Sequence

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines import tensor as steps
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.attention_builder import AttentionBuilder
from speechenc.engines.stock.depthwise import weighted_sum
from speechenc.engines.stock.lstm import recur
from speechenc.engines.stock.resident import ResidentWeights
from speechenc.engines.stock.shaping import Shaping, runs
from speechenc.engines.tensor import Activation, Tensor, ancestry
from speechenc.engines.weights import Matrix

_ACTIVATIONS = {
    Activation.GELU: ggml.ggml_gelu_erf,
    Activation.RELU: ggml.ggml_relu,
    Activation.SIGMOID: ggml.ggml_sigmoid,
    Activation.SILU: ggml.ggml_silu,
    Activation.TANH: ggml.ggml_tanh,
}


class GraphBuilder:
    def __init__(
        self, shaping: Shaping, attention: AttentionBuilder, weights: ResidentWeights
    ) -> None:
        self._shaping, self._attention, self._weights = shaping, attention, weights
        self._make = shaping.make

    def lower(self, outputs: Sequence[Tensor]) -> list[Node]:
        nodes: dict[Tensor, Node] = {}
        for tensor in ancestry(outputs):
            nodes[tensor] = self._node(tensor, *(nodes[source] for source in tensor.sources))
        # An output may be a view, and flagging a view does not protect the memory under it.
        return [self._make(ggml.ggml_cont, nodes[x]) if x.has_values else nodes[x] for x in outputs]

    def _node(self, tensor: Tensor, *sources: Node) -> Node:
        make, shaping = self._make, self._shaping
        x = sources[0] if sources else None
        match tensor.step:
            case steps.Input():
                return shaping.graph.input(tensor)
            case steps.Constant(values):
                return shaping.graph.constant(values)
            case steps.Product(matrix, table):
                return self._product(x, matrix, table)
            case steps.WeightedSum(table, weights):
                return weighted_sum(shaping, x, table, self._weights.array(weights))
            case steps.Lookup(table):
                return shaping.lookup(x, table)
            case steps.EmbedLevels() as step:
                return self._embed_levels(x, step)
            case steps.Reshape():
                return make(ggml.ggml_reshape_2d, x, tensor.width, tensor.rows)
            case steps.Columns(start):
                return shaping.columns(x, start, tensor.width)
            case steps.Join():
                return shaping.concatenate(sources, axis=0)
            case steps.Regroup():
                return x
            case steps.Activate(function):
                return make(_ACTIVATIONS[function], x)
            case steps.Multiply(float(factor)):
                return make(ggml.ggml_scale, x, factor)
            case steps.Add(operand) | steps.Multiply(operand) as step:
                function = ggml.ggml_add if isinstance(step, steps.Add) else ggml.ggml_mul
                if isinstance(operand, np.ndarray):
                    return make(function, x, self._weights.array(operand))
                return make(function, *sources)
            case steps.NormaliseRows(epsilon, centred, groups):
                x = make(ggml.ggml_reshape_2d, x, tensor.width // groups, tensor.rows * groups)
                x = make(ggml.ggml_norm if centred else ggml.ggml_rms_norm, x, epsilon)
                return make(ggml.ggml_reshape_2d, x, tensor.width, tensor.rows)
            case steps.NormaliseSegments() as step:
                return self._normalise_segments(x, tensor, step)
            case steps.Softmax():
                return make(ggml.ggml_soft_max, x)
            case steps.Recur(matrix):
                return recur(shaping, tensor.segments, *self._weights.matrix(matrix), *sources)
            case steps.Rotate() as step:
                return self._attention.rotate(step, tensor, x)
            case steps.Attend() as step:
                return self._attention.attend(step, tensor, *sources)
            case steps.CacheWrite() as step:
                return self._attention.cache_write(step, *sources)
            case steps.CachedAttention() as step:
                return self._attention.cached_attention(step, tensor, *sources)
        raise NotImplementedError(tensor.step)

    def _product(self, x: Node, matrix: Matrix, table: Indices | None) -> Node:
        shaping, width, results = self._shaping, matrix.inputs, []
        for group, weights in enumerate(self._weights.matrix(matrix)):
            rows = x if matrix.groups == 1 else shaping.columns(x, group * width, width)
            rows = rows if table is None else shaping.lookup(rows, table)
            results.append(shaping.product(weights, rows))
        return shaping.concatenate(results, axis=0)

    def _embed_levels(self, x: Node, step: steps.EmbedLevels) -> Node:
        """A product with one-hot rows, since looking all the rows up would take gigabytes."""
        make, (width, rows), count = self._make, x[0].ne[:2], len(step.edges) + 1
        x = make(ggml.ggml_reshape_3d, x, 1, width, rows)
        x = make(ggml.ggml_repeat_4d, x, count, width, rows, 1)
        edges = np.pad(step.edges, 1, constant_values=(-np.inf, np.inf))
        reaches, passes = (
            make(ggml.ggml_step, make(ggml.ggml_sub, x, self._shaping.graph.constant(bounds)))
            for bounds in (edges[:-1], edges[1:])
        )
        chosen = make(ggml.ggml_sub, reaches, passes)
        chosen = make(ggml.ggml_add, chosen, make(ggml.ggml_scale, x, 0.0))  # Hands a NaN on.
        chosen = make(ggml.ggml_reshape_2d, chosen, count * width, rows)
        return self._shaping.product(self._weights.array(step.table.columns), chosen)

    def _normalise_segments(self, x: Node, tensor: Tensor, step: steps.NormaliseSegments) -> Node:
        make, shaping, width = self._make, self._shaping, tensor.width
        results = []
        for (first,), (length,), count in runs(tensor.segments):
            part = shaping.heads(x, first, length, count, width)
            if step.per_column:
                part = make(ggml.ggml_norm, shaping.transposed(part), step.epsilon)
                part = shaping.transposed(part)
            else:
                part = make(ggml.ggml_reshape_2d, part, length * width, count)
                part = make(ggml.ggml_norm, part, step.epsilon)
            results.append(make(ggml.ggml_reshape_2d, part, width, length * count))
        return shaping.concatenate(results, axis=1)
