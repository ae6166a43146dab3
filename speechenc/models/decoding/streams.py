"""Streams of tokens through a decoder. Those of any clips share its passes, and one KV cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple, Protocol

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import conv_indices, ops
from speechenc.engines.batching.jobs import Request
from speechenc.engines.engine import Engine
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.tensor import Tensor
from speechenc.models.decoding.row_pool import RowPool
from speechenc.models.layers.layer_cache import LayerCache

_PAGE = 32
"""The rows that a clip borrows at once. Neighbours are quicker to read."""
_SOURCE_ROWS, _PROMPT_ROWS = 2048, 512
"""In one pass, from several clips. With more, the streams that are under way would stall."""


class TokenNetwork(Protocol):
    depth: int
    key_heads: int
    head_size: int

    def embed(self, tokens: Sequence[int], positions: Indices | None = None) -> Floats:
        """`[tokens, width]` embeddings. Without `positions`, the tokens begin a stream."""

    def source_keys(self, frames: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each block that has cross-attention, its keys and values."""

    def forward(self, x: Tensor, caches: Sequence[LayerCache]) -> Tensor: ...

    def logits(self, x: Tensor) -> Tensor: ...


class _Feed(NamedTuple):
    """One clip's part of a step: a token for each of its streams, or all those of its prompt."""

    clip: "ClipStreams"
    tokens: Sequence[int]
    streams: Sequence[int]
    positions: Sequence[int]
    writes: Sequence[int]
    scored: Sequence[int]
    """Which of the tokens are to get logits."""


class _Glance(NamedTuple):
    token: int
    views: Sequence[Indices]
    """The rows of the source cache that each sees."""
    writes: Indices


