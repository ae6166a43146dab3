"""The steps of attention as kernels: rotary positions, whole segments, and the cache."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import accumulate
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
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.tensor import Rotary, Segments, Tensor
from speechenc.engines.tuned.launcher import Launcher, row_ranges
from speechenc.engines.tuned.plan import FLOAT
from speechenc.engines.tuned.tracing import derive, length, traced


class AttentionBuilder:
    def __init__(
        self, launcher: Launcher, precision: Precision, pools: Mapping[KVCache, NDArray[Any]]
    ) -> None:
        self._launcher, self._precision, self._pools = launcher, precision, pools

    def rotate(self, step: steps.Rotate, x: Tensor) -> Rows:
        if step.index is None:
            table = _rotation_table(step.rotary, derive(conv_indices.positions, x.segments))
        else:
            positions = derive(_positions, step.index, x.rows)
            table = _rotation_table(step.rotary, positions)
            self._launcher.plan.before_each_run(_fill_rotations, table, step.rotary, positions)
        tables = dict(cosines=table[0], sines=table[1], size=step.rotary.head_size)
        rows, halves = self._launcher.floats(x), step.rotary.halves
        return self._launcher.plain(x, rowwise.rotate, x=rows, **tables, halves=halves)

    def _pack_keys(
        self, head: attention.Head, segments: Segments, keys: Tensor, values: Tensor | None
    ) -> Rows:
        blocks, heads = _key_blocks(segments), keys.width // head.size
        return self._launcher.launch(
            attention.pack_keys,
            heads,
            length(blocks) * (head.keys_bytes if values is None else head.block_bytes),
            "B",
            keys=self._launcher.floats(keys),
            values=None if values is None else self._launcher.floats(values),
            blocks=blocks,
            count=length(blocks),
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
            padded = _padded(step.bias, margin)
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
            count=length(ranges),
            heads=queries.width // head.size,
            group_size=queries.width // keys.width,
            scale=step.scale,
            causal=step.causal,
            head=head,
        )

    def _pool(self, cache: KVCache) -> dict[str, object]:
        pool = derive(self._pools.__getitem__, cache)
        return dict(pool=pool, heads=cache.heads, size=derive(range, cache.head_size))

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


def _positions(index: CacheIndex, rows: int) -> Indices:
    return index.positions[:rows]


@cache
def _rates_and_signs(rotary: Rotary) -> tuple[Floats, Floats]:
    size, rotated, base, halves = rotary
    pair_rates = base ** -(np.arange(0, rotated, 2) / rotated)
    rates, minus_plus = np.zeros(size, np.float32), np.array([-1, 1], np.float32)
    rates[:rotated] = np.tile(pair_rates, 2) if halves else np.repeat(pair_rates, 2)
    return rates, np.repeat(minus_plus, size // 2) if halves else np.tile(minus_plus, size // 2)


def _fill_rotations(table: Floats, rotary: Rotary, positions: Indices) -> None:
    rates, signs = _rates_and_signs(rotary)
    angles = positions.astype(np.float32)[:, None] * rates
    table[0], table[1] = np.cos(angles), np.sin(angles) * signs


@traced
def _rotation_table(rotary: Rotary, positions: Indices) -> Floats:
    """`[2, rows, head size]` factors: on each value (cosines), and on its partner (sines)."""
    table = np.empty((2, len(positions), rotary.head_size), np.float32)
    _fill_rotations(table, rotary, positions)
    return table


@traced
def _padded(bias: Floats, margin: int) -> Floats:
    return np.ascontiguousarray(np.pad(bias, ((0, 0), (margin, margin)), "edge"), np.float32)


@traced
def _key_blocks(segments: Segments) -> Indices:
    ranges = row_ranges(segments, attention.KEYS).tolist()
    return np.array([(first, stop - first) for first, stop, _ in ranges], np.int32)


@traced
def _query_ranges(queries: Segments, keys: Segments) -> Indices:
    starts = list(accumulate(queries, initial=0))
    blocks = list(accumulate((divide_up(rows, attention.KEYS) for rows in keys), initial=0))
    ranges = [
        (first, stop - first, first - starts[segment], blocks[segment], keys[segment])
        for first, stop, segment in row_ranges(queries, attention.QUERIES).tolist()
    ]
    return np.array(ranges, np.int32)
