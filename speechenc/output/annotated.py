"""Fields that follow a result's own in JSON and Parquet, and that change without it."""

from collections.abc import Mapping
from typing import IO, Any

from speechenc.output.sink import json_bytes

Annotations = Mapping[str, Any]
"""A manifest's reference and other columns, and the errors against that reference."""

JSON_FORMATS = ("json", "jsonl")
ANNOTATED_FORMATS = (*JSON_FORMATS, "parquet")
_COPY_BYTES = 2**20


def _ending(annotations: Annotations | None) -> bytes:
    return b", " + json_bytes(annotations)[1:] + b"\n" if annotations else b"}\n"


def copy_annotated(
    source: IO[bytes], target: IO[bytes], old: Annotations | None, new: Annotations | None
) -> None:
    """Copy JSON lines, with `new` at the end of each in place of `old`. No line is held whole."""
    before, after, held = _ending(old), _ending(new), b""
    while chunk := source.readline(_COPY_BYTES):
        held += chunk
        target.write(held[: -len(before)])
        held = held[-len(before) :]
        if chunk.endswith(b"\n"):
            target.write(after)
            held = b""
