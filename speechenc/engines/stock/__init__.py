"""Every step in ggml's own operations: what GPUs run, and the oracle for the tuned kernels."""

from collections.abc import Sequence

from speechenc.engines.devices import Device
from speechenc.engines.graph import Graph
from speechenc.engines.memory import Memory
from speechenc.engines.native import Node
from speechenc.engines.stock.attending import Attending
from speechenc.engines.stock.lowering import Lowering
from speechenc.engines.stock.resident import ResidentMemory, ResidentWeights
from speechenc.engines.stock.shaping import Shaping
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Matrix


class StockForm:
    name = "stock"

    def __init__(self, device: Device) -> None:
        self._device = device
        self._weights = ResidentWeights(device)
        self._pools: dict[Memory, ResidentMemory] = {}

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        for matrix in matrices:
            self._weights.matrix(matrix)

    def allocate(self, memory: Memory) -> None:
        self._pools[memory] = ResidentMemory(self._device, memory)

    def release(self, memory: Memory) -> None:
        if pool := self._pools.pop(memory, None):
            pool.close()

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        shaping = Shaping(graph)
        return Lowering(shaping, Attending(shaping, self._pools), self._weights).lower(outputs)

    def close(self) -> None:
        self._weights.close()
