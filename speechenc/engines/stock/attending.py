"""The steps of attention in stock ggml: rotary positions, whole segments, and the cache."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats
from speechenc.engines import taps
from speechenc.engines import tensor as steps
from speechenc.engines.memory import Memory, Places
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.resident import ResidentMemory
from speechenc.engines.stock.shaping import FLOAT, Shaping, runs
from speechenc.engines.tensor import Tensor

_NEIGHBOURS, _HALVES = 0, 2
_NO_SCALING = (1.0, 0.0, 1.0, 0.0, 0.0)


class Attending:
    def __init__(self, shaping: Shaping, pools: Mapping[Memory, ResidentMemory]) -> None:
        self._shaping, self._make, self._pools = shaping, shaping.make, pools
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
            positions = self._leaf(tensor.segments, partial(taps.positions, tensor.segments), False)
        heads = self._make(ggml.ggml_reshape_3d, x, size, tensor.width // size, rows)
        settings = (turned, _HALVES if halves else _NEIGHBOURS, 0, base, *_NO_SCALING)
        result = self._make(ggml.ggml_rope_ext, heads, positions, None, *settings)
        return self._make(ggml.ggml_reshape_2d, result, tensor.width, rows)

    def _mix(self, scores: Node, mask: Node | None, scale: float, values: Node, width: int) -> Node:
        make = self._make
        weights = make(ggml.ggml_soft_max_ext, scores, mask, scale, 0.0)
        mixed = make(ggml.ggml_mul_mat, self._shaping.transposed(values), weights)
        rows = scores[0].ne[1] * scores[0].ne[3]
        return make(ggml.ggml_cont_2d, make(ggml.ggml_permute, mixed, 0, 2, 1, 3), width, rows)

    def attend(self, step: steps.Attend, tensor: Tensor, *sources: Node) -> Node:
        heads, size, results = self._shaping.heads, step.head_size, []
        for firsts, lengths, count in runs(tensor.segments, tensor.sources[1].segments):
            queries = heads(sources[0], firsts[0], lengths[0], count, size)
            keys, values = (heads(x, firsts[1], lengths[1], count, size) for x in sources[1:3])
            scores, mask = self._make(ggml.ggml_mul_mat, keys, queries), None
            if step.origin is not None:
                queries = heads(sources[4], firsts[0], lengths[0], count, size)
                relative = self._relative_scores(queries, sources[3], lengths[1], step.origin)
                scores = self._make(ggml.ggml_add, scores, relative)
            if step.causal:
                mask = self._leaf(("causal", lengths[0]), partial(_causal_mask, lengths[0]), False)
            results.append(self._mix(scores, mask, step.scale, values, tensor.width))
        return self._shaping.concatenate(results, axis=1)

    def _relative_scores(self, queries: Node, table: Node, keys: int, origin: int) -> Node:
        """One product with a row for every distance; each query then reads its own stretch."""
        size, length, heads, count = queries[0].ne
        distances = np.arange(1 - length, keys, dtype=np.int32)
        rows = np.clip(distances + origin, 0, table[0].ne[1] - 1)
        table = self._shaping.heads(
            self._shaping.lookup(table, rows[:, None]), 0, len(rows), 1, size
        )
        scores = self._make(ggml.ggml_mul_mat, table, queries)
        row, head, segment = scores[0].nb[1:]
        shape, strides = (keys, length, heads, count), (row - FLOAT, head, segment)
        skewed = self._make(ggml.ggml_view_4d, scores, *shape, *strides, (length - 1) * FLOAT)
        return self._make(ggml.ggml_cont, skewed)

    def remember(self, step: steps.Remember, keys: Node, values: Node) -> Node:
        places, rows = step.places, keys[0].ne[1]
        writes = self._leaf(("writes", places), lambda: places.writes[:rows])
        joined = self._shaping.concatenate([keys, values], axis=0)
        return self._make(ggml.ggml_set_rows, self._pools[step.memory].node, joined, writes)

    def recall(
        self, step: steps.Recall, tensor: Tensor, queries: Node, written: Node = None
    ) -> Node:
        """All streams attend to the whole pool at once, each under its own mask."""
        memory, places = step.memory, step.places
        pool, size = written or self._pools[memory].node, memory.head_size
        shape, strides = (size, places.extent, memory.heads), (pool[0].nb[1], size * FLOAT)
        keys, values = (
            self._make(ggml.ggml_view_3d, pool, *shape, *strides, start * FLOAT)
            for start in (0, memory.heads * size)
        )
        scores = self._make(
            ggml.ggml_mul_mat, keys, self._shaping.heads(queries, 0, tensor.rows, 1, size)
        )
        mask = self._leaf(("mask", places), partial(_stream_mask, places, tensor.rows))
        return self._mix(scores, mask, step.scale, values, tensor.width)


def _causal_mask(length: int) -> Floats:
    return np.triu(np.full((length, length), -np.inf, np.float32), 1)


def _stream_mask(places: Places, rows: int) -> Floats:
    mask = np.full((rows, places.extent), -np.inf, np.float32)
    for row in range(rows):
        mask[row, places.reads[places.streams[row], : places.positions[row] + 1]] = 0
    return mask
