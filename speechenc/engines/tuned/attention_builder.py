"""The steps of attention as kernels: rotary positions, whole segments, and the cache."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats, Indices
from speechenc.engines import conv_indices
from speechenc.engines import tensor as steps
from speechenc.engines.kernels import attention, rowwise
from speechenc.engines.kernels.cached_attention import cache_write, cached_attention
from speechenc.engines.kernels.compiler import Rows
from speechenc.engines.kernels.instruction_sets import Precision
from speechenc.engines.kernels.layout import divide_up
from speechenc.engines.kv_cache import KVCache
from speechenc.engines.tensor import Segments, Tensor
from speechenc.engines.tuned.launcher import FLOAT, Launcher, row_ranges


class AttentionBuilder:
    def __init__(
        self, launcher: Launcher, precision: Precision, pools: Mapping[KVCache, NDArray[Any]]
    ) -> None:
        self._launcher, self._precision, self._pools = launcher, precision, pools
        self._rotations: dict[tuple[object, ...], Floats] = {}
        self._biases: dict[int, Floats] = {}

    def rotate(self, step: steps.Rotate, x: Tensor) -> Rows:
        key = (step.rotary, step.index, x.segments)
        if key not in self._rotations:
            self._rotations[key] = self._rotation_table(step, x)
        cosines, sines = self._rotations[key]
        tables = dict(cosines=cosines, sines=sines, size=step.rotary.head_size)
        rows, halves = self._launcher.floats(x), step.rotary.halves
        return self._launcher.plain(x, rowwise.rotate, x=rows, **tables, halves=halves)

    def _rotation_table(self, step: steps.Rotate, x: Tensor) -> Floats:
        """`[2, rows, head size]` factors: on each value (cosines), and on its partner (sines)."""
        size, rotated, base, halves = step.rotary
        pair_rates = base ** -(np.arange(0, rotated, 2) / rotated)
        rates, minus_plus = np.zeros(size, np.float32), np.array([-1, 1], np.float32)
        rates[:rotated] = np.tile(pair_rates, 2) if halves else np.repeat(pair_rates, 2)
        signs = np.repeat(minus_plus, size // 2) if halves else np.tile(minus_plus, size // 2)
        table = np.empty((2, x.rows, size), np.float32)
        positions = (
            step.index.positions[: x.rows] if step.index else conv_indices.positions(x.segments)
        )

        def fill() -> None:
            angles = positions.astype(np.float32)[:, None] * rates
            table[0], table[1] = np.cos(angles), np.sin(angles) * signs

        if step.index:
            self._launcher.graph.before_each_run.append(fill)
        else:
            fill()
        return table

    def _pack_keys(
        self, head: attention.Head, segments: Segments, keys: Tensor, values: Tensor | None
    ) -> Rows:
        blocks, heads = _key_blocks(segments), keys.width // head.size
        return self._launcher.launch(
            attention.pack_keys,
            heads,
            len(blocks) * (head.keys_bytes if values is None else head.block_bytes),
            "B",
            keys=self._launcher.floats(keys),
            values=None if values is None else self._launcher.floats(values),
            blocks=blocks,
            count=len(blocks),
            heads=heads,
            head=head,
        )

    def _relative(
        self, step: steps.Attend, head: attention.Head, *sources: Tensor
    ) -> attention.RelativeKeys | attention.Bias | None:
        floats, margin = self._launcher.floats, attention.KEYS
        if step.origin is None:
            return None
        if step.bias is not None:
            if id(step.bias) not in self._biases:  # All blocks share one table.
                self._biases[id(step.bias)] = np.pad(step.bias, ((0, 0), (margin, margin)), "edge")
            padded = np.ascontiguousarray(self._biases[id(step.bias)], np.float32)
            last = padded.shape[1] - margin
            return attention.Bias._make((floats(*sources), padded, last, step.origin + margin))
        table, queries = sources
        packed = self._pack_keys(head, (table.rows,), table, None)
        packed = replace(packed, stride=0) if table.width == head.size else packed
        return attention.RelativeKeys._make((floats(queries), packed, table.rows, step.origin))

    def attend(
        self, step: steps.Attend, queries: Tensor, keys: Tensor, values: Tensor, *others: Tensor
    ) -> Rows:
        launcher = self._launcher
        needs_16_bits = self._precision is Precision.BITS_8 and not step.coarse
        precision = Precision.BITS_16 if needs_16_bits else self._precision
        head = attention.head_for(launcher.isa, precision, step.head_size)
        relative = self._relative(step, head, *others)
        ranges = _query_ranges(queries.segments, keys.segments)
        return launcher.launch(
            attention.attend,
            queries.rows,
            queries.width * FLOAT,
            queries=launcher.floats(queries),
            packed=self._pack_keys(head, keys.segments, keys, values),
            relative=relative,
            ranges=ranges,
            count=len(ranges),
            heads=queries.width // head.size,
            group_size=queries.width // keys.width,
            scale=step.scale,
            causal=step.causal,
            head=head,
        )

    def _pool(self, cache: KVCache) -> dict[str, object]:
        return dict(pool=self._pools[cache], heads=cache.heads, size=range(cache.head_size))

    def cache_write(self, step: steps.CacheWrite, keys: Tensor, values: Tensor) -> Rows:
        launcher = self._launcher
        return launcher.launch(
            cache_write,
            1,
            FLOAT,
            keys=launcher.floats(keys),
            values=launcher.floats(values),
            writes=step.index.writes,
            rows=keys.rows,
            **self._pool(step.cache),
        )

    def cached_attention(
        self, step: steps.CachedAttention, queries: Tensor, *after: Tensor
    ) -> Rows:
        launcher, cache, index = self._launcher, step.cache, step.index
        return launcher.launch(
            cached_attention,
            queries.rows,
            queries.width * FLOAT,
            queries=launcher.floats(queries),
            after=tuple(map(launcher.floats, after)),
            reads=index.reads,
            streams=index.streams,
            positions=index.positions,
            rows=queries.rows,
            group_size=queries.width // cache.width,
            scale=step.scale,
            **self._pool(cache),
        )


@lru_cache(maxsize=8)
def _key_blocks(segments: Segments) -> Indices:
    first, stop, _ = row_ranges(segments, attention.KEYS).T
    return np.stack([first, stop - first], 1)


@lru_cache(maxsize=8)
def _query_ranges(queries: Segments, keys: Segments) -> Indices:
    first, stop, segment = row_ranges(queries, attention.QUERIES).T
    starts = np.cumsum([0, *queries])
    blocks = np.cumsum([0, *(divide_up(length, attention.KEYS) for length in keys)])
    fields = [first, stop - first, first - starts[segment], blocks[segment], np.take(keys, segment)]
    return np.stack(fields, 1, dtype=np.int32)
