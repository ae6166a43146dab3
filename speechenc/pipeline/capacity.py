"""How much audio one pass can take, so that too much is refused before it exhausts the memory."""

import math
import os
import resource
from contextlib import suppress
from pathlib import Path

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.tensor import Attend, Input, Tensor, ancestry
from speechenc.models.family import Encoder

_PROBE_SECONDS = 20
_ALIVE_AT_ONCE = 3
"""Tensors as large as the largest: a step's source, its result, and a copy or a residual."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_budget() -> float:
    """Half of the bytes that the machine, the container and `ulimit -v` allow."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    for name in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    return min(limit for limit in limits if limit > 0) / 2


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
