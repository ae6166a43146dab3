"""What the stock lowering may use on one device, beyond what every backend has."""

import os
from dataclasses import dataclass
from functools import cache

from speechenc.engines.devices import Device


@dataclass(frozen=True)
class Abilities:
    sums_in_float32: bool
    """Whether a large product does so unasked. Asking would keep CUDA off its tensor cores."""
    has_depthwise: bool


@cache
def abilities_of(device: Device) -> Abilities:
    is_told = device.backend == "cuda" and "GGML_CUDA_FORCE_CUBLAS_COMPUTE_16F" not in os.environ
    if is_told:
        os.environ["GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F"] = "1"
    # An RPC server claims every operation, and may be a Mac.
    return Abilities(is_told, has_depthwise=device.backend not in ("metal", "rpc"))
