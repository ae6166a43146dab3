"""Running a model's graphs on a device."""

import ctypes
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.devices import Device, find_device
from speechenc.engines.graph import Arena, Form, Graph, upload
from speechenc.engines.native import Node, ggml
from speechenc.engines.tensor import Input, Segments, Tensor
from speechenc.engines.threads import default_threads
from speechenc.engines.weights import Matrix
from speechenc.errors import DeviceError, UsageError

MOST_THREADS = 512  # ggml's own limit.

Forward = Callable[[Tensor], Sequence[Tensor]]


@dataclass
class _Program:
    """A graph with its memory allocated, ready to run again on inputs of the same shape."""

    key: Hashable
    graph: Graph
    nodes: Any
    input: Node
    outputs: list[tuple[Node, Segments, int]]


class Engine:
    """One model's weights and graph on one device. Calls from several threads take turns."""

    def __init__(
        self, device: str = "auto", threads: int | None = None, kernels: str | None = None
    ) -> None:
        self.threads = default_threads() if threads is None else threads
        if not 1 <= self.threads <= MOST_THREADS:
            raise UsageError(f"threads must be from 1 to {MOST_THREADS}, not {threads}")
        self.device = find_device(device)
        self._form = _choose_form(self.device, self.threads, kernels)
        # The scheduler wants the CPU last: it takes whatever the device cannot run.
        present = dict.fromkeys([self.device, find_device("cpu")])
        self._backends = [ggml.ggml_backend_dev_init(each.handle, None) for each in present]
        ggml.ggml_backend_cpu_set_n_threads(self._backends[-1], self.threads)
        self._worker = _Worker(self._backends[-1])
        self._scheduler: int | None = None
        self._capacity = 0
        self._program: _Program | None = None
        self._lock = threading.Lock()

    @property
    def path(self) -> str:
        """Which kernels run: an instruction set, or `stock`."""
        return self._form.name

    def prepare(self, matrices: Sequence[Matrix], key: str | None = None) -> None:
        self._form.prepare(matrices, key)

    def run(self, name: Hashable, forward: Forward, clips: Sequence[Floats]) -> list[list[Floats]]:
        """Pack `[rows, width]` clips into one pass, and return each clip's outputs.

        `forward` is only called when `name` or the shapes differ from those of the last run.
        """
        segments, width = tuple(map(len, clips)), clips[0].shape[1]
        rows = np.ascontiguousarray(clips[0] if len(clips) == 1 else np.concatenate(clips), "f4")
        with self._lock:
            if not self._backends:
                raise UsageError("the model has been closed")
            program, key = self._program, (name, segments, width)
            if program is None or program.key != key:
                program = self._build(key, forward, Tensor(Input(), (), segments, width))
            upload(program.input, rows)
            status = self._worker.compute(self._scheduler, program.nodes)
            if status != ggml.GGML_STATUS_SUCCESS:
                reason = ggml.ggml_status_to_string(status).decode()
                raise DeviceError(f"{self.device.name}: {reason}")
            outputs = [_download(*output) for output in program.outputs]
        return [list(each) for each in zip(*outputs, strict=True)]

    def _build(self, key: Hashable, forward: Forward, source: Tensor) -> _Program:
        self._discard_program()
        graph = Graph()
        try:
            tensors = forward(source)
            outputs = self._form.lower(graph, tensors)
            self._reserve(2 * graph.capacity)  # Each node may bring a weight.
            nodes = graph.expand(outputs, self._capacity)
            if not ggml.ggml_backend_sched_alloc_graph(self._scheduler, nodes):
                self._free_scheduler()
                raise DeviceError(f"{self.device.name}: out of memory; try a smaller --chunk")
            for node, values in graph.constants:
                upload(node, values)
        except BaseException:
            graph.close()
            raise
        shapes = [(n, t.segments, t.width) for n, t in zip(outputs, tensors, strict=True)]
        self._program = _Program(key, graph, nodes, graph.inputs[source], shapes)
        return self._program

    def _reserve(self, nodes: int) -> None:
        """Have a clean scheduler for that many nodes. Keeping one keeps its buffers."""
        if nodes > self._capacity:
            self._free_scheduler()
            backends = (ctypes.c_void_p * len(self._backends))(*self._backends)
            self._scheduler = ggml.ggml_backend_sched_new(
                backends, None, len(backends), nodes, False, True
            )
            self._capacity = nodes
        ggml.ggml_backend_sched_reset(self._scheduler)

    def _free_scheduler(self) -> None:
        ggml.ggml_backend_sched_free(self._scheduler)
        self._scheduler, self._capacity = None, 0

    def _discard_program(self) -> None:
        program, self._program = self._program, None
        if program:
            program.graph.close()

    def close(self) -> None:
        with self._lock:
            self._worker.close()
            self._free_scheduler()
            self._discard_program()
            self._form.close()
            while self._backends:
                ggml.ggml_backend_free(self._backends.pop())


def _download(node: Node, segments: Segments, width: int) -> list[Floats]:
    values = np.empty((sum(segments), width), np.float32)
    ggml.ggml_backend_tensor_get(node, values.ctypes.data, 0, values.nbytes)
    return [values] if len(segments) == 1 else np.split(values, np.cumsum(segments[:-1]))


def _choose_form(device: Device, threads: int, kernels: str | None) -> Form:
    kernels = kernels or os.environ.get("SPEECHENC_KERNELS")
    if device.is_cpu and kernels != "stock":
        from speechenc.engines.kernels.processors import find_processor

        if processor := find_processor(kernels):
            from speechenc.engines.tuned import TunedForm

            return TunedForm(processor, threads)
    from speechenc.engines.stock import StockForm

    return StockForm(device)


class _Worker:
    """Computes on another thread, so that the caller's can take Ctrl-C and stop the graph."""

    def __init__(self, cpu_backend: int) -> None:
        # ggml polls a callback between nodes. One in Python would take the GIL each time, so it
        # gets a native getter of the right signature, and an empty context's field as the flag.
        self._arena = Arena()
        self._flag = self._arena.context(0)
        is_raised = ctypes.cast(ggml.ggml_get_no_alloc, ggml.ggml_abort_callback)
        ggml.ggml_backend_cpu_set_abort_callback(cpu_backend, is_raised, self._flag)
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="speechenc")

    def compute(self, scheduler: int | None, nodes: Any) -> int:
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._start()
        ggml.ggml_set_no_alloc(self._flag, False)
        try:
            status: int = self._thread.submit(
                ggml.ggml_backend_sched_graph_compute, scheduler, nodes
            ).result()
        except BaseException:
            ggml.ggml_set_no_alloc(self._flag, True)
            wait([self._thread.submit(int)])
            raise
        return status

    def close(self) -> None:
        self._thread.shutdown()
        self._arena.close()
