"""Streams of tokens through a decoder, a batch at a time, on one KV cache."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import conv_indices, ops
from speechenc.engines.engine import Engine
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.tensor import Tensor
from speechenc.models.layers.layer_cache import LayerCache

_LEAST_EXTENT = 512


class TokenNetwork(Protocol):
    depth: int
    key_heads: int
    head_size: int

    def embed(self, tokens: Sequence[int], positions: Indices | None = None) -> Floats:
        """Without `positions`, the tokens begin a stream."""

    def source_keys(self, frames: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each block that has cross-attention, its keys and values."""

    def forward(self, x: Tensor, caches: Sequence[LayerCache]) -> Tensor: ...

    def logits(self, x: Tensor) -> Tensor: ...


def _places(reads: Indices, rows: int, extent: int) -> CacheIndex:
    streams, positions, writes = np.zeros((3, rows), np.int32)
    return CacheIndex(reads, streams, positions, writes, extent)


class Streams:
    """Made by `opened`. `begin` may be called again, to decode the same sources afresh."""

    def __init__(
        self,
        engine: Engine,
        network: TokenNetwork,
        sources: Sequence[Floats],
        count: int,
        length: int,
    ) -> None:
        self.network, self._engine, self._sources = network, engine, sources
        self._capacity, shape = count * length, (network.key_heads, network.head_size)
        self._places = _places(np.zeros((count, length), np.int32), self._capacity, 0)
        self._own = [KVCache(self._capacity, *shape) for _ in range(network.depth)]
        self._frames = np.array([len(source) for source in sources], np.int32)
        total = int(self._frames.sum())
        self._crossed = [KVCache(total, *shape) for _ in range(network.depth if sources else 0)]
        firsts = self._frames.cumsum() - self._frames
        reads = np.minimum(firsts[:, None] + np.arange(self._frames.max(initial=0)), total - 1)
        self._source_places = _places(reads.astype(np.int32), max(total, self._capacity), total)
        self._owners = self._lengths = np.zeros(0, np.int32)
        self._used = 0

    @classmethod
    @contextmanager
    def opened(
        cls,
        engine: Engine,
        network: TokenNetwork,
        sources: Sequence[Floats],
        count: int,
        length: int,
    ) -> Iterator["Streams"]:
        """Room for `count` streams of `length` tokens. `sources` are frames to cross-attend to."""
        streams = cls(engine, network, sources, count, length)
        with engine.holding(streams._own + streams._crossed):
            if sources:
                streams._remember_sources()
            yield streams

    def _remember_sources(self) -> None:
        places = self._source_places
        places.writes[: places.extent] = np.arange(places.extent)

        def forward(frames: Tensor) -> list[Tensor]:
            pairs = zip(self.network.source_keys(frames), self._crossed, strict=True)
            return [ops.cache_write(*pair, memory, places) for pair, memory in pairs]

        self._engine.run("sources", forward, self._sources, (places,))

    def begin(self, prompts: Sequence[Floats], owners: Sequence[int]) -> Floats:
        """Start a stream for each embedded prompt, on the source that `owners` names for it.

        Returns `[streams, vocabulary]` logits for the next token, as does `advance`.
        """
        return np.concatenate([each[0] for each in self._begin(prompts, owners, False)])

    def source_queries(
        self, prompts: Sequence[Floats], owners: Sequence[int]
    ) -> list[list[Floats]]:
        """For each prompt, every block's `[tokens, width]` queries to the source."""
        return self._begin(prompts, owners, True)

    def _begin(
        self, prompts: Sequence[Floats], owners: Sequence[int], wants_queries: bool
    ) -> list[list[Floats]]:
        lengths = tuple(map(len, prompts))
        self._owners, self._lengths, self._used = np.array(owners), np.array(lengths), 0
        streams = np.repeat(np.arange(len(prompts), dtype=np.int32), lengths)
        return self._run(
            prompts, streams, conv_indices.positions(lengths), not self._sources, wants_queries
        )

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> Floats:
        """Stream `i` becomes the old stream `parents[i]` and then `tokens[i]`. The others end."""
        chosen, count = np.array(parents), len(parents)
        self._places.reads[:count] = self._places.reads[chosen]
        self._owners, positions = self._owners[chosen], self._lengths[chosen]
        self._lengths = positions + 1
        rows = self.network.embed(tokens, positions)
        outputs = self._run(
            list(rows[:, None]), np.arange(count, dtype=np.int32), positions, False, False
        )
        return outputs[0][0] if count == 1 else np.concatenate([each[0] for each in outputs])

    def _run(
        self,
        clips: Sequence[Floats],
        streams: Indices,
        positions: Indices,
        begins: bool,
        wants_queries: bool,
    ) -> list[list[Floats]]:
        rows, first = len(streams), self._used
        self._used += rows
        if self._used > self._places.extent:  # Some forms attend to all of it, under a mask.
            extent = min(self._capacity, max(_LEAST_EXTENT, 2 * self._used))
            self._places = replace(self._places, extent=extent)
        places, crossed = self._places, self._source_places
        places.streams[:rows], places.positions[:rows] = streams, positions
        places.reads[streams, positions] = places.writes[:rows] = np.arange(first, self._used)
        if self._sources:
            crossed.streams[:rows] = owners = self._owners[streams]
            crossed.positions[:rows] = self._frames[owners] - 1

        def forward(x: Tensor) -> list[Tensor]:
            caches = [
                LayerCache(
                    memory, places, begins, (self._crossed[n], crossed) if self._sources else None
                )
                for n, memory in enumerate(self._own)
            ]
            x = self.network.forward(x, caches)
            if wants_queries:
                return [queries for cache in caches for queries in cache.source_queries]
            if x.rows > len(x.segments):
                x = ops.lookup(x, np.cumsum(x.segments) - 1, (1,) * len(x.segments))
            return [self.network.logits(x), *(each for cache in caches for each in cache.unread)]

        in_use = (places, crossed) if self._sources else (places,)
        return self._engine.run(("tokens", begins, wants_queries), forward, clips, in_use)
