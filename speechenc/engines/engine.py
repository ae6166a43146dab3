"""Running a model's graphs on a device."""

import ctypes
import itertools
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.devices import Device, find_device
from speechenc.engines.graph import Form, Graph, upload
from speechenc.engines.memory import Memory, Places
from speechenc.engines.native import Node, ggml
from speechenc.engines.tensor import Input, Segments, Tensor
from speechenc.engines.threads import default_threads
from speechenc.engines.weights import Matrix
from speechenc.engines.worker import Worker
from speechenc.errors import DeviceError, UsageError

MOST_THREADS = 512  # ggml's own limit.

Result = TypeVar("Result")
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
        self._worker = Worker(self._backends[-1])
        self._scheduler: int | None = None
        self._capacity = 0
        self._program: _Program | None = None

    @property
    def path(self) -> str:
        """Which kernels run: an instruction set, or `stock`."""
        return self._form.name

    def exclusively(self, job: Callable[[], Result]) -> Result:
        """Run a job that needs many passes with no other thread's in between. Ctrl-C stops it."""
        if not self._backends:
            raise UsageError("the model has been closed")
        return self._worker.call(job)

    def interrupt(self) -> None:
        """Stop the job that is running, as Ctrl-C would on the thread that waits for it."""
        self._worker.interrupt()

    def prepare(self, matrices: Sequence[Matrix], key: str | None = None) -> None:
        self._form.prepare(matrices, key)

    @contextmanager
    def holding(self, memories: Sequence[Memory]) -> Iterator[None]:
        """Give caches room on the device. Use it within `exclusively`."""
        try:
            for memory in memories:
                self._form.allocate(memory)
            yield
        finally:
            self._discard_program()
            for memory in memories:
                self._form.release(memory)

    def run(
        self,
        name: Hashable,
        forward: Forward,
        clips: Sequence[Floats],
        places: tuple[Places, ...] = (),
    ) -> list[list[Floats]]:
        """Pack `[rows, width]` clips into one pass, and return each clip's outputs.

        `forward` is only called when `name`, the shapes or the `places` are not the last run's.
        """
        return self.exclusively(partial(self._run, name, forward, clips, places))

    def _run(
        self, name: Hashable, forward: Forward, clips: Sequence[Floats], places: tuple[Places, ...]
    ) -> list[list[Floats]]:
        segments, width = tuple(map(len, clips)), clips[0].shape[1]
        rows = np.ascontiguousarray(clips[0] if len(clips) == 1 else np.concatenate(clips), "f4")
        program, key = self._program, (name, segments, width, places)
        if program is None or program.key != key:
            program = self._build(key, forward, Tensor(Input(), (), segments, width))
        for each in places:
            each.check(len(rows))
        upload(program.input, rows)
        for refresh in program.graph.before_each_run:
            refresh()
        status = ggml.ggml_backend_sched_graph_compute(self._scheduler, program.nodes)
        if self._worker.is_stopping:
            raise KeyboardInterrupt
        if status != ggml.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.device.name}: {ggml.ggml_status_to_string(status).decode()}")
        outputs = [_download(*output) for output in program.outputs]
        return [list(each) for each in zip(*outputs, strict=True)]

    def _build(self, key: Hashable, forward: Forward, source: Tensor) -> _Program:
        self._discard_program()
        graph = Graph()
        try:
            tensors = forward(source)
            outputs = self._form.lower(graph, tensors)
            self._reserve(graph)
            nodes = graph.expand(outputs, self._capacity)
            if not ggml.ggml_backend_sched_alloc_graph(self._scheduler, nodes):
                self._free_scheduler()
                raise DeviceError(f"{self.device.name}: out of memory; try a smaller --chunk")
            for node, values in graph.constants:
                upload(node, values)
        except BaseException:
            graph.close()
            raise
        shapes = [
            (n, t.segments, t.width) for n, t in zip(outputs, tensors, strict=True) if t.has_values
        ]
        self._program = _Program(key, graph, nodes, graph.inputs[source], shapes)
        return self._program

    def _reserve(self, graph: Graph) -> None:
        """Have a clean scheduler with room for the graph. Keeping one keeps its buffers."""
        nodes = 2 * graph.capacity  # Each node may bring a weight.
        if nodes > self._capacity:
            self._free_scheduler()
            backends = (ctypes.c_void_p * len(self._backends))(*self._backends)
            self._scheduler = ggml.ggml_backend_sched_new(
                backends, None, len(backends), nodes, False, True
            )
            self._capacity = nodes
        # ggml would lay out the next graph by the last one's plan if their sizes merely agree,
        # overlaying tensors that are both in use. Planning for an empty graph makes it forget.
        ggml.ggml_backend_sched_reset(self._scheduler)
        ggml.ggml_backend_sched_reserve(self._scheduler, graph.expand([], 1))

    def _free_scheduler(self) -> None:
        ggml.ggml_backend_sched_free(self._scheduler)
        self._scheduler, self._capacity = None, 0

    def _discard_program(self) -> None:
        program, self._program = self._program, None
        if program:
            program.graph.close()

    def close(self) -> None:
        self._worker.close()
        self._free_scheduler()
        self._discard_program()
        self._form.close()
        while self._backends:
            ggml.ggml_backend_free(self._backends.pop())


def _download(node: Node, segments: Segments, width: int) -> list[Floats]:
    values = np.empty((sum(segments), width), np.float32)
    ggml.ggml_backend_tensor_get(node, values.ctypes.data, 0, values.nbytes)
    bounds = itertools.pairwise(itertools.accumulate(segments, initial=0))
    return [values[start:stop] for start, stop in bounds]


def _choose_form(device: Device, threads: int, kernels: str | None) -> Form:
    kernels = kernels or os.environ.get("SPEECHENC_KERNELS")
    if device.is_cpu and kernels != "stock":
        from speechenc.engines.kernels.processors import find_processor

        if processor := find_processor(kernels):
            from speechenc.engines.tuned import TunedForm

            return TunedForm(processor, threads)
    from speechenc.engines.stock import StockForm

    return StockForm(device)
