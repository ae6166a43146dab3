"""The ggml library, loaded with settings that it only reads once."""

import os
from typing import Any, TypeAlias

from speechenc.errors import DeviceError

Node: TypeAlias = Any
"""A pointer to a `ggml_tensor`."""

# OpenMP's default of 300,000 spins at each barrier burns the time slice that a descheduled
# teammate needs. This many still bridges the gap between two nodes on an idle machine.
_SPINS = "2000"
_VERSION = b"0.15.3"


def _load() -> Any:
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")
    ours = not {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} & os.environ.keys()
    if ours:
        os.environ["GOMP_SPINCOUNT"] = _SPINS
    try:
        import ggml as library
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(
            f"cannot load ggml ({error}); rebuild it with "
            "`pip install --force-reinstall --no-cache-dir --no-deps ggml-python==0.0.45`"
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

# Failures reach us as return values; ggml's own log would only add lines to a one-line error.
_discard_log = ggml.ggml_log_callback(lambda level, text, data: None)
ggml.ggml_log_set(_discard_log, None)
