"""A decoder block's view of the KV cache."""

from dataclasses import dataclass, field

from speechenc.engines import ops
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.tensor import Tensor


@dataclass
class LayerCache:
    """One block's view of the cache, while a graph is built."""

    memory: KVCache
    places: CacheIndex
    begins_streams: bool
    """Whether each segment is the whole of a new stream, which then needs no cache to attend."""
    source: tuple[KVCache, CacheIndex] | None
    unread: list[Tensor] = field(default_factory=list)
    source_queries: list[Tensor] = field(default_factory=list)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None = None
    ) -> Tensor:
        written = ops.cache_write(keys, values, self.memory, self.places)
        if not self.begins_streams:
            return ops.cached_attention(queries, self.memory, self.places, written, scale=scale)
        self.unread.append(written)
        return ops.attention(queries, keys, values, self.memory.head_size, causal=True, scale=scale)

    def attend_to_source(self, queries: Tensor) -> Tensor:
        assert self.source
        self.source_queries.append(queries)
        return ops.cached_attention(queries, *self.source)
