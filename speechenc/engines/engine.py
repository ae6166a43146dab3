"""Running a model's graphs on a device."""

import itertools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from speechenc import forks
from speechenc.arrays import Floats
from speechenc.engines import host
from speechenc.engines.batching.batcher import Batcher
from speechenc.engines.buffers import Buffers
from speechenc.engines.devices import Device, backends, build_features, find_device, thread_setter
from speechenc.engines.graph import Graph, Lowering, kind_of, upload
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.meter import Meter, count_operations
from speechenc.engines.native import Node, ggml
from speechenc.engines.scheduler import Scheduler
from speechenc.engines.tensor import Input, Tensor
from speechenc.engines.threads.contention import Contention, SpinningContention
from speechenc.engines.threads.counts import by_backend
from speechenc.engines.threads.numpy_pool import serial_numpy
from speechenc.engines.threads.worker import Worker
from speechenc.engines.weights import Matrix
from speechenc.errors import DeviceError
from speechenc.mapping import MappedFile, Watch
from speechenc.options import Threads

if TYPE_CHECKING:
    from speechenc.engines.kernels.instruction_sets import InstructionSet

Forward = Callable[[Tensor], Sequence[Tensor]]


@dataclass
class _Program:
    """A graph with its memory allocated, ready to run again on inputs of the same shape."""

    key: Hashable
    graph: Graph
    nodes: Any
    input: Node
    tensors: Sequence[Tensor]
    outputs: list[Node]


class Engine:
    """One model's weights and graph on one device. Calls from several threads take turns."""

    def __init__(
        self, device: str = "auto", threads: Threads = None, kernels: str | None = None
    ) -> None:
        self.device = find_device(device)
        self.thread_counts = thread_counts(self.device.backend, threads)
        self.threads = self.thread_counts["cpu"]
        self._contention = _contention(self.device, self.threads, was_asked_for=bool(threads))
        self.fallbacks: set[str] = set()
        """The kinds of operation that the CPU has run because the device could not."""
        self.meter: Meter | None = None
        self.files: list[MappedFile] = []
        """The GGUFs whose weights have been prepared."""
        self.watch = Watch()
        """Over those and their panels. No job gives a result once one has changed."""
        self._turn = threading.RLock()
        with self.device.locked():
            self._buffers = Buffers(self.device)
            self._lowering = _choose_lowering(self._buffers, self.threads, kernels)
            self._scheduler = Scheduler(self.device, self.thread_counts)
        self._worker = Worker(self._scheduler.backends[-1], self.threads)
        self._program: _Program | None = None
        self.batcher = Batcher(self._submit, self.interrupt)
        """Shares passes among threads."""

    @property
    def path(self) -> str:
        """Which kernels run: an instruction set, or `stock`."""
        return self._lowering.name

    def exclusively[Result](self, job: Callable[[], Result]) -> Result:
        """Run a job that needs many passes with no other thread's in between. Ctrl-C stops it."""
        if self._worker.is_current:  # A part of a job, which is guarded as a whole.
            return job()
        with serial_numpy():
            return self._worker.call(partial(self._guarded, job))

    def _guarded[Result](self, job: Callable[[], Result]) -> Result:
        with self._turn, self.device.locked(), self.watch.guarding():
            return job()

    def _submit(self, future: Future[None], job: Callable[[], None]) -> None:
        self._worker.submit(future, partial(self._guarded, job))

    def interrupt(self) -> None:
        """Stop the job that is running, as Ctrl-C would on the thread that waits for it."""
        self._worker.interrupt()

    def prepare(
        self, matrices: Sequence[Matrix], key: str | None = None, file: MappedFile | None = None
    ) -> None:
        """Get weights ready. `key` names their values for the cache, and `file` holds them."""
        with forks.postponed(), self._turn, self.device.locked():
            self._worker.check_open()
            if file:
                self.files.append(file)
                self.watch.add(file)
            with self.watch.collecting():
                self._lowering.prepare(matrices, key)

    def allocate(self, cache: KVCache, former: KVCache | None = None) -> None:
        """Keep a cache on the device. It takes over the rows of any `former`, which is released.

        Use this and `release` within a job.
        """
        self._lowering.allocate(cache, former)
        if former:
            self.release(former)

    def release(self, cache: KVCache) -> None:
        self._discard_program()
        self._lowering.release(cache)

    def run(
        self,
        name: Hashable,
        forward: Forward,
        clips: Sequence[Floats],
        indices: tuple[CacheIndex, ...] = (),
    ) -> list[list[Floats]]:
        """Pack `[rows, width]` clips into one pass, and return each clip's outputs.

        `forward` is only called when `name`, the shapes or the `indices` are not the last run's.
        """
        return self.exclusively(partial(self._run, name, forward, clips, indices))

    def _run(
        self,
        name: Hashable,
        forward: Forward,
        clips: Sequence[Floats],
        indices: tuple[CacheIndex, ...],
    ) -> list[list[Floats]]:
        segments, width = tuple(map(len, clips)), clips[0].shape[1]
        program, key = self._program, (name, segments, width, indices)
        if program is None or program.key != key:
            program = self._build(key, forward, Tensor(Input(), (), segments, width))
        rows = clips[0] if len(clips) == 1 else np.concatenate(clips)
        for index in indices:
            index.check(len(rows))
        upload(program.input, np.ascontiguousarray(rows, np.float32))
        for refresh in program.graph.before_each_run:
            refresh()
        status = self._compute(program)
        if self._worker.is_stopping:
            raise KeyboardInterrupt
        if status != ggml.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.device.name}: {ggml.ggml_status_to_string(status).decode()}")
        pairs = zip(program.outputs, program.tensors, strict=True)
        outputs = [_download(node, tensor) for node, tensor in pairs if tensor.has_values]
        return [list(each) for each in zip(*outputs, strict=True)]

    def _compute(self, program: _Program) -> int:
        if not self._contention:
            return self._metered(program)
        with self._contention.team() as threads:
            ggml.ggml_backend_cpu_set_n_threads(self._scheduler.backends[-1], threads)
            return self._metered(program)

    def _metered(self, program: _Program) -> int:
        meter, scheduler = self.meter, self._scheduler
        if meter is None:
            return scheduler.compute(program.nodes)
        meter.operations += count_operations(program.tensors)
        meter.device_bytes = max(meter.device_bytes, self._buffers.held + scheduler.held)

        def label(node: Node) -> str:
            return kind_of(node) + (" on cpu" if scheduler.falls_back(node) else "")

        return scheduler.compute(program.nodes, meter.timer(label) if meter.profiles else None)

    def _build(self, key: Hashable, forward: Forward, source: Tensor) -> _Program:
        self._discard_program()
        tensors, graph = forward(source), Graph()
        try:
            outputs = self._lowering.lower(graph, tensors)
            if not self._scheduler.reserve(graph, outputs):
                graph.close()
                graph = Graph()
                outputs = self._lowering.lower(graph, tensors)
            nodes = self._scheduler.allocate(graph, outputs)
            self.fallbacks.update(map(kind_of, self._scheduler.fallbacks(nodes)))
            for node, values in graph.constants:
                upload(node, values)
        except BaseException:
            graph.close()
            raise
        self._program = _Program(key, graph, nodes, graph.inputs[source], tensors, outputs)
        return self._program

    def _discard_program(self) -> None:
        program, self._program = self._program, None
        if program:
            program.graph.close()

    def close(self) -> None:
        """Free everything, once a job that is running has ended. Those that wait are refused."""
        with forks.postponed():
            self._worker.close()
            with self._turn, self.device.locked():
                self.files, self.watch = [], Watch()
                self._scheduler.close()
                self._discard_program()
                self._lowering.close()
                self._buffers.close()


