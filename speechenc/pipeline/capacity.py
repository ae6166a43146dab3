"""What the system's limits leave room for: audio in one pass, open files, and threads."""

import math
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.host import ROOT, group_limits
from speechenc.engines.tensor import Attend, Input, Tensor, ancestry
from speechenc.models.family import Encoder
from speechenc.system import physical_memory, soft_limit

_PROBE_SECONDS = 20
_ALIVE_AT_ONCE = 3
"""Tensors as large as the largest: a step's source, its result, and a copy or a residual."""
_SPARE_FILES = 16
"""For the record, the cache's locks, and imports."""
_ARENA_BYTES, _STACK_BYTES = 2**26, 2**23
"""The addresses that glibc reserves for each thread. The second is the usual `ulimit -s`."""


def spare_files() -> float:
    """How many more files `ulimit -n` lets us open."""
    in_use = 0
    with suppress(OSError):
        in_use = len(os.listdir("/dev/fd"))  # noqa: PTH208
    return soft_limit("NOFILE") - in_use - _SPARE_FILES


def spare_threads() -> float:
    """How many more threads fit in half of the addresses that `ulimit -v` leaves."""
    in_use, stack = 0, soft_limit("STACK")
    with suppress(OSError):
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    each = _ARENA_BYTES + (stack if math.isfinite(stack) else _STACK_BYTES)
    return (soft_limit("AS") - in_use) / 2 / each


def memory_budget(root: Path = ROOT) -> float:
    """Half of the bytes that the machine, our control groups and `ulimit -v` allow."""
    groups = group_limits("memory", "memory.limit_in_bytes", "memory.max", root)
    return min([physical_memory(), soft_limit("AS"), *(size for (size,) in groups)]) / 2


def longest_pass(encoder: Encoder, outputs: int, holds_scores: bool) -> float:
    """The seconds of audio that fit the memory budget, scaled up from a short pass.

    Only ggml's stock attention `holds_scores`, which grow with the square of what it spans.
    """
    rows, width = encoder.features(np.zeros(_PROBE_SECONDS * SAMPLE_RATE, np.float32)).shape
    states = [x for _, x in encoder.forward(Tensor(Input(), (), (rows,), width))]
    tensors, sizes = ancestry(states), sorted(x.rows * x.width for x in states)
    linear = _ALIVE_AT_ONCE * (max(x.rows * x.width for x in tensors) + sum(sizes[-outputs:]))
    scores = [
        x.rows**2 * x.width // x.step.head_size
        for x in tensors
        if holds_scores and isinstance(x.step, Attend) and len(x.segments) == 1
    ]
    square, values = _ALIVE_AT_ONCE * max(scores, default=0), memory_budget() / 4
    # The positive root of: square * n**2 + linear * n = values.
    return _PROBE_SECONDS * 2 * values / (linear + math.sqrt(linear**2 + 4 * square * values))
