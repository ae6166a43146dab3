"""The thread that computes, so that the caller's is free to take Ctrl-C and stop a graph."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from speechenc.engines.graph import Arena
from speechenc.engines.native import ggml
from speechenc.engines.threads.counts import polling

Result = TypeVar("Result")


class Worker:
    """A thread that runs jobs one at a time, which is all the locking that an engine needs."""

    def __init__(self, cpu_backend: int, threads: int) -> None:
        self._backend, self._threads = cpu_backend, threads
        # ggml polls a callback between nodes. One in Python would take the GIL each time, so it
        # gets a native getter of the right signature, and an empty context's field as the flag.
        self._arena = Arena()
        self._flag = self._arena.context(0)
        is_raised = ctypes.cast(ggml.ggml_get_no_alloc, ggml.ggml_abort_callback)
        ggml.ggml_backend_cpu_set_abort_callback(cpu_backend, is_raised, self._flag)
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="speechenc")
        self._thread: int | None = None
        # Without OpenMP, a backend that has no pool makes new threads for every graph.
        settings = ggml.ggml_threadpool_params_default(self._threads)
        settings.poll = polling()
        self._pool = ggml.ggml_threadpool_new(settings)
        ggml.ggml_backend_cpu_set_threadpool(self._backend, self._pool)

    @property
    def is_stopping(self) -> bool:
        return bool(ggml.ggml_get_no_alloc(self._flag))

    def interrupt(self) -> None:
        ggml.ggml_set_no_alloc(self._flag, True)

    def call(self, job: Callable[[], Result]) -> Result:
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._start()
        if threading.get_ident() == self._thread:
            return job()
        is_abandoned = False

        def run() -> Result:
            self._thread = threading.get_ident()
            ggml.ggml_set_no_alloc(self._flag, False)
            if is_abandoned:  # The caller's flag may have come just before that line.
                raise KeyboardInterrupt
            return job()

        future: Future[Result] = self._executor.submit(run)
        try:
            return future.result()
        finally:
            if not future.done() and not future.cancel():
                is_abandoned = True
                self.interrupt()
                wait([future])

    def close(self) -> None:
        self._executor.shutdown(wait=threading.get_ident() != self._thread)
        pool, self._pool = self._pool, None
        if self._process == os.getpid():
            ggml.ggml_threadpool_free(pool)
        self._arena.close()