class SharedDecoder:
    """A network with its caches. Each of its passes serves the requests of many `ClipStreams`."""

    def __init__(
        self, engine: Engine, network: TokenNetwork, watched_blocks: Sequence[int] = ()
    ) -> None:
        self.network, self._engine, self._watched_blocks = network, engine, watched_blocks
        shape = network.depth, network.key_heads, network.head_size
        self.tokens, self.sources = RowPool(engine, *shape), RowPool(engine, *shape)

    @contextmanager
    def opened(self) -> Iterator["ClipStreams"]:
        streams = ClipStreams(self)
        try:
            yield streams
        finally:
            self.tokens.give_back(np.array(streams.borrowed, np.int32))
            self.sources.give_back(streams.source)

    def close(self) -> None:
        self.tokens.close()
        self.sources.close()

    def cache_sources(self, items: list[tuple[Floats, Indices]]) -> list[None]:
        clips, rows = zip(*items, strict=True)
        writes = np.concatenate(rows)
        index = self.sources.index([writes[:1]], *np.zeros((2, len(writes)), np.int32), writes)

        def forward(frames: Tensor) -> list[Tensor]:
            pairs = zip(self.network.source_keys(frames), self.sources.caches, strict=True)
            return [ops.cache_write(*pair, cache, index) for pair, cache in pairs]

        self._engine.run("sources", forward, clips, (index,))
        return [None] * len(items)

    def prefill(self, items: list[tuple[Floats, Indices]]) -> list[Floats]:
        prompts, rows = zip(*items, strict=True)
        lengths = tuple(map(len, prompts))
        streams, positions = np.repeat(range(len(items)), lengths), conv_indices.positions(lengths)
        index = self.tokens.index(rows, streams, positions, np.concatenate(rows))

        def forward(x: Tensor) -> list[Tensor]:
            caches = [LayerCache(cache, index, True, None) for cache in self.tokens.caches]
            states = self.network.forward(x, caches)
            last = ops.lookup(states, np.cumsum(lengths) - 1, (1,) * len(lengths))
            return [self.network.logits(last), *(each for cache in caches for each in cache.writes)]

        return [logits for [logits] in self._engine.run("prefill", forward, prompts, (index,))]

    def step(self, feeds: list[_Feed]) -> list[Floats]:
        reads: list[Indices] = []
        tokens, streams, positions, writes, scored, owners = (list[int]() for _ in range(6))
        for number, feed in enumerate(feeds):
            scored += [len(tokens) + row for row in feed.scored]
            streams += [len(reads) + stream for stream in feed.streams]
            owners += [number] * len(feed.tokens)
            tokens += feed.tokens
            positions += feed.positions
            writes += feed.writes
            reads += feed.clip.reads
        indices = [self.tokens.index(reads, streams, positions, writes)]
        if len((sources := [feed.clip.source for feed in feeds])[0]):
            indices.append(
                self.sources.index(sources, owners, [len(sources[n]) - 1 for n in owners])
            )
        chosen = None if scored == [*range(len(tokens))] else tuple(scored)

        def forward(x: Tensor) -> list[Tensor]:
            caches = self._caches(*indices)
            states = [self.network.forward(x, caches)]
            states += [each for n in self._watched_blocks for each in caches[n].source_queries]
            if chosen:
                table = np.array(chosen, np.int32)
                states = [ops.lookup(each, table, (len(table),)) for each in states]
            return [self.network.logits(states[0]), *states[1:]]

        rows = self.network.embed(tokens, indices[0].positions)
        [(logits, *watched)] = self._engine.run(("step", chosen), forward, [rows], tuple(indices))
        queries, found, first = np.concatenate(watched, 1) if watched else (), [], 0
        for feed in feeds:
            own = slice(first, first := first + len(feed.scored))
            feed.clip.source_queries.extend(queries[own])
            found.append(logits[own])
        return found

    def glance(self, head: Callable[[Tensor], Tensor], items: list[_Glance]) -> list[Floats]:
        views = [view for item in items for view in item.views]
        tokens = [item.token for item in items for _ in item.views]
        each, zeros = np.arange(len(views), dtype=np.int32), np.zeros(len(views), np.int32)
        writes = np.concatenate([item.writes for item in items])
        indices = (
            self.tokens.index(list(writes[:, None]), each, zeros, writes),
            self.sources.index(views, each, [len(view) - 1 for view in views]),
        )

        def forward(x: Tensor) -> list[Tensor]:
            return [head(self.network.forward(x, self._caches(*indices)))]

        rows = self.network.embed(tokens, zeros)
        [[states]] = self._engine.run(("glance", head), forward, [rows], indices)
        return np.split(states, np.cumsum([len(item.views) for item in items[:-1]]))

    def _caches(self, index: CacheIndex, source: CacheIndex | None = None) -> list[LayerCache]:
        blocks = zip(self.tokens.caches, self.sources.caches, strict=True)
        return [LayerCache(own, index, False, source and (cross, source)) for own, cross in blocks]


