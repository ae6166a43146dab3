"""The ggml library, loaded with settings that it only reads once."""

import ctypes
import os
from collections import deque
from typing import Any

from speechenc.errors import DeviceError

type Node = Any
"""A pointer to a `ggml_tensor`."""

# OpenMP's default of 300,000 spins at each barrier burns the time slice that a descheduled
# teammate needs. This many still bridges the gap between two nodes on an idle machine.
_SPINS = "2000"
_VERSION = b"0.15.3"


def install_command(flag: str | None = None) -> str:
    """The command that rebuilds ggml, with a backend's CMake flag."""
    command = "pip install --force-reinstall --no-cache-dir --no-deps ggml-python==0.0.45"
    return f"{command} -C cmake.define.{flag}=ON" if flag else command


def _load() -> Any:
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        import ggml as library
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(
            f"cannot load ggml ({error}); rebuild it with `{install_command()}`"
        ) from error
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]
    # Other packages ship their own libggml-base.so, and a process keeps the first that it loads.
    if library.ggml_version() != _VERSION:
        raise DeviceError(
            "another package has loaded a different ggml into this process; "
            "run it and speechenc in separate processes"
        )
    return library


ggml = _load()
ggml.ggml_backend_sched_get_tensor_backend.restype = ctypes.c_void_p  # It is bound as an int.

# Failures reach us as return values; ggml's own log would only add lines to a one-line error.
_last_lines: deque[bytes] = deque(maxlen=4)
_keep_log = ggml.ggml_log_callback(lambda level, text, data: _last_lines.append(text))
ggml.ggml_log_set(_keep_log, None)

_FAULTS = {
    b"Remote RPC server": b"the RPC server has stopped answering, or is not a ggml server",
    b"error: out of memory": b"the GPU is out of memory; try a smaller --chunk or model",
}


def _report_abort(message: bytes) -> None:
    said = b"".join([*_last_lines, message])
    for sign, fault in _FAULTS.items():
        if sign in said:
            os.write(2, b"error: " + fault + b"\n")
            os._exit(1)
    os.write(2, said + b"\n")


_abort_callback = ggml.ggml_abort_callback_t(_report_abort)


def explain_aborts() -> None:
    """Print the cause when ggml ends the process because a server or a GPU failed mid-graph."""
    ggml.ggml_set_abort_callback(_abort_callback)
