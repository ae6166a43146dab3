"""How far the encoders are from what the processor can do, and from keeping 16 threads busy."""

import ctypes
import math
import time
import timeit
from functools import cache, partial

import numpy as np

import speechenc
from benchmarks.contenders import RATE, USUAL_SECONDS
from benchmarks.materials import Jobs
from speechenc.engines import ops
from speechenc.engines.engine import Engine
from speechenc.engines.meter import Meter
from speechenc.engines.native import ggml
from speechenc.engines.scheduler import computing_nodes
from speechenc.engines.storage import Stored, storage_type
from speechenc.engines.weights import Matrix

ROWS, INPUTS, OUTPUTS = 550, 1024, 4096
KINDS, MANY_THREADS = ("q8_0", "f16", "f32"), 16
_CHAINED = 8  # Products in one graph, so that copying its input and result costs little.


def _least(run, rounds=5):
    return min(timeit.repeat(run, number=1, repeat=rounds + 1)[1:])


def _own_product(kind, threads):
    random, engine = np.random.default_rng(0), Engine("cpu", threads)
    pair = [
        Matrix((Stored.of(random.normal(0, shape[1] ** -0.5, shape), storage_type(kind)),))
        for shape in ((OUTPUTS, INPUTS), (INPUTS, OUTPUTS))
    ]
    engine.prepare(pair)

    def forward(x):
        for matrix in pair * (_CHAINED // 2):
            x = ops.linear(x, matrix)
        return [x]

    rows = [random.random((ROWS, INPUTS), np.float32)]
    seconds = _least(lambda: engine.run("", forward, rows)) / _CHAINED
    engine.close()
    return seconds


@cache
def _products(threads):
    """The best seconds of each plain product. PyTorch's of 8 bits has no scales at all."""
    import torch

    torch.set_num_threads(threads)
    x, weights = torch.rand(ROWS, INPUTS), torch.rand(INPUTS, OUTPUTS)
    peers = {
        "torch f32": partial(torch.mm, x, weights),
        "torch bf16": partial(torch.mm, x.bfloat16(), weights.bfloat16()),
        "torch int8": partial(torch._int_mm, x.char(), weights.char()),
    }
    ours = {f"speechenc {kind}": _own_product(kind, threads) for kind in KINDS}
    return ours | {name: _least(run, 30) for name, run in peers.items()}


def share_of_a_product(name, setup, options):
    """Seconds for the encoder's operations: the whole call, and at the rate of plain products."""
    threads, clip, seconds = setup.threads, Jobs(setup).clip(USUAL_SECONDS).clips[0], {}
    for kind in KINDS:
        with speechenc.load(setup.gguf(kind), device="cpu", threads=threads) as model:
            encode = partial(model.encode, clip, sample_rate=RATE)
            seconds[f"encoder {kind}"] = [_least(encode, 3)]
            model.engine.meter = meter = Meter()
            encode()
    size = meter.operations / (2 * ROWS * INPUTS * OUTPUTS)
    seconds |= {each: [size * one] for each, one in _products(threads).items()}
    yield {"case": "limit", "threads": threads, "seconds": seconds, "operations": meter.operations}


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
    seconds = {"serial": min(serial), "one": sum(each for each, _ in nodes), "shared": shared}
    yield {
        "case": "split",
        "threads": MANY_THREADS,
        "seconds": {k: [v] for k, v in seconds.items()},
    }
