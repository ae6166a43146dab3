"""The operations that models are written in.

Each checks its shapes and raises `ShapeError`, because a failed ggml assertion kills the process.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import conv_indices
from speechenc.engines import tensor as steps
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.tensor import Activation, Rotary, Segments, ShapeError, Tensor, divides
from speechenc.engines.weights import Matrix, Norm, Table

WIDEST_HEAD = 128
WIDEST_LSTM = 4096  # A kernel keeps its gates on the stack.


def constant(values: Floats) -> Tensor:
    rows, width = values.shape
    return Tensor(steps.Constant(np.ascontiguousarray(values, np.float32)), (), (rows,), width)


def lookup(x: Tensor, table: Indices, segments: Segments) -> Tensor:
    """Row `i` of the result is the rows `table[i]` of `x` side by side; `PADDING` gives zeros."""
    if not table.size or not divides(sum(segments), table.size):
        raise ShapeError(f"a table of shape {table.shape} does not fit segments {segments}")
    table = np.ascontiguousarray(table, np.int32).reshape(sum(segments), -1)
    if table.min() < steps.PADDING or table.max() >= x.rows:
        raise ShapeError(f"a lookup outside {x.rows} rows")
    return Tensor(steps.Lookup(table), (x,), segments, table.shape[1] * x.width)


def embed_levels(x: Tensor, edges: Floats, table: Table) -> Tensor:
    """The sum of one row of `table` per column of `x`, picked by its level among the `edges`.

    `table` is `[columns * levels, width]`. Edges ascend, and a value on one takes the lower level.
    """
    rows, width = table.stored.shape
    if rows != x.width * (len(edges) + 1):
        raise ShapeError(f"{rows} rows are not {len(edges) + 1} levels of {x.width} columns")
    step = steps.EmbedLevels(np.ascontiguousarray(edges, np.float32), table)
    return Tensor(step, (x,), x.segments, width)


def join(parts: Sequence[Tensor]) -> Tensor:
    """Put tensors side by side."""
    if len({part.rows for part in parts}) != 1:
        raise ShapeError("cannot join tensors of different lengths")
    if len(parts) == 1:
        return parts[0]
    return Tensor(steps.Join(), tuple(parts), parts[0].segments, sum(p.width for p in parts))


def _product(x: Tensor, matrix: Matrix, table: Indices | None, segments: Segments) -> Tensor:
    given = 1 if table is None else table.shape[1]
    if (x.width, given) != (matrix.inputs * matrix.groups, matrix.taps):
        raise ShapeError(
            f"{given} x {x.width} inputs do not fit {matrix.taps} x {matrix.inputs} weights"
        )
    if not divides(matrix.groups, matrix.outputs):
        raise ShapeError(f"{matrix.outputs} outputs do not make {matrix.groups} groups")
    if table is not None and x.width == 1:
        # One channel is too narrow to be multiplied tap by tap.
        x, table = Tensor(steps.Lookup(table), (x,), segments, given), None
    y = Tensor(steps.Product(matrix, table), (x,), segments, matrix.outputs)
    return y if matrix.bias is None else y + matrix.bias


def linear(x: Tensor, matrix: Matrix) -> Tensor:
    return _product(x, matrix, None, x.segments)


def convolve(
    x: Tensor, matrix: Matrix, stride: int = 1, padding: tuple[int, int] = (0, 0)
) -> Tensor:
    """A plain or grouped convolution along the rows of each segment."""
    return _product(x, matrix, *conv_indices.sliding(x.segments, matrix.taps, stride, padding))


def convolve_2d(x: Tensor, matrix: Matrix, height: int, stride: int, padding: int) -> Tensor:
    """A convolution over segments that are `[time, height]` grids with channels as columns."""
    if not all(divides(height, rows) for rows in x.segments):
        raise ShapeError(f"segments {x.segments} are not grids of height {height}")
    across, along = matrix.kernel
    table, segments = conv_indices.sliding_2d(x.segments, height, (across, along), stride, padding)
    return _product(x, matrix, table, segments)


def convolve_depthwise(x: Tensor, weights: Floats, padding: tuple[int, int]) -> Tensor:
    """Each column convolved with its own column of `[kernel, width]` weights."""
    if weights.shape[1] != x.width:
        raise ShapeError(f"a kernel of shape {weights.shape} does not fit {x.width} columns")
    if not weights.flags.c_contiguous:
        raise ValueError("a depthwise kernel must be contiguous")
    table, segments = conv_indices.sliding(x.segments, len(weights), 1, padding)
    return Tensor(steps.WeightedSum(table, weights), (x,), segments, x.width)


def lstm(gates: Tensor, recurrent: Matrix, state: Tensor) -> Tensor:
    """The state after each row, `[output, cell]`, from one `state` row before each segment.

    `gates` is the inputs' share of the input, forget, cell and output gates, with all biases.
    """
    size = recurrent.inputs
    fits = (gates.width, recurrent.outputs, state.width) == (4 * size, 4 * size, 2 * size)
    if not fits or size > WIDEST_LSTM or state.rows != len(gates.segments):
        raise ShapeError(f"{gates.width} gates and their state do not fit an LSTM of {size}")
    if recurrent.bias is not None:
        raise ValueError("an LSTM's biases belong to its gates")
    # The first step of all segments is one product, so streams share a sweep of the weights.
    output, cell = state.split(size, size)
    sources = (gates, linear(output, recurrent), cell)
    return Tensor(steps.Recur(recurrent), sources, gates.segments, 2 * size)


def gelu(x: Tensor) -> Tensor:
    return x.then(steps.Activate(Activation.GELU))


def relu(x: Tensor) -> Tensor:
    return x.then(steps.Activate(Activation.RELU))


def sigmoid(x: Tensor) -> Tensor:
    return x.then(steps.Activate(Activation.SIGMOID))


def silu(x: Tensor) -> Tensor:
    return x.then(steps.Activate(Activation.SILU))


def tanh(x: Tensor) -> Tensor:
    return x.then(steps.Activate(Activation.TANH))


def glu(x: Tensor) -> Tensor:
    """The first half of the columns times the sigmoid of the second."""
    value, gate = x.split(x.width // 2, x.width // 2)
    return value * sigmoid(gate)


def swiglu(x: Tensor) -> Tensor:
    """The first half of the columns times the SiLU of the second."""
    value, gate = x.split(x.width // 2, x.width // 2)
    return value * silu(gate)


def softmax(x: Tensor) -> Tensor:
    return x.then(steps.Softmax())


def _affine(x: Tensor, norm: Norm) -> Tensor:
    return x * norm.gain if norm.shift is None else x * norm.gain + norm.shift


def layer_norm(x: Tensor, norm: Norm) -> Tensor:
    return _affine(x.then(steps.NormaliseRows(norm.epsilon, centred=True)), norm)


def rms_norm(x: Tensor, norm: Norm, groups: int = 1) -> Tensor:
    """RMSNorm of each row or, with `groups`, of each head or other equal run of columns."""
    if not divides(groups, x.width):
        raise ShapeError(f"{x.width} columns do not make {groups} groups")
    return _affine(x.then(steps.NormaliseRows(norm.epsilon, centred=False, groups=groups)), norm)


def group_norm(x: Tensor, norm: Norm, *, per_column: bool) -> Tensor:
    """Standardise over each segment: each column by itself, or all of them as one group."""
    return _affine(x.then(steps.NormaliseSegments(norm.epsilon, per_column)), norm)


def rope(x: Tensor, rotary: Rotary, index: CacheIndex | None = None) -> Tensor:
    """Rotary positions: those of `index`, or else counted from the start of each segment."""
    size, rotated, _, halves = rotary
    is_possible = rotated == size if halves else 0 < rotated <= size
    if not divides(size, x.width) or size % 2 or rotated % 2 or not is_possible:
        raise ShapeError(f"cannot rotate {rotated} values in heads of {size}")
    return x.then(steps.Rotate(rotary, index))


@dataclass(frozen=True)
class Relative:
    """Relative positions: `queries[i] . keys[j - i + origin]` adds to the score of `i` for `j`.

    The index is clipped to the rows of `keys`, which are one head wide, or as wide as the queries.
    """

    queries: Tensor
    keys: Tensor
    origin: int


@dataclass(frozen=True)
class GatedBias:
    """`gates[i, head] * table[head, j - i + origin]` adds to the scaled score of `i` for `j`.

    The index is clipped to the columns of `table`.
    """

    gates: Tensor
    table: Floats
    origin: int


def _check_heads(queries: Tensor, key_width: int, head_size: int) -> None:
    are_whole = divides(head_size, key_width) and divides(key_width, queries.width)
    if head_size > WIDEST_HEAD or not are_whole:
        raise ShapeError(f"heads of {head_size} do not fit {queries.width} and {key_width} columns")


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    head_size: int,
    relative: Relative | GatedBias | None = None,
    *,
    causal: bool = False,
    coarse: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Each segment of the queries attends to the same segment of the keys.

    Keys may have other lengths (cross-attention) and fewer heads (grouped queries). `coarse` lets
    a model of 8 bits round the weights and values to 8 bits too.
    """
    _check_heads(queries, keys.width, head_size)
    if (keys.segments, keys.width) != (values.segments, values.width):
        raise ShapeError("keys and values differ in shape")
    are_paired = len(queries.segments) == len(keys.segments)
    if not are_paired or (causal and queries.segments != keys.segments):
        raise ShapeError("queries and keys differ in their segments")
    origin = relative.origin if relative else None
    step = steps.Attend(head_size, scale or head_size**-0.5, origin, causal, coarse)
    if relative is None:
        return queries.then(step, keys, values)
    if isinstance(relative, GatedBias):
        gates, heads = relative.gates, queries.width // head_size
        if (gates.segments, gates.width, len(relative.table)) != (queries.segments, heads, heads):
            raise ShapeError(f"a bias does not fit {heads} heads")
        return queries.then(replace(step, bias=relative.table), keys, values, gates)
    if (relative.queries.segments, relative.queries.width) != (queries.segments, queries.width):
        raise ShapeError("relative queries differ in shape from the queries")
    if relative.keys.width not in (head_size, queries.width):
        raise ShapeError(f"relative keys of {relative.keys.width} do not fit the heads")
    return queries.then(step, keys, values, relative.keys, relative.queries)


def _check_index(x: Tensor, cache: KVCache, index: CacheIndex) -> None:
    indexed_rows = min(map(len, (index.streams, index.positions, index.writes)))
    if index.extent > cache.rows or x.rows > indexed_rows:
        raise ValueError(f"the index does not fit {x.rows} rows and a cache of {cache.rows}")


def cache_write(keys: Tensor, values: Tensor, cache: KVCache, index: CacheIndex) -> Tensor:
    """Write to a cache. Pass the result to `cached_attention`, or return it as an output."""
    _check_index(keys, cache, index)
    if keys.rows != values.rows or not keys.width == values.width == cache.width:
        raise ShapeError("keys and values do not fit the cache")
    return Tensor(steps.CacheWrite(cache, index), (keys, values), (1,), 1)


def cached_attention(
    queries: Tensor, cache: KVCache, index: CacheIndex, *after: Tensor, scale: float | None = None
) -> Tensor:
    """Attention over what each row's stream has put in a cache."""
    _check_heads(queries, cache.width, cache.head_size)
    _check_index(queries, cache, index)
    return queries.then(steps.CachedAttention(cache, index, scale or cache.head_size**-0.5), *after)
