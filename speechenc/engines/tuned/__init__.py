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
from speechenc.engines.tuned.attending import Attending
from speechenc.engines.tuned.launcher import Launcher
from speechenc.engines.tuned.lowering import Lowering
from speechenc.engines.tuned.panels import Panels, pack, precision_of
from speechenc.engines.weights import Matrix


class TunedForm:
    def __init__(self, processor: InstructionSet, threads: int) -> None:
        self.name = processor.name
        self._processor, self._threads = processor, threads
        self._precision = Precision.FLOAT
        self._panels: dict[Matrix, Panels] = {}
        self._pools: dict[KVCache, NDArray[Any]] = {}

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        if not self._panels:  # A decoder that is loaded later must not change the encoder.
            self._precision = precision_of(matrices)
        self._panels |= pack(self._processor, matrices, key)

    def allocate(self, memory: KVCache) -> None:
        """Head after head, so that each is read in one sweep. Pages cost nothing until used."""
        size = memory.rows * 2 * memory.head_size + self._processor.lanes
        kind = np.float32 if self._precision is Precision.FLOAT else np.float16
        self._pools[memory] = np.empty((memory.heads, size), kind)

    def release(self, memory: KVCache) -> None:
        self._pools.pop(memory, None)

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        launcher = Launcher(graph, self._processor, self._threads)
        attending = Attending(launcher, self._precision, self._pools)
        return Lowering(launcher, attending, self._panels).lower(outputs)

    def close(self) -> None:
        self._panels.clear()
        self._pools.clear()
