"""Every step in ggml's own operations: what GPUs run, and the oracle for the tuned kernels."""

from collections.abc import Sequence

from speechenc.engines.buffers import Buffers
from speechenc.engines.graph import Graph
from speechenc.engines.kv_cache import KVCache
from speechenc.engines.native import Node
from speechenc.engines.stock.abilities import abilities_of
from speechenc.engines.stock.attention_builder import AttentionBuilder
from speechenc.engines.stock.builder import GraphBuilder
from speechenc.engines.stock.flash import flash_size
from speechenc.engines.stock.resident import ResidentCache, ResidentWeights
from speechenc.engines.stock.shaping import Shaping
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Matrix


class StockLowering:
    name = "stock"

    def __init__(self, buffers: Buffers) -> None:
        self._buffers, self._is_exact = buffers, True
        self._weights = ResidentWeights(buffers)
        self._pools: dict[KVCache, ResidentCache] = {}

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        # Some files keep their convolutions in 16 bits, even where all else is float32.
        self._is_exact &= all(matrix.is_float32 for matrix in matrices if matrix.taps == 1)
        for matrix in matrices:
            self._weights.matrix(matrix)

    def _flash_size(self, head_size: int) -> int | None:
        """The padded head size for flash attention, or `None`: `f32` rules out its 16 bits."""
        return None if self._is_exact else flash_size(self._buffers.device, head_size)

    def allocate(self, cache: KVCache, former: KVCache | None = None) -> None:
        self._pools[cache] = ResidentCache(self._buffers, cache, self._flash_size(cache.head_size))
        if former:
            self._pools[cache].copy_from(self._pools[former])

    def release(self, cache: KVCache) -> None:
        if pool := self._pools.pop(cache, None):
            pool.close()

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        shaping = Shaping(graph, abilities_of(self._buffers.device))
        attention = AttentionBuilder(shaping, self._pools, self._flash_size)
        return GraphBuilder(shaping, attention, self._weights).lower(outputs)

    def close(self) -> None:
        for cache in list(self._pools):
            self.release(cache)
        self._weights.close()
