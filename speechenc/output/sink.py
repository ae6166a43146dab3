"""What every writer shares: where it writes, and the fields that records begin with."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from speechenc.results import Result

FORMAT_VERSION = 1
"""Of the metadata in `npz`, `safetensors` and `parquet`. It rises when a field goes or changes."""


@dataclass(frozen=True)
class Sink:
    """Where the result of one input goes."""

    file: IO[bytes]
    id: str
    path: str
    spool_folder: Path | None = None
    """For what has to wait on disk. It is beside the output, since `/tmp` may be in memory."""
    is_shared: bool = False
    """Whether other inputs' results go to the same file."""
    recording: str | None = None
    side: str | None = None
    """What CTM calls the recording that a segment is cut from, and its channel."""

    def record(self, result: Result) -> dict[str, Any]:
        """The fields that every JSON record begins with."""
        identity = {"id": self.id, "path": self.path, "model": result.model}
        span = {"start": round(result.start, 7), "duration": round(result.duration, 7)}
        return identity | span | {"channel": result.channel, "window": result.window}


Writer = Callable[[Sink, Iterator[Any]], None]


def utf8(text: str) -> bytes:
    """Text as bytes. A file name that is not Unicode comes out escaped, as JSON reads it back."""
    return text.encode("utf-8", "backslashreplace")


def json_bytes(value: object) -> bytes:
    return utf8(json.dumps(value, ensure_ascii=False, allow_nan=False))


def failure_line(id: str, path: str, error: str | None) -> bytes:
    """What `jsonl` holds for an input that failed."""
    return json_bytes({"id": id, "path": path, "error": error}) + b"\n"