def _download(node: Node, tensor: Tensor) -> list[Floats]:
    values = np.empty((tensor.rows, tensor.width), np.float32)
    ggml.ggml_backend_tensor_get(node, values.ctypes.data, 0, values.nbytes)
    if len(tensor.segments) == 1:
        return [values]
    bounds = itertools.pairwise(itertools.accumulate(tensor.segments, initial=0))
    return [values[start:stop] for start, stop in bounds]


def _contention(device: Device, threads: int, was_asked_for: bool) -> Contention | None:
    """What may shrink the team. No kernel's result depends on its size."""
    if not device.is_cpu or threads == 1:
        return None
    if "OPENMP" not in build_features("cpu"):  # Then too many threads would all but stop.
        return SpinningContention(min(threads, host.logical_processors()))
    return None if was_asked_for else Contention(threads)


def thread_counts(backend: str, threads: Threads, teams: int = 1) -> dict[str, int]:
    """The thread counts of the CPU and, if it takes one, of that backend."""
    counts = by_backend(threads, [name for name in backends() if thread_setter(name)], teams)
    return {name: counts[name] for name in ("cpu", backend) if name in counts}


def _instruction_set(device: Device, kernels: str | None) -> InstructionSet | None:
    kernels = kernels or os.environ.get("SPEECHENC_KERNELS")
    if not device.is_cpu or kernels == "stock":
        return None
    try:
        from speechenc.engines.kernels.instruction_sets import find_instruction_set
    except OSError as error:
        raise DeviceError(f"cannot load LLVM: {error.__context__ or error}") from error
    return find_instruction_set(kernels)


def kernel_path(device: Device) -> str:
    """What `Engine.path` would be."""
    isa = _instruction_set(device, None)
    return isa.name if isa else "stock"


def _choose_lowering(buffers: Buffers, threads: int, kernels: str | None) -> Lowering:
    if isa := _instruction_set(buffers.device, kernels):
        from speechenc.engines.tuned import TunedLowering

        return TunedLowering(isa, threads)
    from speechenc.engines.stock import StockLowering

    return StockLowering(buffers)
