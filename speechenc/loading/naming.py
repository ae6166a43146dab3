"""Reading the name of a model: a path, a place on the hub or a catalogue entry, and a type."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from speechenc.errors import ModelError
from speechenc.models.registry import CATALOGUE
from speechenc.options import WEIGHT_TYPES, Name

_RANDOM = "random:"
_ON_HUB = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(/(?P<file>(\w[^/]*/)*[^/]+\.(gguf|bin|ggml)))?", re.ASCII
)
_FILE_SUFFIXES = (".gguf", ".bin", ".ggml", ".safetensors", ".json")


@dataclass(frozen=True)
class HubCheckpoint:
    repository: str


@dataclass(frozen=True)
class HubFile:
    repository: str
    file: str


@dataclass(frozen=True)
class RandomWeights:
    name: str


Source = Path | HubCheckpoint | HubFile | RandomWeights


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (pathlib's would raise)


def _on_hub(text: str) -> HubCheckpoint | HubFile | None:
    match = _ON_HUB.fullmatch(text)
    # What ends like a file is a mistyped path.
    if not match or match["repository"].lower().endswith(_FILE_SUFFIXES):
        return None
    repository, file = match["repository"], match["file"]
    return HubFile(repository, file) if file else HubCheckpoint(repository)


def _source(text: str) -> Source:
    if _exists(text):
        return Path(text).expanduser()
    name = text.lower().removeprefix(_RANDOM)
    if name in CATALOGUE and text.lower().startswith(_RANDOM):
        return RandomWeights(name)
    place = CATALOGUE[name][1].repository if name in CATALOGUE else text
    # What begins with a folder that is here is a mistyped path.
    if (source := _on_hub(place)) and not _exists(text.partition("/")[0]):
        return source
    raise ModelError(f"{text}: {_suggestion(text, name)}")


def unknown_type(kind: str) -> str:
    return f"unknown weight type {kind!r}; choose from: {', '.join(WEIGHT_TYPES)}"


def _suggestion(text: str, name: str) -> str:
    import difflib

    stem, _, kind = text.rpartition(":")
    if stem.lower().removeprefix(_RANDOM) in CATALOGUE or _exists(stem) or _ON_HUB.fullmatch(stem):
        return unknown_type(kind)
    if close := difflib.get_close_matches(name, CATALOGUE, n=1):
        return f"no such file or model; did you mean {close[0]}?"
    return "no such file or model; `speechenc models` lists the names"


def parse_name(name: Name) -> tuple[Source, str | None]:
    """The source, and the weight type if one is asked for. An existing path always wins."""
    text = os.fspath(name)
    stem, _, kind = text.rpartition(":")
    if stem and kind.lower() in WEIGHT_TYPES and not _exists(text):
        return _source(stem), kind.lower()
    return _source(text), None
