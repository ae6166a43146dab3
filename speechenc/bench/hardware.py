"""What this machine can run on, as `devices` shows it and `bench` records it."""

import os
import platform
from dataclasses import dataclass

import numpy as np

from speechenc import __version__
from speechenc.engines.devices import (
    BUILD_FLAGS,
    Device,
    backends,
    build_features,
    devices,
    find_device,
)
from speechenc.engines.engine import kernel_path
from speechenc.engines.host import gpu_makers
from speechenc.engines.native import ggml, install_command
from speechenc.engines.threads.counts import default_threads

_NOT_FOR_LOCAL_GPUS = {"cpu", "blas", "rpc"}
_BACKENDS = {
    "nvidia": ("NVIDIA", "cuda"),
    "apple": ("Apple", "metal"),
    "amd": ("AMD", "vulkan"),
    "intel": ("Intel", "vulkan"),
}


@dataclass(frozen=True)
class DeviceFacts:
    name: str
    kind: str
    description: str
    free_bytes: int
    total_bytes: int
    kernels: str


@dataclass(frozen=True)
class Machine:
    processor: str
    logical_processors: int | None
    default_threads: int
    system: str
    versions: dict[str, str]
    build: dict[str, list[str]]
    """Each backend of this ggml, with the features that it was compiled for."""
    devices: list[DeviceFacts]
    """The first is the one that `auto` takes."""


def _facts(device: Device) -> DeviceFacts:
    return DeviceFacts(
        device.name, device.kind, device.description, *device.memory(), kernel_path(device)
    )


def describe_machine(remote: tuple[str, ...] = ()) -> Machine:
    """This machine's hardware and software, with the devices of the `remote` RPC servers."""
    return Machine(
        processor=find_device("cpu").description,
        logical_processors=os.cpu_count(),
        default_threads=default_threads(),
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        versions={
            "speechenc": __version__,
            "ggml": ggml.ggml_version().decode(),
            "ggml-python": ggml.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        build={
            backend: [
                name if value == "1" else f"{name}={value}"
                for name, value in build_features(backend).items()
            ]
            for backend in backends()
        },
        devices=list(map(_facts, dict.fromkeys([*devices(), *map(find_device, remote)]))),
    )


def gpu_advice(machine: Machine) -> str | None:
    """Why a GPU is not in use, if there seems to be one."""
    if any(device.kind.endswith("gpu") for device in machine.devices):
        return None
    built = sorted(machine.build.keys() - _NOT_FOR_LOCAL_GPUS)
    for maker in gpu_makers()[:1]:
        name, backend = _BACKENDS[maker]
        if not {backend, "vulkan"} & set(built):
            command = install_command(BUILD_FLAGS[backend])
            return f"This machine has an {name} GPU, but this ggml lacks {backend}:\n{command}"
    if built:
        return f"This ggml has {' and '.join(built)}, but found no GPU. Is its driver installed?"
    return None
