"""Every step as a CPU kernel, run by ggml as a custom operation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.engines.graph import Graph
from speechenc.engines.kernels.instruction_sets import InstructionSet, Precision
from speechenc.engines.kv_cache import KVCache
from speechenc.engines.native import Node
from speechenc.engines.tensor import Tensor
from speechenc.engines.tuned.attention_builder import AttentionBuilder
from speechenc.engines.tuned.builder import GraphBuilder
from speechenc.engines.tuned.launcher import Launcher
from speechenc.engines.tuned.panels import Panels, pack, precision_of
from speechenc.engines.weights import Matrix


class TunedLowering:
    def __init__(self, isa: InstructionSet, threads: int) -> None:
        self.name = isa.name
        self._isa, self._threads = isa, threads
        self._precision = Precision.FLOAT
        self._panels: dict[Matrix, Panels] = {}
        self._pools: dict[KVCache, NDArray[Any]] = {}

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        is_decoder = bool(self._panels)
        if not is_decoder:  # A decoder that is loaded later must not change the encoder.
            self._precision = precision_of(matrices)
        self._panels |= pack(self._isa, matrices, key, is_decoder)

    def allocate(self, cache: KVCache) -> None:
        """Make a pool with a row per head, to be read in one sweep. Unused pages cost nothing."""
        size = cache.rows * 2 * cache.head_size + self._isa.lanes
        kind = np.float32 if self._precision is Precision.FLOAT else np.float16
        self._pools[cache] = np.empty((cache.heads, size), kind)

    def release(self, cache: KVCache) -> None:
        self._pools.pop(cache, None)

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        launcher = Launcher(graph, self._isa, self._threads)
        attention = AttentionBuilder(launcher, self._precision, self._pools)
        return GraphBuilder(launcher, attention, self._panels).lower(outputs)

    def close(self) -> None:
        self._panels.clear()
        self._pools.clear()
