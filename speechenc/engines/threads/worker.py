"""The thread that computes, so that the caller's is free to take Ctrl-C and stop a graph."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any

from speechenc import forks
from speechenc.engines.graph import Arena
from speechenc.engines.native import ggml
from speechenc.engines.threads.counts import polling
from speechenc.errors import UsageError, thread_refused
from speechenc.system import interruptibly

_Jobs = SimpleQueue[tuple[Future[Any], list[Callable[[], Any]]] | None]


def _serve(jobs: _Jobs) -> None:
    """Run jobs, and let go of each before its caller wakes, who may then drop the model."""
    while task := jobs.get():
        future, job = task
        if future.set_running_or_notify_cancel():
            with forks.postponed(is_delegated=True):
                try:
                    future.set_result(job.pop()())
                except BaseException as error:
                    future.set_exception(error)
        del task, future, job


class Worker:
    """A thread that runs jobs one at a time. An executor would stop when the main thread ends."""

    def __init__(self, cpu_backend: int, threads: int) -> None:
        self._backend, self._threads = cpu_backend, threads
        # ggml polls a callback between nodes. One in Python would take the GIL each time, so it
        # gets a native getter of the right signature, and an empty context's field as the flag.
        self._arena = Arena()
        self._flag = self._arena.context(0)
        is_raised = ctypes.cast(ggml.ggml_get_no_alloc, ggml.ggml_abort_callback)
        ggml.ggml_backend_cpu_set_abort_callback(cpu_backend, is_raised, self._flag)
        self._lock, self._is_closed = threading.RLock(), False
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._jobs = _Jobs()
        self._stop = weakref.finalize(self, self._jobs.put, None)
        self._stop.atexit = False
        self._thread: threading.Thread | None = None
        # Without OpenMP, a backend that has no pool makes new threads for every graph.
        settings = ggml.ggml_threadpool_params_default(self._threads)
        settings.poll = polling()
        self._pool = ggml.ggml_threadpool_new(settings)
        ggml.ggml_backend_cpu_set_threadpool(self._backend, self._pool)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def is_stopping(self) -> bool:
        return bool(ggml.ggml_get_no_alloc(self._flag))

    def interrupt(self) -> None:
        with self._lock:
            if self._flag:
                ggml.ggml_set_no_alloc(self._flag, True)

    def check_open(self) -> None:
        if self._is_closed:
            raise UsageError("the model has been closed")

    def call[Result](self, job: Callable[[], Result]) -> Result:
        """Run a job for another thread, and stop it if that thread's wait is interrupted."""
        is_abandoned = False

        def run() -> Result:
            if is_abandoned:  # The caller's flag may have come just before it was lowered.
                raise KeyboardInterrupt
            return job()

        future: Future[Result] = Future()
        try:
            self.submit(future, run)
            interruptibly(lambda seconds: wait([future], seconds).done)
            return future.result()
        finally:
            if not future.done() and not future.cancel():
                is_abandoned = True
                self.interrupt()
                wait([future])

    def submit[Result](self, future: Future[Result], job: Callable[[], Result]) -> None:
        """Queue a job, whose outcome goes to `future`."""

        def run() -> Result:
            self.check_open()
            ggml.ggml_set_no_alloc(self._flag, False)
            return job()

        with self._lock:
            self.check_open()
            if self._process != os.getpid():  # Threads do not survive a fork.
                self._start()
            if not self._thread:
                thread = threading.Thread(None, _serve, "speechenc", [self._jobs], daemon=True)
                try:
                    thread.start()
                except RuntimeError as error:
                    raise thread_refused(error) from error
                self._thread = thread
            self._jobs.put((future, [run]))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._stop()
        if self._process == os.getpid():
            if self._thread and not self.is_current:
                self._thread.join()
            pool, self._pool = self._pool, None
            ggml.ggml_threadpool_free(pool)
        with self._lock:
            self._flag = 0
        self._arena.close()
