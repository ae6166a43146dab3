"""Reading the name of a model: a path, a place on the hub or a catalogue entry, and a type."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from speechenc.errors import ModelError
from speechenc.models.registry import CATALOGUE
from speechenc.options import WEIGHT_TYPES, Name

_RANDOM = "random:"
_FILE = r"(\w[^/]*/)*[^/]+\.(gguf|bin|ggml)"
_REVISION = r"\w[\w.+-]*"
_ON_HUB = [
    re.compile(rf"(?P<repository>\w[\w.-]*/\w[\w.-]*){rest}", re.ASCII)
    for rest in (
        rf"@(?P<revision>refs/\w+/{_REVISION}|{_REVISION})/(?P<file>{_FILE})",
        rf"(/(?P<file>{_FILE}))?(@(?P<revision>{_REVISION}(/{_REVISION})*))?",
    )
]
_FILE_SUFFIXES = (".gguf", ".bin", ".ggml", ".safetensors", ".json")


@dataclass(frozen=True)
class HubPlace:
    repository: str
    # Cache entries are named after the `repr`, and those of the default branch keep their names.
    revision: str | None = field(default=None, kw_only=True, repr=False)
    """A branch, tag or commit, or `None` for `main`."""

    def __str__(self) -> str:
        return "@".join(filter(None, [self.repository, self.revision]))


@dataclass(frozen=True)
class HubCheckpoint(HubPlace):
    pass


@dataclass(frozen=True)
class HubFile(HubPlace):
    file: str

    def __str__(self) -> str:
        return f"{super().__str__()}/{self.file}"


@dataclass(frozen=True)
class RandomWeights:
    name: str


Source = Path | HubCheckpoint | HubFile | RandomWeights


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (pathlib's would raise)


def _on_hub(text: str) -> HubCheckpoint | HubFile | None:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _ON_HUB)), None)
    # What ends like a file is a mistyped path.
    if not match or match["repository"].lower().endswith(_FILE_SUFFIXES):
        return None
    repository, file = match["repository"], match["file"]
    revision = None if match["revision"] == "main" else match["revision"]
    if file:
        return HubFile(repository, file, revision=revision)
    return HubCheckpoint(repository, revision=revision)


def _source(text: str) -> Source:
    if _exists(text):
        return Path(text).expanduser()
    name = text.lower().removeprefix(_RANDOM)
    if name in CATALOGUE and text.lower().startswith(_RANDOM):
        return RandomWeights(name)
    stem, at, revision = text.partition("@")
    entry = CATALOGUE.get(stem.lower())
    place = entry[1].repository + at + revision if entry else text
    # What begins with a folder that is here is a mistyped path.
    if (source := _on_hub(place)) and not _exists(text.partition("/")[0]):
        return source
    raise ModelError(f"{text}: {_suggestion(text, name)}")


def unknown_type(kind: str) -> str:
    return f"unknown weight type {kind!r}; choose from: {', '.join(WEIGHT_TYPES)}"


def _suggestion(text: str, name: str) -> str:
    import difflib

    stem, _, kind = text.rpartition(":")
    is_listed = stem.lower().removeprefix(_RANDOM).partition("@")[0] in CATALOGUE
    if is_listed or _exists(stem) or _on_hub(stem):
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