class ClipStreams:
    """The token sequences of one clip, which share their past. Each method gives a `Request`."""

    def __init__(self, decoder: SharedDecoder) -> None:
        self._decoder = decoder
        self.source: Indices = np.zeros(0, np.int32)
        """The rows of its frames in the cache of sources."""
        self.reads: list[Indices] = []
        """For each stream, the rows of its tokens."""
        self.borrowed: list[int] = []
        self._used = 0
        self.source_queries: list[Floats] = []
        """For each row of logits so far, the watched blocks' queries side by side."""

    def _new_rows(self, count: int) -> list[int]:
        first, self._used = self._used, self._used + count
        if (missing := self._used - len(self.borrowed)) > 0:
            self.borrowed += self._decoder.tokens.take(missing + _PAGE).tolist()
        return self.borrowed[first : self._used]

    def attend_to(self, frames: Floats) -> Request:
        """Cache the frames that a decoder with cross-attention reads. It comes first."""
        self.source, run = self._decoder.sources.take(len(frames)), self._decoder.cache_sources
        return Request(run, run, (frames, self.source), len(frames) / _SOURCE_ROWS)

    def begin(self, prompt: Sequence[int], scored: Sequence[int] = (-1,)) -> Request:
        """`[scored, vocabulary]` logits, after those places of a first stream's prompt."""
        count, run = len(prompt), self._decoder.step
        writes, places = self._new_rows(count), [place % count for place in scored]
        self.reads = [np.array(writes, np.int32)]
        return Request(run, run, _Feed(self, prompt, [0] * count, range(count), writes, places))

    def prefill(self, prompt: Floats) -> Request:
        """`[1, vocabulary]` logits, after a language model's `[rows, width]` embedded prompt."""
        self.reads, run = [np.array(self._new_rows(len(prompt)), np.int32)], self._decoder.prefill
        return Request(run, run, (prompt, self.reads[0]), len(prompt) / _PROMPT_ROWS)

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> Request:
        """The next logits, once stream `i` is the old stream `parents[i]` and then `tokens[i]`."""
        each, run = range(len(parents)), self._decoder.step
        writes, positions = self._new_rows(len(each)), [len(self.reads[0])] * len(each)
        self.reads = [np.concatenate((self.reads[parents[n]], writes[n : n + 1])) for n in each]
        return Request(run, run, _Feed(self, tokens, each, positions, writes, each))

    def glance(
        self, token: int, views: Sequence[Indices], head: Callable[[Tensor], Tensor]
    ) -> Request:
        """`head` of the state after one token, for each view: the frames that it may see."""
        writes = np.array(self._new_rows(len(views)), np.int32)
        item = _Glance(token, [self.source[frames] for frames in views], writes)
        return Request((self._decoder, head), partial(self._decoder.glance, head), item)


_LEAST_EXTENT = 512


def _blank_index(reads: Indices, rows: int, extent: int) -> CacheIndex:
    streams, positions, writes = np.zeros((3, rows), np.int32)
    return CacheIndex(reads, streams, positions, writes, extent)


def _last_rows(x: Tensor) -> Tensor:
    return ops.lookup(x, np.cumsum(x.segments) - 1, (1,) * len(x.segments))


