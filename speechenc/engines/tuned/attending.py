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
from speechenc.engines.kernels import attention, cached_attention, rowwise
from speechenc.engines.kernels.compiler import Rows
from speechenc.engines.kernels.instruction_sets import Precision
from speechenc.engines.kernels.layout import divide_up
from speechenc.engines.kv_cache import KVCache
from speechenc.engines.tensor import Segments, Tensor
from speechenc.engines.tuned.launcher import FLOAT, Launcher, Pending, row_ranges


class Attending:
    def __init__(
        self, launcher: Launcher, precision: Precision, pools: Mapping[KVCache, NDArray[Any]]
    ) -> None:
        self._launcher, self._precision, self._pools = launcher, precision, pools
        self._turns: dict[tuple[object, ...], Floats] = {}

    def rotate(self, step: steps.Rotate, x: Tensor) -> Rows:
        key = (step.rotary, step.places, x.segments)
        if key not in self._turns:
            self._turns[key] = self._make_turns(step, x)
        cosines, sines = self._turns[key]
        rotary = step.rotary
        pending = Pending(
            rowwise.rotate,
            dict(
                x=self._launcher.floats(x),
                cosines=cosines,
                sines=sines,
                size=rotary.head_size,
                halves=rotary.halves,
            ),
        )
        return self._launcher.finish(pending, x.segments, x.width)

    def _make_turns(self, step: steps.Rotate, x: Tensor) -> Floats:
        """For each row and each value of a head, the factor on itself and on its partner."""
        size, turned, base, halves = step.rotary
        pair_rates = base ** -(np.arange(0, turned, 2) / turned)
        rates, signs = np.zeros(size, np.float32), np.resize(np.array([-1, 1], np.float32), size)
        rates[:turned] = np.tile(pair_rates, 2) if halves else np.repeat(pair_rates, 2)
        signs = np.sort(signs) if halves else signs
        turns = np.empty((2, x.rows, size), np.float32)
        positions = (
            step.places.positions[: x.rows] if step.places else conv_indices.positions(x.segments)
        )

        def fill() -> None:
            angles = positions.astype(np.float32)[:, None] * rates
            turns[0], turns[1] = np.cos(angles), np.sin(angles) * signs

        if step.places:
            self._launcher.graph.before_each_run.append(fill)
        else:
            fill()
        return turns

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

    def attend(
        self, step: steps.Attend, queries: Tensor, keys: Tensor, values: Tensor, *others: Tensor
    ) -> Rows:
        launcher, relative = self._launcher, None
        is_refined = self._precision is Precision.BITS_8 and not step.coarse
        precision = Precision.BITS_16 if is_refined else self._precision
        head = attention.head_for(launcher.processor, precision, step.head_size)
        if step.origin is not None:
            table, its_queries = others
            packed = self._pack_keys(head, (table.rows,), table, None)
            packed = replace(packed, stride=0) if table.width == head.size else packed
            relative = attention.RelativeKeys._make(
                (launcher.floats(its_queries), packed, table.rows, step.origin)
            )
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
            sharing=queries.width // keys.width,
            scale=step.scale,
            causal=step.causal,
            head=head,
        )

    def _pool(self, memory: KVCache) -> dict[str, object]:
        return dict(pool=self._pools[memory], heads=memory.heads, size=range(memory.head_size))

    def remember(self, step: steps.Remember, keys: Tensor, values: Tensor) -> Rows:
        launcher = self._launcher
        return launcher.launch(
            cached_attention.remember,
            1,
            FLOAT,
            keys=launcher.floats(keys),
            values=launcher.floats(values),
            writes=step.places.writes,
            rows=keys.rows,
            **self._pool(step.memory),
        )

    def recall(self, step: steps.Recall, queries: Tensor, *after: Tensor) -> Rows:
        launcher, memory, places = self._launcher, step.memory, step.places
        return launcher.launch(
            cached_attention.recall,
            queries.rows,
            queries.width * FLOAT,
            queries=launcher.floats(queries),
            after=tuple(map(launcher.floats, after)),
            reads=places.reads,
            streams=places.streams,
            positions=places.positions,
            rows=queries.rows,
            sharing=queries.width // (memory.heads * memory.head_size),
            scale=step.scale,
            **self._pool(memory),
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
