"""What every kind of model file is read into."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechenc.engines.storage import Stored
from speechenc.errors import ModelError
from speechenc.mapping import MappedFile, Watch

ARCHITECTURE = "general.architecture"
FORMAT_KEY, FORMAT_VERSION = "speechenc.format_version", 1
"""The version of the files that we write. Raising it converts every cached model again."""
RANDOM_KEY = "speechenc.random_weights"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    container: str
    """`gguf`, or the format of something that has to be converted, such as `checkpoint`."""
    metadata: dict[str, Any]
    tensors: dict[str, Stored]
    mapping: MappedFile | None = None
    """The GGUF that the tensors lie in, whatever `path` has come to name since."""

    def error(self, cause: str) -> ModelError:
        return ModelError(f"{self.path}: {cause}")


def setting(file: ModelFile, key: str) -> Any:
    """A metadata value as plain Python, or `None`. The key `a|b` means either."""
    found = (file.metadata[name] for name in key.split("|") if name in file.metadata)
    value: Any = next(found, None)
    return value.tolist() if hasattr(value, "tolist") else value


@contextmanager
def as_model_error(file: ModelFile, *kinds: type[Exception]) -> Iterator[None]:
    """Report errors of these kinds as the file's: its settings may contradict each other.

    By default, they are those that building a network from bad settings can raise.
    """
    kinds = kinds or (ValueError, LookupError, ZeroDivisionError)
    try:
        with Watch(file.mapping).guarding():
            yield
    except kinds as error:
        raise file.error(f"its settings do not make a working model: {error}") from error
