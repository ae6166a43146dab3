"""A forecast of how well the encoders keep 16 threads busy."""

import ctypes
import math
import time
from functools import partial

import speechenc
from benchmarks.contenders import RATE, USUAL_SECONDS
from benchmarks.materials import Jobs
from speechenc.engines.native import ggml
from speechenc.engines.scheduler import computing_nodes

MANY_THREADS = 16


def _alone(node):
    """Run a kernel as if the other threads never came. Gives its seconds and its tasks."""
    function, _, arguments = (ctypes.c_void_p * 3).from_buffer(node[0].op_params)
    kernel, taken = ggml.ggml_custom_op_t(function), ctypes.c_int64.from_address(arguments)
    start = time.perf_counter()
    kernel(node, 0, MANY_THREADS, arguments)
    seconds, tasks, taken.value = time.perf_counter() - start, taken.value - 1, 0
    return seconds, tasks


def work_split(name, setup, options):
    """A forecast for 16 threads, from each node's time on one and the tasks that it is cut into.

    It knows nothing of memory bandwidth or of the cost of a barrier.
    """
    jobs, serial = Jobs(setup), []
    load = partial(speechenc.load, setup.gguf("q8_0"), device="cpu")
    with load(threads=1) as model:
        encode, compute = partial(model.encode, sample_rate=RATE), model.engine._compute

        def untimed(program):
            start, status = time.perf_counter(), compute(program)
            serial[-1] -= time.perf_counter() - start
            return status

        model.engine._compute = untimed
        for _ in range(3):
            clip = jobs.clip(USUAL_SECONDS).clips[0]
            serial.append(-time.perf_counter())
            encode(clip)
            serial[-1] += time.perf_counter()
    with load(threads=MANY_THREADS) as model:
        model.encode(clip, sample_rate=RATE)
        nodes = [_alone(node) for node in computing_nodes(model.engine._program.nodes)]
    shared = sum(seconds * math.ceil(tasks / MANY_THREADS) / tasks for seconds, tasks in nodes)
    one, serial = sum(seconds for seconds, _ in nodes), min(serial)
    yield {
        "case": f"{USUAL_SECONDS} s",
        "threads": MANY_THREADS,
        "seconds": {
            "forecast": [shared + serial],
            "one thread": [one + serial],
            "serial": [serial],
        },
    }
