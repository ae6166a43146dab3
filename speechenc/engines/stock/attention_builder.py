"""The steps of attention in stock ggml: rotary positions, whole segments, and the cache."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Indices
from speechenc.engines import conv_indices
from speechenc.engines import tensor as steps
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.flash import flash_attention
from speechenc.engines.stock.resident import ResidentCache
from speechenc.engines.stock.shaping import FLOAT, Shaping, runs
from speechenc.engines.tensor import Tensor

_NEIGHBOURS, _HALVES = 0, 2
_NO_SCALING = (1.0, 0.0, 1.0, 0.0, 0.0)


class AttentionBuilder:
    def __init__(
        self,
        shaping: Shaping,
        pools: Mapping[KVCache, ResidentCache],
        flash_size: Callable[[int], int | None],
    ) -> None:
        self._shaping, self._make, self._pools = shaping, shaping.make, pools
        self._flash_size = flash_size
        self._leaves: dict[Hashable, Node] = {}

    def _leaf(self, key: Hashable, make: Callable[[], NDArray[Any]], varies: bool = True) -> Node:
        """The leaf of that key, made once: all layers share their positions and masks."""
        if key not in self._leaves:
            graph = self._shaping.graph
            self._leaves[key] = graph.varying(make) if varies else graph.constant(make())
        return self._leaves[key]

    def rotate(self, step: steps.Rotate, tensor: Tensor, x: Node) -> Node:
        size, rotated, base, halves = step.rotary
        index, rows, segments = step.index, tensor.rows, tensor.segments
        if index:
            positions = self._leaf(("positions", index), lambda: index.positions[:rows])
        else:
            positions = self._leaf(segments, lambda: conv_indices.positions(segments), varies=False)
        heads = self._make(ggml.ggml_reshape_3d, x, size, tensor.width // size, rows)
        settings = (rotated, _HALVES if halves else _NEIGHBOURS, 0, base, *_NO_SCALING)
        result = self._make(ggml.ggml_rope_ext, heads, positions, None, *settings)
        return self._make(ggml.ggml_reshape_2d, result, tensor.width, rows)

    def _weighted_values(
        self, scores: Node, mask: Node | None, scale: float, values: Node, width: int
    ) -> Node:
        make = self._make
        weights = make(ggml.ggml_soft_max_ext, scores, mask, scale, 0.0)
        mixed = self._shaping.product(self._shaping.transposed(values), weights)
        rows = scores[0].ne[1] * scores[0].ne[3]
        return make(ggml.ggml_cont_2d, make(ggml.ggml_permute, mixed, 0, 2, 1, 3), width, rows)

    def attend(self, step: steps.Attend, tensor: Tensor, *sources: Node) -> Node:
        shaping, size, results = self._shaping, step.head_size, []
        # Relative scores would be a mask for each head, which CUDA's flash attention refuses.
        padded = self._flash_size(size) if step.origin is None else None
        for firsts, lengths, count in runs(tensor.segments, tensor.sources[1].segments):
            heads = shaping.view_of_heads if padded else shaping.heads
            queries = heads(sources[0], firsts[0], lengths[0], count, size)
            keys = heads(sources[1], firsts[1], lengths[1], count, size)
            values = shaping.view_of_heads(sources[2], firsts[1], lengths[1], count, size)
            mask = None
            if step.causal:
                causal = partial(_causal_mask, lengths[0], bool(padded))
                mask = self._leaf(("causal", causal.args), causal, varies=False)
            if padded:
                keys, values = (
                    self._make(ggml.ggml_cast, shaping.widened(x, padded), ggml.GGML_TYPE_F16)
                    for x in (keys, values)
                )
                results.append(flash_attention(shaping, queries, keys, values, mask, step.scale))
                continue
            scores = shaping.product(keys, queries)
            if step.origin is not None:
                if step.bias is None:
                    queries = shaping.heads(sources[4], firsts[0], lengths[0], count, size)
                    relative = self._relative_scores(queries, sources[3], lengths[1], step.origin)
                else:
                    gates = shaping.heads(sources[3], firsts[0], lengths[0], count, 1)
                    relative = self._gated_bias(step, gates, lengths[1])
                scores = self._make(ggml.ggml_add, scores, relative)
            results.append(self._weighted_values(scores, mask, step.scale, values, tensor.width))
        return shaping.concatenate(results, axis=1)

    def _relative_scores(self, queries: Node, table: Node, keys: int, origin: int) -> Node:
        """`[count, heads, queries, keys]` scores, from a product with all distances."""
        size, length, _, count = queries[0].ne
        rows = _table_entries(length, keys, origin, table[0].ne[1])
        table = self._shaping.heads(
            self._shaping.lookup(table, rows[:, None]), 0, len(rows), 1, size
        )
        if count > 1:  # Vulkan's products do not broadcast over the last axis.
            table = self._make(ggml.ggml_repeat_4d, table, *table[0].ne[:3], count)
        return self._skewed(self._shaping.product(table, queries), keys)

    def _gated_bias(self, step: steps.Attend, gates: Node, keys: int) -> Node:
        """`[count, heads, queries, keys]` biases, divided by the scale that softmax applies."""
        bias, (_, length, heads, count) = step.bias, gates[0].ne
        assert bias is not None and step.origin is not None
        columns = _table_entries(length, keys, step.origin, bias.shape[1])
        key = ("bias", id(bias), length, keys, step.origin, step.scale)
        table = self._leaf(key, lambda: bias[:, None, columns] / step.scale, varies=False)
        table = self._make(ggml.ggml_repeat_4d, table, len(columns), length, heads, count)
        return self._make(ggml.ggml_mul, self._skewed(table, keys), gates)

    def _skewed(self, scores: Node, keys: int) -> Node:
        """Each query's scores for all distances, as its scores for the keys."""
        _, length, heads, count = scores[0].ne
        row, head, segment = scores[0].nb[1:]
        shape, strides = (keys, length, heads, count), (row - FLOAT, head, segment)
        start = (length - 1) * FLOAT
        return self._shaping.copied(ggml.ggml_view_4d, scores, *shape, *strides, start)

    def cache_write(self, step: steps.CacheWrite, keys: Node, values: Node) -> Node:
        cache, index, rows = step.cache, step.index, keys[0].ne[1]
        pool = self._pools[cache]
        writes = self._leaf(("writes", index), lambda: index.writes[:rows])
        joined = self._shaping.concatenate([keys, values], axis=0)
        heads = self._make(ggml.ggml_reshape_3d, joined, cache.head_size, 2 * cache.heads, rows)
        heads = self._shaping.widened(heads, pool.head_size)
        joined = self._make(ggml.ggml_reshape_2d, heads, pool.node[0].ne[0], rows)
        return self._make(ggml.ggml_set_rows, pool.node, joined, writes)

    def cached_attention(
        self, step: steps.CachedAttention, tensor: Tensor, queries: Node, written: Node = None
    ) -> Node:
        """Attention of all streams over the whole cache at once, each under its own mask."""
        cache, index, pool = step.cache, step.index, self._pools[step.cache]
        entries, span = written or pool.node, pool.span(index.extent)
        head, row = pool.head_size * entries[0].nb[0], entries[0].nb[1]
        shape = (pool.head_size, span, cache.heads)
        keys = self._make(ggml.ggml_view_3d, entries, *shape, row, head, 0)
        values = self._make(ggml.ggml_view_3d, entries, *shape, row, head, cache.heads * head)
        heads = self._shaping.view_of_heads if pool.is_flash else self._shaping.heads
        queries = heads(queries, 0, tensor.rows, 1, cache.head_size)
        seen = partial(_stream_mask, index, tensor.rows, span, pool.is_flash)
        mask = self._leaf(("mask", seen.args), seen)
        if pool.is_flash:
            return flash_attention(self._shaping, queries, keys, values, mask, step.scale)
        scores = self._shaping.product(keys, queries)
        return self._weighted_values(scores, mask, step.scale, values, tensor.width)


def _table_entries(queries: int, keys: int, origin: int, entries: int) -> Indices:
    """The entry of a table for each distance, from the last query's to the first key onwards."""
    return np.clip(np.arange(1 - queries, keys, dtype=np.int32) + origin, 0, entries - 1)


def _full_mask(queries: int, keys: int, is_flash: bool) -> NDArray[Any]:
    return np.full((queries, keys), -np.inf, np.float16 if is_flash else np.float32)


def _causal_mask(length: int, is_flash: bool) -> NDArray[Any]:
    return np.triu(_full_mask(length, length, is_flash), 1)


def _stream_mask(index: CacheIndex, rows: int, span: int, is_flash: bool) -> NDArray[Any]:
    mask = _full_mask(rows, span, is_flash)
    for row in range(rows):
        mask[row, index.reads[index.streams[row], : index.positions[row] + 1]] = 0
    return mask
