"""The devices in ggml's registry, and those of an RPC server."""

import ctypes
import re
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

from speechenc.engines.native import explain_aborts, ggml, install_command
from speechenc.errors import DeviceError, UsageError

BUILD_FLAGS = {name: f"GGML_{name.upper()}" for name in ("cuda", "metal", "vulkan", "blas", "rpc")}

_KINDS = {
    ggml.GGML_BACKEND_DEVICE_TYPE_CPU: "cpu",
    ggml.GGML_BACKEND_DEVICE_TYPE_GPU: "gpu",
    ggml.GGML_BACKEND_DEVICE_TYPE_IGPU: "integrated gpu",
}
_PREFERENCE = ("gpu", "integrated gpu", "cpu", "accelerator")
_REMOTE = re.compile(r"rpc:(?P<endpoint>[\w.-]+:(?P<port>\d{1,5}))", re.ASCII)


@dataclass(frozen=True)
class Device:
    handle: int
    name: str
    backend: str
    kind: str

    @property
    def is_cpu(self) -> bool:
        return self.kind == "cpu"

    @property
    def is_gpu(self) -> bool:
        """Whether it has memory of its own. An RPC server counts, whatever it runs on."""
        return self.kind.endswith("gpu")

    @property
    def description(self) -> str:
        return str(ggml.ggml_backend_dev_description(self.handle).decode().strip())

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        with self.locked():
            ggml.ggml_backend_dev_memory(self.handle, free, total)
        return free.value, total.value

    def locked(self) -> AbstractContextManager[object]:
        """A lock on an RPC server's socket, which all models share and ggml does not guard."""
        return _lock(self.name) if self.backend == "rpc" else nullcontext()


_locks: dict[str, threading.RLock] = {}


def _lock(name: str) -> threading.RLock:
    return _locks.setdefault(name, threading.RLock())


def _named(name: bytes) -> str:
    return name.decode().lower().replace("mtl", "metal")


@cache
def backends() -> dict[str, int]:
    """Handles by name of the backends that this ggml has, whether or not they found a device."""
    handles = map(ggml.ggml_backend_reg_get, range(ggml.ggml_backend_reg_count()))
    return {_named(ggml.ggml_backend_reg_name(handle)): handle for handle in handles}


def backend_function(backend: str, name: str, *signature: Any) -> Any:
    """A function that only some backends have, or `None`. The signature begins with the result."""
    address = ggml.ggml_backend_reg_get_proc_address(backends()[backend], name.encode())
    return ctypes.CFUNCTYPE(*signature)(address) if address else None


def thread_setter(backend: str) -> Any:
    signature = (None, ctypes.c_void_p, ctypes.c_int)
    return backend_function(backend, "ggml_backend_set_n_threads", *signature)


def build_features(backend: str) -> dict[str, str]:
    """What a backend says it was compiled with, such as `AVX2` or `OPENMP`."""
    signature = (ctypes.POINTER(ctypes.c_char_p), ctypes.c_void_p)
    features: dict[str, str] = {}
    if function := backend_function(backend, "ggml_backend_get_features", *signature):
        pairs = function(backends()[backend])
        while name := pairs[(index := 2 * len(features))]:
            features[name.decode()] = pairs[index + 1].decode()
    return features


def _device(handle: int, name: str | None = None) -> Device:
    backend = ggml.ggml_backend_reg_name(ggml.ggml_backend_dev_backend_reg(handle))
    kind = _KINDS.get(ggml.ggml_backend_dev_type(handle), "accelerator")
    return Device(handle, name or _named(ggml.ggml_backend_dev_name(handle)), _named(backend), kind)


def devices() -> list[Device]:
    """This machine's devices, best first."""
    handles = map(ggml.ggml_backend_dev_get, range(ggml.ggml_backend_dev_count()))
    return sorted(map(_device, handles), key=lambda device: _PREFERENCE.index(device.kind))


def find_device(name: str) -> Device:
    """The device of that name, the first of that backend, or for `auto` the best one."""
    name, present = name.lower(), devices()
    if name.partition(":")[0] == "rpc":
        return _remote(name)
    for device in present:
        if name in ("auto", device.name, device.backend):
            return device
    backend = name.rstrip("0123456789")
    if backend in BUILD_FLAGS and backend not in backends():
        raise not_built(backend)
    cause = "; is its driver installed?" if name in backends() else ""
    names = ", ".join(device.name for device in present)
    raise DeviceError(f"no device named {name!r}; ggml has found: {names}{cause}")


def not_built(backend: str) -> DeviceError:
    command = install_command(BUILD_FLAGS[backend])
    return DeviceError(f"this ggml was built without {backend}; rebuild it with `{command}`")


def _remote(name: str) -> Device:
    match = _REMOTE.fullmatch(name)
    if not match or not 0 < int(match["port"]) < 2**16:
        raise UsageError(f"{name!r} is not of the form rpc:HOST:PORT")
    if "rpc" not in backends():
        raise not_built("rpc")
    explain_aborts()
    add = backend_function("rpc", "ggml_backend_rpc_add_server", ctypes.c_void_p, ctypes.c_char_p)
    with _lock(name):
        if server := add(match["endpoint"].encode()):
            device = _device(ggml.ggml_backend_reg_dev_get(server, 0), name)
            if device.memory()[1]:  # ggml remembers a server that has since gone.
                return device
    raise DeviceError(f"{name}: no server of this ggml's RPC version answers there")