class Streams:
    """Token sequences that a decoder extends together. Get one from `opened`."""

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
        self._index = _blank_index(np.zeros((count, length), np.int32), self._capacity, 0)
        self._self_caches = [KVCache(self._capacity, *shape) for _ in range(network.depth)]
        self._source_lengths = frames = np.array([len(source) for source in sources], np.int32)
        total = int(frames.sum())
        self._cross_caches = [KVCache(total, *shape) for _ in self._self_caches if sources]
        firsts = frames.cumsum() - frames
        reads = np.minimum(firsts[:, None] + np.arange(frames.max(initial=0)), total - 1)
        self._cross_index = _blank_index(reads.astype(np.int32), max(total, self._capacity), total)
        self._source_ids = self._lengths = np.zeros(0, np.int32)
        self._rows_used = 0
        self.watched_blocks: tuple[int, ...] = ()
        self.source_queries: list[Floats] = []
        """For each row of logits since `begin`, the watched blocks' queries side by side."""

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
        with engine.holding(streams._self_caches + streams._cross_caches):
            if sources:
                streams._cache_sources()
            yield streams

    def _cache_sources(self) -> None:
        index = self._cross_index
        index.writes[: index.extent] = np.arange(index.extent)

        def forward(frames: Tensor) -> list[Tensor]:
            pairs = zip(self.network.source_keys(frames), self._cross_caches, strict=True)
            return [ops.cache_write(*pair, cache, index) for pair, cache in pairs]

        self._engine.run("sources", forward, self._sources, (index,))

    def begin(self, prompts: Sequence[Floats], source_ids: Sequence[int]) -> Floats:
        """`[streams, vocabulary]` logits after starting a stream with each embedded prompt.

        Stream `i` attends to source `source_ids[i]`. Any earlier streams end.
        """
        lengths = tuple(map(len, prompts))
        self._source_ids, self._lengths = np.array(source_ids), np.array(lengths)
        self._rows_used, self.source_queries = 0, []
        streams = np.repeat(np.arange(len(prompts), dtype=np.int32), lengths)
        positions = conv_indices.positions(lengths)
        if self._sources and max(lengths) == 1:  # The graph of the next steps serves this one too.
            return self._run([np.concatenate(prompts)], streams, positions)
        return self._run(prompts, streams, positions, are_prompts=True)

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> Floats:
        """The next logits, once stream `i` is the old stream `parents[i]` and then `tokens[i]`."""
        chosen, count = np.array(parents), len(parents)
        self._index.reads[:count] = self._index.reads[chosen]
        self._source_ids, positions = self._source_ids[chosen], self._lengths[chosen]
        self._lengths = positions + 1
        rows = self.network.embed(tokens, positions)
        return self._run([rows], np.arange(count, dtype=np.int32), positions)

    def glance(
        self, token: int, views: Sequence[tuple[int, Indices]], head: Callable[[Tensor], Tensor]
    ) -> Floats:
        """`head` of the state after one token, for each view: a source, and the frames to see.

        Any streams end.
        """
        count, lengths = len(views), np.array([len(frames) for _, frames in views], np.int32)
        each, zeros = np.arange(count, dtype=np.int32), np.zeros(count, np.int32)
        reads = np.zeros((count, lengths.max()), np.int32)
        for row, (source, frames) in zip(reads, views, strict=True):
            row[: len(frames)] = self._cross_index.reads[source, frames]
        index = CacheIndex(each.reshape(-1, 1), each, zeros, each, count)
        cross_index = CacheIndex(reads, each, lengths - 1, zeros, self._cross_index.extent)

        def forward(x: Tensor) -> list[Tensor]:
            return [head(self.network.forward(x, self._caches(index, cross_index, False)))]

        rows = list(self.network.embed([token] * count, zeros)[:, None])
        outputs = self._engine.run("glance", forward, rows, (index, cross_index))
        return np.concatenate([state for [state] in outputs])

    def _caches(
        self, index: CacheIndex, cross_index: CacheIndex, is_prefill: bool
    ) -> list[LayerCache]:
        sources = [(cache, cross_index) for cache in self._cross_caches]
        blocks = zip_longest(self._self_caches, sources)
        return [LayerCache(cache, index, is_prefill, source) for cache, source in blocks]

    def _run(
        self,
        embedded: Sequence[Floats],
        streams: Indices,
        positions: Indices,
        are_prompts: bool = False,
    ) -> Floats:
        """Logits after each prompt or, for a step, after each row of the one array."""
        rows, first = len(streams), self._rows_used
        self._rows_used += rows
        # The extent grows only as needed, since some lowerings attend to all of it, under a mask.
        if self._rows_used > self._index.extent:
            extent = min(self._capacity, max(_LEAST_EXTENT, 2 * self._rows_used))
            self._index = replace(self._index, extent=extent)
        index, cross_index = self._index, self._cross_index
        index.streams[:rows], index.positions[:rows] = streams, positions
        index.writes[:rows] = np.arange(first, self._rows_used)
        index.reads[streams, positions] = index.writes[:rows]
        if self._sources:
            source_ids = self._source_ids[streams]
            cross_index.streams[:rows] = source_ids
            cross_index.positions[:rows] = self._source_lengths[source_ids] - 1

        def forward(x: Tensor) -> list[Tensor]:
            caches = self._caches(index, cross_index, are_prompts and not self._sources)
            states = [self.network.forward(x, caches)]
            states += [each for n in self.watched_blocks for each in caches[n].source_queries]
            last, *queries = map(_last_rows, states) if are_prompts else states
            writes = [each for cache in caches for each in cache.writes]
            return [self.network.logits(last), *queries, *writes]

        in_use = (index, cross_index) if self._sources else (index,)
        name = "tokens", are_prompts, self.watched_blocks
        outputs = self._engine.run(name, forward, embedded, in_use)
        joined = map(np.concatenate, zip(*outputs, strict=True))
        logits, *queries = outputs[0] if len(outputs) == 1 else joined
        if queries:
            self.source_queries.extend(np.concatenate(queries, 1))
        return logits
