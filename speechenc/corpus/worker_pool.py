"""Working through inputs on this machine: a few engines, each fed by several threads."""

import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from speechenc.api import Model
from speechenc.corpus.job import Job, Outcome
from speechenc.corpus.task_spec import Following, TaskSpec
from speechenc.engines.devices import find_device
from speechenc.engines.engine import thread_counts
from speechenc.errors import ModelError, thread_refused
from speechenc.files import content_digest
from speechenc.options import LoadOptions
from speechenc.output.destination import writing
from speechenc.output.sink import Sink
from speechenc.pipeline.batching import MOST_IN_A_PASS
from speechenc.pipeline.capacity import spare_files, spare_threads
from speechenc.system import interruptibly

Item = TypeVar("Item")
Answer = TypeVar("Answer")

Drafted = tuple[Job, Outcome, Path]
"""An input that has ended, and the file that holds its result."""

_INPUTS_PER_WORKER = 8
"""With fewer, the wait for the last one can cost more than working side by side gains."""
_MOST_WORKERS = 8
"""By default. They share one interpreter, and each has its own activations."""
_FILES_PER_INPUT = 4
"""The input, its draft, and two spools."""
_THREADS_PER_WORKER = 3
"""One that computes, and two that feed it."""


@dataclass(frozen=True)
class Drafts:
    """Where results are written before they take their place."""

    folder: Path
    destination: Callable[[Job], object]
    """For messages."""

    def write(
        self, spec: TaskSpec, model: Model, job: Job, following: Following | None = None
    ) -> Drafted:
        draft = self.folder / os.urandom(8).hex()
        with writing(self.destination(job)), draft.open("wb") as file:
            sink = Sink(
                file, job.id, job.path, self.folder, spec.is_shared, job.recording, job.side
            )
            return job, spec.run(model, job, partial(spec.write, sink), following), draft


def divided(options: LoadOptions, workers: int | None, inputs: int) -> list[LoadOptions]:
    """The options of each worker, with its share of the threads."""
    device = find_device(options.device)
    if workers is None:  # Off the CPU, each would have its own copy of the weights.
        workers = min(_MOST_WORKERS, inputs // _INPUTS_PER_WORKER) if device.is_cpu else 1
    counts = thread_counts(device.backend, options.threads)
    fitting = spare_threads() / _THREADS_PER_WORKER
    if (workers := int(min(workers, *counts.values(), inputs, fitting))) < 2:
        return [options]
    return [
        replace(options, threads={name: (count + n) // workers for name, count in counts.items()})
        for n in range(workers)
    ]


def bounded_map(
    items: Iterable[Item],
    start: Callable[[Item], Future[Answer]],
    room: Callable[[], int],
    in_order: bool,
) -> Iterator[Answer]:
    """Start the items as there is room for them, and yield their answers."""
    items = iter(items)
    started: list[Future[Answer]] = []
    while True:
        started += map(start, itertools.islice(items, max(room() - len(started), 0)))
        if not started:
            return
        ended = interruptibly(partial(_ended, started[:1] if in_order else started))
        for future in [each for each in started if each in ended]:
            started.remove(future)
            yield future.result()


def _ended(futures: list[Future[Answer]], seconds: float | None) -> set[Future[Answer]]:
    return wait(futures, seconds, FIRST_COMPLETED).done


def _check_weights(spec: TaskSpec, model: Model) -> None:
    """Refuse a model unless it has loaded every file that the run's record names."""
    missing = set(spec.digests)
    for file in model.files:
        if missing:
            missing.discard(content_digest(file))
    if missing:
        raise ModelError(f"{spec.model}: weights were replaced as the run began; start it again")


class WorkerPool(ExitStack):
    """A model for each worker. They share their weights, which are mapped from one file."""

    def __init__(self, spec: TaskSpec, workers: list[LoadOptions]) -> None:
        super().__init__()
        self._spec = spec
        self._failure: Exception | None = None
        with ExitStack() as stack:
            self.models = [stack.enter_context(spec.load_model(each)) for each in workers]
            for model in self.models:
                _check_weights(spec, model)
            self.push(stack.pop_all())
        wanted, files = 2 * MOST_IN_A_PASS * len(workers), spare_files() / _FILES_PER_INPUT
        self._most = int(max(1, min(wanted, files, spare_threads() - len(workers))))
        # Batches on a Dask worker share these threads, and so the bound.
        self._threads = ThreadPoolExecutor(self._most, "speechenc-input")
        self.callback(self._threads.shutdown, cancel_futures=True)

    def drafted(
        self, jobs: Iterable[Job], drafts: Drafts, in_order: bool
    ) -> Generator[Drafted, None, None]:
        """Each input as it ends. It is decoded and written on its thread while others compute."""
        busy: dict[Model, list[Future[Drafted]]] = {model: [] for model in self.models}

        def start(job: Job) -> Future[Drafted]:
            for futures in busy.values():
                futures[:] = [future for future in futures if not future.done()]
            model = min(
                busy, key=lambda each: len(busy[each]) / each.frames.batcher.wanted_in_flight
            )
            try:
                busy[model].append(self._threads.submit(drafts.write, self._spec, model, job))
            except RuntimeError as error:
                raise thread_refused(error) from error
            return busy[model][-1]

        def room() -> int:
            return min(self._most, sum(each.frames.batcher.wanted_in_flight for each in busy))

        try:
            yield from bounded_map(jobs, start, room, in_order)
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else self._failure
            self._interrupt([future for futures in busy.values() for future in futures])
            if self._failure and isinstance(error, KeyboardInterrupt):
                raise self._failure from None  # Another batch's. This would end a Dask worker.
            raise

    def _interrupt(self, futures: list[Future[Drafted]]) -> None:
        for model in self.models:
            model.frames.batcher.stop()
        while wait(futures, 0.02).not_done:  # A pass may be just about to begin.
            for model in self.models:
                model.engine.interrupt()
