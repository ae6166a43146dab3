"""Running the work of all threads in shared passes, each of which reads the weights once."""

import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import Any

from speechenc.engines.batching.calls import CANCELLED, Call, current_call, waits
from speechenc.engines.batching.jobs import Job, Request, Work, answers, once
from speechenc.engines.batching.queue import MOST_IN_A_PASS, Queue
from speechenc.engines.threads.numpy_pool import serial_numpy
from speechenc.errors import CancelledError, SpeechencError

_SLICE = 0.05
"""Seconds of passes, after which the engine is free for a moment, say to load a decoder."""
_POLL = 0.1
"""Seconds between a caller's looks at its `cancel`, which the engine's thread reads before each
pass. On Windows, Ctrl-C also needs a wait to end."""


class Batcher:
    """Runs jobs on an engine's thread, a pass at a time. A job may join or leave at any pass."""

    def __init__(
        self,
        submit: Callable[[Future[None], Callable[[], None]], None],
        interrupt: Callable[[], None],
    ) -> None:
        self._submit, self._interrupt = submit, interrupt
        self._lock, self._queue = threading.Condition(), Queue()
        self._process: int | None = None
        """The one in which a slice is queued or running. A forked child needs its own."""
        self._running: list[Job] = []
        self._is_interrupted = False
        self._usual_shares: dict[bool, float] = {}
        """How much a caller fills: of a pass, and of a batch of streams."""

    @property
    def wanted_in_flight(self) -> int:
        """How many inputs to have under way, so that one pass fills while another runs."""
        with self._lock:
            return round(2 / min(self._usual_shares.values(), default=0.5))

    def __call__[Item, Result](
        self,
        key: Hashable,
        function: Callable[[list[Item]], Sequence[Result]],
        items: Sequence[Item],
        share: float,
    ) -> list[Result]:
        """The answer to each item, as `Request` describes them."""
        return self.passes([Request(key, function, item, share) for item in items])

    def passes(self, requests: Sequence[Request]) -> list[Any]:
        self._note_share(False, sum(request.share for request in requests))
        return self._run(map(once, requests), 0)

    def streams[Result](self, works: Sequence[Work[Result]], holds: float) -> list[Result]:
        """The result of each work, which `holds` that much of a batch from its start to its end.

        Works that make the same requests get their answers in order.
        """
        self._note_share(True, holds * len(works))
        return self._run(works, min(holds, 1))

    def _note_share(self, is_held: bool, share: float) -> None:
        with self._lock:
            usual = self._usual_shares.get(is_held, 0.5)
            share = min(max(share, 1 / MOST_IN_A_PASS), 1)
            self._usual_shares[is_held] = usual + (share - usual) / 4

    def _run[Result](self, works: Iterable[Work[Result]], holds: float) -> list[Result]:
        call, began = current_call(), time.perf_counter()
        jobs = [Job(work, call, holds) for work in works]
        with serial_numpy():
            try:
                with self._lock:
                    self._start()
                    self._queue.jobs += jobs
                    self._lock.notify()
                return _results([job.future for job in jobs], call)
            except BaseException:
                self._abandon(jobs)
                raise
            finally:
                waits.seconds += time.perf_counter() - began - sum(job.seconds for job in jobs)

    def _abandon(self, jobs: list[Job]) -> None:
        """Leave jobs to be dropped. A pass that nobody wants any more is stopped."""
        with self._lock:
            for job in jobs:
                job.future.cancel()
            if self._running and all(job.is_unwanted for job in self._running):
                self._is_interrupted = True
                self._interrupt()

    def _start(self) -> None:
        if self._process != os.getpid():
            future: Future[None] = Future()
            future.add_done_callback(self._after_slice)
            self._submit(future, self._slice)
            self._process = os.getpid()

    def _slice(self) -> None:
        end = time.monotonic() + _SLICE
        while True:
            with self._lock:
                self._running = []
                self._deliver()
                if not self._queue.jobs or self._is_interrupted or time.monotonic() > end:
                    return
                if (pause := self._queue.pause()) > 0:
                    self._lock.wait(pause)
                    continue
                self._running = self._queue.next_batch()
            began = time.perf_counter()
            _serve(self._running)
            self._queue.charge(self._running, time.perf_counter() - began)

    def _after_slice(self, future: Future[None]) -> None:
        with self._lock:
            self._process, self._running, self._is_interrupted = None, [], False
            error = future.exception()
            if self._queue.jobs and not error:
                try:
                    self._start()
                except SpeechencError as refusal:
                    error = refusal
            if error:
                self._deliver(error)

    def _deliver(self, error: BaseException | None = None) -> None:
        """Hand over the jobs that have ended. An error of the engine's ends them all."""
        for job in list(self._queue.jobs):
            if error:
                job.fail(error)
            elif job.is_unwanted:
                job.fail(CancelledError(CANCELLED))
            if job.has_ended:
                self._queue.remove(job)
                if job.future.set_running_or_notify_cancel():
                    if job.error:
                        job.future.set_exception(job.error)
                    else:
                        job.future.set_result(job.result)


def _serve(batch: list[Job]) -> None:
    """Run one pass, and each job up to its next request. Only a job that is at fault fails."""
    if not batch:
        return
    try:
        found = answers([job.request for job in batch if job.request])
    except BaseException as error:
        if len(batch) == 1 or not isinstance(error, Exception):
            for job in batch:
                job.fail(error)
            return
    else:
        for job, answer in zip(batch, found, strict=True):
            job.resume(answer)
        return
    for job in batch:
        _serve([job])


def _results[Result](futures: list[Future[Result]], call: Call) -> list[Result]:
    while True:
        call.check()
        done, pending = wait(futures, _POLL, FIRST_EXCEPTION)
        results = [future.result() for future in futures if future in done]
        if not pending:
            return results
