"""ggml's scheduler: it gives each node to the device or, failing that, to the CPU."""

import ctypes
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from speechenc.engines.devices import Device, find_device, thread_setter
from speechenc.engines.graph import Graph
from speechenc.engines.native import Node, explain_aborts, ggml
from speechenc.errors import DeviceError

_ONLY_VIEWS = {
    getattr(ggml, f"GGML_OP_{name}") for name in ("NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
}
_UNWATCHED = ggml.ggml_backend_sched_eval_callback()


def computing_nodes(nodes: Any) -> Iterator[Node]:
    every = (ggml.ggml_graph_node(nodes, index) for index in range(ggml.ggml_graph_n_nodes(nodes)))
    return (node for node in every if node[0].op not in _ONLY_VIEWS)


def _ask_for_huge_pages(buffer: int) -> None:
    """Back a buffer with huge pages where Linux has them, which costs far fewer faults."""
    if advice := getattr(mmap, "MADV_HUGEPAGE", None):
        start = ggml.ggml_backend_buffer_get_base(buffer)
        size = ggml.ggml_backend_buffer_get_size(buffer) + start % mmap.PAGESIZE
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        ctypes.CDLL(None).madvise(page, ctypes.c_size_t(size), advice)


class Scheduler:
    def __init__(self, device: Device, threads: Mapping[str, int]) -> None:
        self._device, self._handle, self._capacity = device, None, 0
        self.backends: list[int] = []
        """The device's backend, and last the CPU's."""
        if not device.is_cpu:
            explain_aborts()
        for each in dict.fromkeys([device, find_device("cpu")]):
            if not (backend := ggml.ggml_backend_dev_init(each.handle, None)):
                raise DeviceError(f"{each.name}: cannot start; is its memory in use elsewhere?")
            self.backends.append(backend)
            if each.backend in threads:
                thread_setter(each.backend)(backend, threads[each.backend])

    @property
    def held(self) -> int:
        """The bytes of the device's memory that graphs work in."""
        return int(ggml.ggml_backend_sched_get_buffer_size(self._handle, self.backends[0]))

    def reserve(self, graph: Graph, outputs: Sequence[Node]) -> bool:
        """Plan a graph's memory and get it. Returns whether the graph is still fit to allocate.

        Left to `allocate`, ggml would crash when memory runs out. It would also lay a graph out by
        the last one's plan if their sizes merely agree, overlaying tensors that are both in use.
        """
        size = 2 * graph.capacity  # Each node may bring a weight.
        if size > self._capacity:
            self._free()
            backends = (ctypes.c_void_p * len(self.backends))(*self.backends)
            self._handle = ggml.ggml_backend_sched_new(
                backends, None, len(backends), size, False, True
            )
            self._capacity = size
        if not ggml.ggml_backend_sched_reserve(self._handle, self._expand(graph, outputs)):
            raise self._out_of_memory()
        # Where it splits a graph between two memories, it points nodes at copies that are now gone.
        return not (self._device.is_gpu and self._is_split)

    def allocate(self, graph: Graph, outputs: Sequence[Node]) -> Any:
        """The `ggml_cgraph` of the graph that was last reserved, or of one just like it."""
        nodes = self._expand(graph, outputs)
        if not ggml.ggml_backend_sched_alloc_graph(self._handle, nodes):
            raise self._out_of_memory()
        if self._device.is_cpu:
            _ask_for_huge_pages(outputs[0][0].buffer)
        return nodes

    def _expand(self, graph: Graph, outputs: Sequence[Node]) -> Any:
        ggml.ggml_backend_sched_reset(self._handle)
        if self._device.is_gpu:  # Else they would live on the host, and be copied at every run.
            for node in (*graph.leaves, *outputs):
                ggml.ggml_backend_sched_set_tensor_backend(self._handle, node, self.backends[0])
        return graph.expand(outputs, self._capacity)

    def _out_of_memory(self) -> DeviceError:
        self._free()
        return DeviceError(f"{self._device.name}: out of memory; try a smaller --chunk")

    @property
    def _is_split(self) -> bool:
        return bool(ggml.ggml_backend_sched_get_n_splits(self._handle) > 1)

    def falls_back(self, node: Node) -> bool:
        backend = ggml.ggml_backend_sched_get_tensor_backend(self._handle, node)
        return bool(backend != self.backends[0])

    def fallbacks(self, nodes: Any) -> Iterator[Node]:
        """The nodes of the allocated graph that the CPU runs in the device's place."""
        if self._device.is_cpu or (self._device.is_gpu and not self._is_split):
            return iter(())
        return filter(self.falls_back, computing_nodes(nodes))

    def compute(self, nodes: Any, after_each: Callable[[Node], None] | None = None) -> int:
        """Run a graph and return ggml's status. `after_each` is called with each finished node."""

        def watch(node: Node, is_asking: bool, _: object) -> bool:
            if is_asking:
                return node[0].op not in _ONLY_VIEWS
            # An RPC server reports nothing, but answers only when it is done.
            ggml.ggml_backend_tensor_get(node, ctypes.byref(ctypes.c_char()), 0, 1)
            assert after_each
            after_each(node)
            return True

        callback = ggml.ggml_backend_sched_eval_callback(watch) if after_each else _UNWATCHED
        ggml.ggml_backend_sched_set_eval_callback(self._handle, callback, None)
        return int(ggml.ggml_backend_sched_graph_compute(self._handle, nodes))

    def _free(self) -> None:
        ggml.ggml_backend_sched_free(self._handle)
        self._handle, self._capacity = None, 0

    def close(self) -> None:
        self._free()
        while self.backends:
            ggml.ggml_backend_free(self.backends.pop())
