"""The devices in ggml's registry."""

from dataclasses import dataclass

from speechenc.engines.native import ggml
from speechenc.errors import DeviceError

_GPU_KINDS = (ggml.GGML_BACKEND_DEVICE_TYPE_GPU, ggml.GGML_BACKEND_DEVICE_TYPE_IGPU)


@dataclass(frozen=True)
class Device:
    handle: int
    name: str
    backend: str
    is_cpu: bool
    is_gpu: bool


def devices() -> list[Device]:
    found = []
    for handle in map(ggml.ggml_backend_dev_get, range(ggml.ggml_backend_dev_count())):
        kind = ggml.ggml_backend_dev_type(handle)
        backend = ggml.ggml_backend_reg_name(ggml.ggml_backend_dev_backend_reg(handle))
        found.append(
            Device(
                handle,
                name=ggml.ggml_backend_dev_name(handle).decode().lower(),
                backend=backend.decode().lower(),
                is_cpu=kind == ggml.GGML_BACKEND_DEVICE_TYPE_CPU,
                is_gpu=kind in _GPU_KINDS,
            )
        )
    return found


def find_device(name: str) -> Device:
    """The device of that name, the first of that backend, or for `auto` the best one."""
    present = devices()
    if name.lower() == "auto":
        return max(present, key=lambda device: (device.is_gpu, device.is_cpu))
    for device in present:
        if name.lower() in (device.name, device.backend):
            return device
    names = ", ".join(device.name for device in present)
    raise DeviceError(f"no device named {name!r}; this build of ggml has: {names}")
