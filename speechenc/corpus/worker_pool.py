"""Working through inputs on this machine: a few engines, each fed by several threads."""

import os
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import wait
from contextlib import ExitStack
from dataclasses import replace

from speechenc.api import Model
from speechenc.audio.feed import NestedEvent
from speechenc.corpus.job import Job, Outcome
from speechenc.corpus.targets import Drafts, Target
from speechenc.corpus.task_spec import Following, TaskSpec
from speechenc.engines.devices import find_device
from speechenc.engines.engine import thread_counts
from speechenc.errors import CancelledError, ModelError
from speechenc.files import content_digest
from speechenc.options import LoadOptions
from speechenc.pipeline.capacity import spare_threads
from speechenc.pipeline.feeding import Feeder

Drafted = tuple[Job, Outcome, str]
"""An input that has ended, and the name that its result has among each output's drafts."""

_INPUTS_PER_WORKER = 8
"""With fewer, the wait for the last one can cost more than working side by side gains."""
_MOST_WORKERS = 8
"""By default. They share one interpreter, and each has its own activations."""
_THREADS_PER_WORKER = 3
"""One that computes, and two that feed it."""


def draft(
    spec: TaskSpec,
    model: Model,
    job: Job,
    outputs: Sequence[Drafts | Target],
    following: Following | None = None,
) -> Drafted:
    name = os.urandom(8).hex()
    return job, spec.run(model, job, [each.saver(job, name) for each in outputs], following), name


def divided(options: LoadOptions, workers: int | None, inputs: int) -> list[LoadOptions]:
    """The options of each worker, with its share of the threads."""
    device = find_device(options.device)
    if workers is None:  # Off the CPU, each would have its own copy of the weights.
        workers = min(_MOST_WORKERS, inputs // _INPUTS_PER_WORKER) if device.is_cpu else 1
    counts = thread_counts(device.backend, options.threads, max(workers, 1))
    fitting = spare_threads() / _THREADS_PER_WORKER
    if (workers := int(min(workers, *counts.values(), inputs, fitting))) < 2:
        return [options]
    return [
        replace(options, threads={name: (count + n) // workers for name, count in counts.items()})
        for n in range(workers)
    ]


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

    def __init__(self, spec: TaskSpec, workers: list[LoadOptions], outputs: int) -> None:
        super().__init__()
        self._cancel = NestedEvent(spec.task.cancel)
        self._spec = replace(spec, task=replace(spec.task, cancel=self._cancel))
        self._failure: Exception | None = None
        with ExitStack() as stack:
            self.models = [stack.enter_context(spec.model_for(each)) for each in workers]
            for model in self.models:
                _check_weights(spec, model)
            self.push(stack.pop_all())
        # Batches on a Dask worker share its threads, and so its bound.
        self._feeder = Feeder([model.frames.batcher for model in self.models], outputs)
        self.callback(self._feeder.close)

    def drafted(
        self, jobs: Iterable[Job], drafts: Sequence[Drafts], in_order: bool
    ) -> Generator[Drafted]:
        """Each input as it ends. It is decoded and written on its thread while others compute."""

        def work(number: int, job: Job) -> Drafted:
            return draft(self._spec, self.models[number], job, drafts)

        try:
            yield from self._feeder.map(work, jobs, in_order)
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, CancelledError):
                self._failure = error
            self._cancel.set()
            wait(self._feeder.under_way)
            if self._failure and isinstance(error, CancelledError):
                raise self._failure from None  # That of another batch on this Dask worker.
            raise
