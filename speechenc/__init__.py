"""Run speech models from GGUF files on ggml. Start with `load`."""

from importlib import import_module
from typing import TYPE_CHECKING

from speechenc import errors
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

    def _api():
        """NumPy and ggml load on first use, so that `speechenc --help` needs neither."""
        errors.check_system()
        return import_module("speechenc.tasks.api")

    def __getattr__(name):
        if name.startswith("_") or name not in _api().__all__:
            raise AttributeError(f"module 'speechenc' has no attribute {name!r}")
        return getattr(_api(), name)

    def __dir__():
        return [*globals(), *_api().__all__]
