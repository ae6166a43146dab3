"""A GGUF reader that checks every bound and leaves long arrays unread until they are wanted.

The `gguf` package takes seconds over a vocabulary, and ggml's reader aborts on some damaged files.
"""

import struct
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from speechenc.engines.storage import storage_types
from speechenc.errors import ModelError
from speechenc.store.cursor import Cursor
from speechenc.store.model_file import ModelFile

MAGIC = b"GGUF"
MOST_STRINGS = 2**22
"""In one array. The largest vocabularies have a quarter of a million."""

_STRING, _ARRAY = 8, 9
_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_LENGTH = struct.Struct("<Q")


class Strings:
    """An array of strings, decoded on first use."""

    def __init__(self, cursor: Cursor) -> None:
        self._count = cursor.count("Q", "strings in an array", MOST_STRINGS)
        data, stop, unpack = cursor.data, cursor.position, _LENGTH.unpack_from
        try:
            for _ in range(self._count):
                stop += 8 + unpack(data, stop)[0]
        except (struct.error, OverflowError):
            stop = len(data) + 1
        self._data = cursor.take(stop - cursor.position)

    @cached_property
    def _decoded(self) -> list[str]:
        strings, stop = [], 0
        for _ in range(self._count):
            start = stop + 8
            stop = start + _LENGTH.unpack_from(self._data, stop)[0]
            strings.append(str(self._data[start:stop], "utf-8", "replace"))
        return strings

    def tolist(self) -> list[str]:
        return self._decoded


def _value(cursor: Cursor) -> Any:
    """The next metadata value. Numbers are NumPy's, which keep their type when written again."""
    code = cursor.number("I")
    if code == _STRING:
        return cursor.text("Q")
    is_array = code == _ARRAY
    code = cursor.number("I") if is_array else code
    if code == _STRING:
        return Strings(cursor)
    if code not in _NUMBERS:
        raise cursor.damaged(f"a key has the unknown type {code}")
    kind = np.dtype(f"<{_NUMBERS[code]}")
    values = np.frombuffer(
        cursor.take((cursor.number("Q") if is_array else 1) * kind.itemsize), kind
    )
    return values if is_array else values[0]


def read_gguf(path: Path) -> ModelFile:
    cursor = Cursor(path)
    if bytes(cursor.data[:4]) != MAGIC:
        raise ModelError(f"{path}: not a GGUF file; `speechenc models` lists models to try")
    _, version = cursor.numbers("4sI")
    if version not in (2, 3):
        raise ModelError(f"{path}: only little-endian GGUF versions 2 and 3 can be read")
    tensor_count, key_count = cursor.count("Q", "tensors"), cursor.count("Q", "keys")
    metadata = {cursor.text("Q"): _value(cursor) for _ in range(key_count)}
    entries: list[tuple[Any, ...]] = [
        (cursor.text("Q"), cursor.shape("I", "Q"), *cursor.numbers("IQ"))
        for _ in range(tensor_count)
    ]
    alignment = metadata.get("general.alignment", np.uint32(32))
    if not isinstance(alignment, np.integer) or alignment < 1:
        raise cursor.damaged("its alignment is not a positive number")
    start = cursor.position + -cursor.position % int(alignment)
    tensors = {}
    for name, shape, code, offset in entries:
        cursor.position = start + offset
        tensors[name] = cursor.tensor(name, storage_types().get(code), shape)
    return ModelFile(path, "gguf", metadata, tensors, cursor.mapping)
