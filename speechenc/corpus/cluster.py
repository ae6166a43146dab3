"""Working through inputs on a Dask cluster, whose workers see the same files as this process."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from distributed import Client, KilledWorker, get_worker

from speechenc.corpus.job import Job, Outcome, stamp_of
from speechenc.corpus.targets import Drafts
from speechenc.corpus.task_spec import TaskSpec
from speechenc.corpus.worker_pool import Drafted, WorkerPool, divided
from speechenc.engines.threads.counts import default_threads
from speechenc.errors import DeviceError, ModelError, OutputError
from speechenc.pipeline.feeding import bounded_map

_BATCH_INPUTS, _BATCH_BYTES = 32, 2**22
"""Enough for short clips to be packed, and little to lose with a worker."""
_BYTES_PER_SECOND = 32000
_BATCHES_AHEAD = 3

_lock = threading.Lock()
_pools: dict[str, WorkerPool] = {}
"""On a worker: the models of the run that it served last."""


def _pool(
    outputs: int, run: str, spec: TaskSpec, digest: str, aligner: str | None, workers: int | None
) -> WorkerPool:
    with _lock:
        if run not in _pools:
            _pools.clear()  # Its models are freed once no batch uses them.
            worker = get_worker()
            if spec.model_digest() != digest:
                raise ModelError(f"{spec.model}: {worker.address} has other weights by that name")
            if spec.aligner_digest() != aligner:
                raise ModelError(f"--aligner: {worker.address} has other weights by that name")
            threads = spec.load.threads or min(worker.state.nthreads, default_threads())
            options = replace(spec.load, threads=threads)
            _pools[run] = WorkerPool(spec, divided(options, workers, _BATCH_INPUTS), outputs)
            worker.log_event("speechenc", {"loaded": spec.model})
        return _pools[run]


def _work(batch: list[Job], drafts: list[Drafts], *pool: Any) -> list[Drafted]:
    for folder in (each.folder for each in drafts):
        if not folder.is_dir():
            raise OutputError(f"{folder}: a worker cannot see it; write to a shared file system")
    return list(_pool(len(drafts), *pool).drafted(batch, drafts, in_order=False))


def _size(job: Job) -> int:
    return job.member[1] if job.member else (stamp_of(job.path) or (0,))[0]


def _batches(jobs: list[Job], most: int) -> Iterator[list[Job]]:
    batch, size = [], 0.0
    for job in jobs:
        batch.append(job)
        size += (job.duration or 0) * _BYTES_PER_SECOND or _size(job)
        if len(batch) >= most or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Cluster(ExitStack):
    """A Dask client. Workers only write drafts, so one that dies or repeats harms nothing."""

    def __init__(self, address: str, spec: TaskSpec, workers: int | None) -> None:
        super().__init__()
        self._address = address
        self._pool = spec.portable(), spec.model_digest(), spec.aligner_digest(), workers
        try:
            self._client = self.enter_context(Client(address, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise DeviceError(f"{address}: cannot reach a Dask scheduler: {error}") from error

    def drafted(self, jobs: list[Job], drafts: list[Drafts]) -> Generator[Drafted]:
        client, executor = self._client, self._client.get_executor(pure=False)

        def start(batch: list[Job]) -> Future[list[Drafted]]:
            answer: Future[list[Drafted]] = Future()

            def ended(task: Future[list[Drafted]]) -> None:
                try:
                    answer.set_result(task.result())
                except KilledWorker:
                    reason = "workers kept dying on its batch; see their logs"
                    answer.set_result([(j, Outcome(f"{j.path}: {reason}"), "none") for j in batch])
                except CancelledError:
                    answer.set_exception(DeviceError(f"{self._address}: the scheduler has gone"))
                except BaseException as error:
                    answer.set_exception(error)

            executor.submit(_work, batch, drafts, client.id, *self._pool).add_done_callback(ended)
            return answer

        def room() -> int:
            try:
                return _BATCHES_AHEAD * max(sum(client.nthreads().values()), 1)
            except (OSError, RuntimeError, AttributeError) as error:
                raise DeviceError(f"{self._address}: the scheduler has gone") from error

        most = min(_BATCH_INPUTS, len(jobs) // room() + 1)
        for batch in bounded_map(_batches(jobs, most), start, room, in_order=False):
            yield from batch
