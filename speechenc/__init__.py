"""Run speech models from GGUF files on ggml. Start with `load`."""

from importlib import import_module

from speechenc.errors import AudioError as AudioError
from speechenc.errors import CancelledError as CancelledError
from speechenc.errors import DeviceError as DeviceError
from speechenc.errors import ModelError as ModelError
from speechenc.errors import OutputError as OutputError
from speechenc.errors import SpeechencError as SpeechencError
from speechenc.errors import UsageError as UsageError

__version__ = "0.1.0"
TYPE_CHECKING = False  # `typing` is slow to import, and Ctrl-C is not caught yet.

_MODULES = {
    "api": ("Model", "load"),
    "audio.speech": ("count_channels",),
    "corpus.run": ("run_corpus",),
    "corpus.summary": ("Summary",),
    "loading.description": ("describe",),
    "loading.sources": ("convert",),
    "results": (
        *("CtcTranscript", "Embeddings", "Segment", "Transcript", "Word"),
        *("Region", "VoiceActivity"),
    ),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if TYPE_CHECKING:
    from speechenc.api import Model as Model
    from speechenc.api import load as load
    from speechenc.audio.speech import count_channels as count_channels
    from speechenc.corpus.run import run_corpus as run_corpus
    from speechenc.corpus.summary import Summary as Summary
    from speechenc.loading.description import describe as describe
    from speechenc.loading.sources import convert as convert
    from speechenc.results import CtcTranscript as CtcTranscript
    from speechenc.results import Embeddings as Embeddings
    from speechenc.results import Region as Region
    from speechenc.results import Segment as Segment
    from speechenc.results import Transcript as Transcript
    from speechenc.results import VoiceActivity as VoiceActivity
    from speechenc.results import Word as Word
else:

    def __getattr__(name):
        """Import a public name on first use, so that `--help` needs neither NumPy nor ggml."""
        if name not in _HOMES:
            raise AttributeError(f"module 'speechenc' has no attribute {name!r}")
        return getattr(import_module(f"speechenc.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *_HOMES]
