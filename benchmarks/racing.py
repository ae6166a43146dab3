"""Contenders in processes of their own, taking turns at the same jobs."""

import ctypes
import multiprocessing
import sys
import time
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import threadpool_limits

from benchmarks.contenders import CONTENDERS

REST = 0.05
"""Seconds between turns, for the last tool's threads to stop spinning: ONNX Runtime takes 0.035."""
MOST_ROUNDS = 15


def _keep_freed_memory():
    """Otherwise glibc hands large tensors back, and a peer pays for their pages at every layer."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def _serve(contender, connection):
    @lru_cache(maxsize=1)
    def started(setup):
        threadpool_limits(setup.threads)
        run = CONTENDERS[contender](setup)
        if sys.platform == "linux" and not contender.startswith("speechenc"):
            _keep_freed_memory()
        return run

    while request := connection.recv():
        setup, job = request
        run, start = started(setup), time.perf_counter()
        result = run(job)
        is_timed = isinstance(result, tuple)
        connection.send(result if is_timed else (result, time.perf_counter() - start))


class Field:
    def __init__(self, connections):
        self._connections = connections

    def warm(self, contenders, setup, job):
        """All at once, since most of it is imports and loading on one core."""
        for contender in contenders:
            self._connections[contender].send((setup, job))
        for contender in contenders:
            self._connections[contender].recv()

    def _turn(self, contender, setup, job):
        time.sleep(REST)
        self._connections[contender].send((setup, job))
        return self._connections[contender].recv()

    def race(self, contenders, setup, new_job, budget, least=1):
        """Rounds of a job and each contender's result and seconds, until `budget` seconds pass.

        The first round also grows everyone's buffers, so it only counts if it is one of few.
        """
        rounds, end = [], time.monotonic() + budget
        while len(rounds) < least or (time.monotonic() < end and len(rounds) <= MOST_ROUNDS):
            job = new_job()
            rounds.append((job, {each: self._turn(each, setup, job) for each in contenders}))
        return rounds[1:] if len(rounds) > max(3, least) else rounds


@contextmanager
def field(contenders):
    context, connections, processes = multiprocessing.get_context("spawn"), {}, []
    try:
        for contender in contenders:
            connections[contender], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(contender, theirs)))
            processes[-1].start()
            theirs.close()
        yield Field(connections)
    finally:
        for process in processes:
            process.terminate()
            process.join()
