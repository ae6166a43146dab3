"""Streams of tokens through a decoder. Those of any clips share its passes, and one KV cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import conv_indices, ops
from speechenc.engines.batching.jobs import Request
from speechenc.engines.engine import Engine
from speechenc.engines.kv_cache import CacheIndex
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

    clip: ClipStreams
    tokens: Sequence[int]
    streams: Sequence[int]
    positions: Sequence[int]
    writes: Sequence[int]
    scored: Sequence[int]
    """Which of the tokens are to get logits."""


class _Source(NamedTuple):
    frames: Floats
    writes: Indices
    watched: int
    """For how many of the first frames the watched blocks' keys are wanted."""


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
    def opened(self) -> Iterator[ClipStreams]:
        streams = ClipStreams(self)
        try:
            yield streams
        finally:
            self.tokens.give_back(np.array(streams.borrowed, np.int32))
            self.sources.give_back(streams.source)

    def close(self) -> None:
        self.tokens.close()
        self.sources.close()

    def cache_sources(self, items: list[_Source]) -> list[list[Floats]]:
        clips, rows, counts = zip(*items, strict=True)
        writes = np.concatenate(rows)
        zeros = np.zeros_like(writes)
        index = self.sources.index([writes[:1]], zeros, zeros, writes)

        def forward(frames: Tensor) -> list[Tensor]:
            pairs = self.network.source_keys(frames)
            blocks = zip(pairs, self.sources.caches, strict=True)
            outputs = [ops.cache_write(*pair, cache, index) for pair, cache in blocks]
            if self._watched_blocks:
                firsts = np.cumsum(frames.segments) - frames.segments
                table = np.repeat(firsts, counts) + conv_indices.positions(counts)
                table = table.astype(np.int32)
                outputs += [ops.lookup(pairs[n][0], table, counts) for n in self._watched_blocks]
            return outputs

        keys = self._engine.run(("sources", counts), forward, clips, (index,))
        return keys or [[] for _ in items]

    def prefill(self, items: list[tuple[Floats, Indices]]) -> list[Floats]:
        prompts, rows = zip(*items, strict=True)
        lengths = tuple(map(len, prompts))
        streams, positions = np.repeat(range(len(items)), lengths), conv_indices.positions(lengths)
        index = self.tokens.index(rows, streams, positions, np.concatenate(rows))

        def forward(x: Tensor) -> list[Tensor]:
            caches = [LayerCache(cache, index, True, None) for cache in self.tokens.caches]
            states = self.network.forward(x, caches)
            last = ops.lookup(states, np.cumsum(lengths, dtype=np.int32) - 1, (1,) * len(lengths))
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
        return [
            LayerCache(own, index, False, (cross, source) if source else None)
            for own, cross in blocks
        ]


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

    def attend_to(self, frames: Floats, watched: int = 1) -> Request:
        """Cache the frames that a decoder with cross-attention reads. It comes first.

        Gives each watched block's keys for the first `watched` frames.
        """
        self.source, run = self._decoder.sources.take(len(frames)), self._decoder.cache_sources
        item = _Source(frames, self.source, min(watched, len(frames)))
        return Request(run, run, item, len(frames) / _SOURCE_ROWS)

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
