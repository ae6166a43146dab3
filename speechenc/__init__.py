"""Run speech models from GGUF files on ggml. Start with `load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from speechenc.errors import AudioError as AudioError
from speechenc.errors import DeviceError as DeviceError
from speechenc.errors import ModelError as ModelError
from speechenc.errors import OutputError as OutputError
from speechenc.errors import SpeechencError as SpeechencError
from speechenc.errors import UsageError as UsageError

__version__ = "0.1.0"

if TYPE_CHECKING:
    from speechenc.tasks.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """NumPy and ggml load on first use, so that `speechenc --help` needs neither."""
        if name.startswith("_") or not hasattr(api := import_module("speechenc.tasks.api"), name):
            raise AttributeError(f"module 'speechenc' has no attribute {name!r}")
        return getattr(api, name)
