"""The steps of attention in stock ggml: rotary positions, whole segments, and the cache."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.engines import conv_indices
from speechenc.engines import tensor as steps
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.flash import flash_attention
from speechenc.engines.stock.resident import ResidentMemory
from speechenc.engines.stock.shaping import FLOAT, Shaping, runs
from speechenc.engines.tensor import Tensor

_NEIGHBOURS, _HALVES = 0, 2
_NO_SCALING = (1.0, 0.0, 1.0, 0.0, 0.0)


class Attending:
    def __init__(
        self,
        shaping: Shaping,
        pools: Mapping[KVCache, ResidentMemory],
        flash_size: Callable[[int], int | None],
    ) -> None:
        self._shaping, self._make, self._pools = shaping, shaping.make, pools
        self._flash_size = flash_size
        self._leaves: dict[Hashable, Node] = {}

    def _leaf(self, key: Hashable, make: Callable[[], NDArray[Any]], varies: bool = True) -> Node:
        """Positions and masks are the same for all layers."""
        if key not in self._leaves:
            graph = self._shaping.graph
            self._leaves[key] = graph.varying(make) if varies else graph.constant(make())
        return self._leaves[key]

    def rotate(self, step: steps.Rotate, tensor: Tensor, x: Node) -> Node:
        (size, turned, base, halves), places, rows = step.rotary, step.places, tensor.rows
        if places:
            positions = self._leaf(("positions", places), lambda: places.positions[:rows])
        else:
            positions = self._leaf(
                tensor.segments, partial(conv_indices.positions, tensor.segments), False
            )
        heads = self._make(ggml.ggml_reshape_3d, x, size, tensor.width // size, rows)
        settings = (turned, _HALVES if halves else _NEIGHBOURS, 0, base, *_NO_SCALING)
        result = self._make(ggml.ggml_rope_ext, heads, positions, None, *settings)
        return self._make(ggml.ggml_reshape_2d, result, tensor.width, rows)

    def _mix(self, scores: Node, mask: Node | None, scale: float, values: Node, width: int) -> Node:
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
            queries = shaping.heads(sources[0], firsts[0], lengths[0], count, size)
            keys, values = (
                shaping.heads(x, firsts[1], lengths[1], count, size) for x in sources[1:3]
            )
            mask = None
            if step.causal:
                causal = partial(_causal_mask, lengths[0], bool(padded))
                mask = self._leaf(("causal", causal.args), causal, False)
            if padded:
                keys, values = (
                    self._make(ggml.ggml_cast, shaping.widened(x, padded), ggml.GGML_TYPE_F16)
                    for x in (keys, values)
                )
                results.append(flash_attention(shaping, queries, keys, values, mask, step.scale))
                continue
            scores = shaping.product(keys, queries)
            if step.origin is not None:
                queries = shaping.heads(sources[4], firsts[0], lengths[0], count, size)
                relative = self._relative_scores(queries, sources[3], lengths[1], step.origin)
                scores = self._make(ggml.ggml_add, scores, relative)
            results.append(self._mix(scores, mask, step.scale, values, tensor.width))
        return shaping.concatenate(results, axis=1)

    def _relative_scores(self, queries: Node, table: Node, keys: int, origin: int) -> Node:
        """One product with a row for every distance; each query then reads its own stretch."""
        size, length, heads, count = queries[0].ne
        distances = np.arange(1 - length, keys, dtype=np.int32)
        rows = np.clip(distances + origin, 0, table[0].ne[1] - 1)
        table = self._shaping.heads(
            self._shaping.lookup(table, rows[:, None]), 0, len(rows), 1, size
        )
        if count > 1:  # Vulkan's products do not broadcast over the last axis.
            table = self._make(ggml.ggml_repeat_4d, table, *table[0].ne[:3], count)
        scores = self._shaping.product(table, queries)
        row, head, segment = scores[0].nb[1:]
        shape, strides = (keys, length, heads, count), (row - FLOAT, head, segment)
        skewed = self._make(ggml.ggml_view_4d, scores, *shape, *strides, (length - 1) * FLOAT)
        return self._make(ggml.ggml_cont, skewed)

    def remember(self, step: steps.Remember, keys: Node, values: Node) -> Node:
        memory, places, rows = step.memory, step.places, keys[0].ne[1]
        pool, writes = (
            self._pools[memory],
            self._leaf(("writes", places), lambda: places.writes[:rows]),
        )
        joined = self._shaping.concatenate([keys, values], axis=0)
        heads = self._make(ggml.ggml_reshape_3d, joined, memory.head_size, 2 * memory.heads, rows)
        heads = self._shaping.widened(heads, pool.head_size)
        joined = self._make(ggml.ggml_reshape_2d, heads, pool.node[0].ne[0], rows)
        return self._make(ggml.ggml_set_rows, pool.node, joined, writes)

    def recall(
        self, step: steps.Recall, tensor: Tensor, queries: Node, written: Node = None
    ) -> Node:
        """All streams attend to the whole pool at once, each under its own mask."""
        memory, places, pool = step.memory, step.places, self._pools[step.memory]
        cache, span = written or pool.node, pool.span(places.extent)
        head, row = pool.head_size * cache[0].nb[0], cache[0].nb[1]
        keys, values = (
            self._make(
                ggml.ggml_view_3d, cache, pool.head_size, span, memory.heads, row, head, start
            )
            for start in (0, memory.heads * head)
        )
        queries = self._shaping.heads(queries, 0, tensor.rows, 1, memory.head_size)
        seen = partial(_stream_mask, places, tensor.rows, span, pool.is_flash)
        mask = self._leaf(("mask", seen.args), seen)
        if pool.is_flash:
            return flash_attention(self._shaping, queries, keys, values, mask, step.scale)
        scores = self._shaping.product(keys, queries)
        return self._mix(scores, mask, step.scale, values, tensor.width)


def _nothing_seen(queries: int, keys: int, is_flash: bool) -> NDArray[Any]:
    return np.full((queries, keys), -np.inf, np.float16 if is_flash else np.float32)


def _causal_mask(length: int, is_flash: bool) -> NDArray[Any]:
    return np.triu(_nothing_seen(length, length, is_flash), 1)


def _stream_mask(places: CacheIndex, rows: int, span: int, is_flash: bool) -> NDArray[Any]:
    mask = _nothing_seen(rows, span, is_flash)
    for row in range(rows):
        mask[row, places.reads[places.streams[row], : places.positions[row] + 1]] = 0
    return mask
