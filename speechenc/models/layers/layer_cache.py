"""A decoder block's view of the KV cache."""

from dataclasses import dataclass, field

from speechenc.engines import ops
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.tensor import Tensor


@dataclass
class LayerCache:
    """One block's view of the cache, while a graph is built."""

    cache: KVCache
    index: CacheIndex
    is_prefill: bool
    """Whether each segment is the whole of a new stream, which then needs no cache to attend."""
    source: tuple[KVCache, CacheIndex] | None
    writes: list[Tensor] = field(default_factory=list)
    """Cache writes that nothing in the graph reads, so they must be among its outputs."""
    source_queries: list[Tensor] = field(default_factory=list)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None = None
    ) -> Tensor:
        written = ops.cache_write(keys, values, self.cache, self.index)
        if not self.is_prefill:
            return ops.cached_attention(queries, self.cache, self.index, written, scale=scale)
        self.writes.append(written)
        return ops.attention(queries, keys, values, self.cache.head_size, causal=True, scale=scale)

    def attend_to_source(self, queries: Tensor) -> Tensor:
        assert self.source
        self.source_queries.append(queries)
        return ops.cached_attention(queries, *self.source)
