"""Every step as a CPU kernel, run by ggml as a custom operation."""

from collections.abc import Hashable, Sequence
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
from speechenc.engines.tuned.outline import Outline
from speechenc.engines.tuned.panels import Panels, pack, precision_of
from speechenc.engines.tuned.plan import Plan
from speechenc.engines.weights import Matrix

_MOST_PLANS = 32
"""Transcribing in batches needs about twenty. Each takes 1 to 2 kB per node."""


class TunedLowering:
    def __init__(self, isa: InstructionSet, threads: int) -> None:
        self.name = isa.name
        self._isa, self._threads = isa, threads
        self._precision = Precision.FLOAT
        self._panels: dict[Matrix, Panels] = {}
        self._pools: dict[KVCache, NDArray[Any]] = {}
        self._plans: dict[Plan, Hashable] = {}
        """The key of each one's outline. The last was used last."""

    def prepare(self, matrices: Sequence[Matrix], key: str | None) -> None:
        is_decoder = bool(self._panels)
        if not is_decoder:  # A decoder that is loaded later must not change the encoder.
            self._precision = precision_of(matrices)
        self._panels |= pack(self._isa, matrices, key, is_decoder)

    def allocate(self, cache: KVCache, former: KVCache | None = None) -> None:
        """Make a pool with a row per head, to be read in one sweep. Unused pages cost nothing."""
        size = cache.rows * 2 * cache.head_size + self._isa.lanes
        kind = np.float32 if self._precision is Precision.FLOAT else np.float16
        self._pools[cache] = np.empty((cache.heads, size), kind)
        if former:
            self._pools[cache][:, : self._pools[former].shape[1]] = self._pools[former]

    def release(self, cache: KVCache) -> None:
        self._pools.pop(cache, None)

    def lower(self, graph: Graph, outputs: Sequence[Tensor]) -> list[Node]:
        outline = Outline(outputs)
        for plan, key in reversed(self._plans.items()):
            if key == outline.key and (nodes := plan.bind(graph, outline)) is not None:
                self._plans[plan] = self._plans.pop(plan)
                return nodes
        if len(self._plans) >= _MOST_PLANS:
            self._forget(next(iter(self._plans)))
        plan = self._record(outline)
        self._plans[plan] = outline.key
        nodes = plan.bind(graph, outline)
        assert nodes is not None
        return nodes

    def _record(self, outline: Outline) -> Plan:
        plan = Plan(self._isa, outline)
        launcher = Launcher(plan, self._isa, self._threads)
        attention = AttentionBuilder(launcher, self._precision, self._pools)
        try:
            plan.finish(GraphBuilder(launcher, attention, self._panels).lower(plan.tensors))
        except BaseException:
            plan.close()
            raise
        return plan

    def _forget(self, plan: Plan) -> None:
        del self._plans[plan]
        plan.close()

    def close(self) -> None:
        for plan in list(self._plans):
            self._forget(plan)
        self._panels.clear()
        self._pools.clear()
