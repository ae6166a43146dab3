"""A GGUF reader that checks every bound and leaves long arrays unread until they are wanted.

The `gguf` package takes seconds over a vocabulary, and ggml's reader aborts on some damaged files.
"""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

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
_BATCH, _USUAL_BYTES = 2048, 32
"""Strings are found this many at a time, within this many bytes apiece if they are guessed."""


def _walked_ends(data: memoryview, count: int) -> NDArray[np.int64]:
    """Where each of the first strings ends. Beyond the data, if they are cut short."""
    ends, stop = [], 0
    for _ in range(count):
        if stop + 8 > len(data):
            return np.array([len(data) + 1])
        stop = min(stop + 8 + _LENGTH.unpack_from(data, stop)[0], len(data) + 1)
        ends.append(stop)
    return np.array(ends)


def _guessed_ends(data: memoryview, count: int) -> NDArray[np.int64] | None:
    """The same, many times as fast, if all are short and only their lengths hold zero bytes."""
    raw = np.frombuffer(data[: count * _USUAL_BYTES], np.uint8)
    is_zero = raw == 0
    starts = np.flatnonzero(is_zero[7:-1] > is_zero[8:])[:count]
    if len(starts) < count or starts[0]:
        return None
    lengths = np.ndarray(len(raw) - 7, "<u8", raw, strides=(1,))[starts]
    ends: NDArray[np.int64] = starts + 8 + lengths.astype(np.int64)
    return ends if lengths.max() < len(raw) and (ends[:-1] == starts[1:]).all() else None


class Strings(Sequence[str]):
    """An array of strings, of which only those that are asked for are decoded."""

    def __init__(self, cursor: Cursor) -> None:
        count, first = cursor.count("Q", "strings in an array", MOST_STRINGS), cursor.position
        bounds = [np.zeros(1, np.int64)]
        for done in range(0, count, _BATCH):
            rest, batch = cursor.data[cursor.position :], min(_BATCH, count - done)
            ends = _guessed_ends(rest, batch)
            ends = _walked_ends(rest, batch) if ends is None else ends
            bounds.append(ends + (cursor.position - first))
            cursor.take(int(ends[-1]))
        self._data: bytes | memoryview = cursor.data[first : cursor.position]
        self._bounds = np.concatenate(bounds)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        number = range(len(self))[index]
        return str(
            self._data[self._bounds[number] + 8 : self._bounds[number + 1]], "utf-8", "replace"
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._decoded)

    def detached(self) -> Self:
        """These strings, copied out of the file, which may be written to while they are in use."""
        self._data = bytes(self._data)
        return self

    @cached_property
    def _decoded(self) -> list[str]:
        # Blanked, the lengths are separators, unless a string holds a zero byte too.
        raw = np.frombuffer(self._data, np.uint8).copy()
        raw[self._bounds[:-1, None] + np.arange(8)] = 0
        if len(raw) - np.count_nonzero(raw) != 8 * len(self):
            return [self[number] for number in range(len(self))]
        return raw.tobytes().decode("utf-8", "replace").split("\0" * 8)[1:]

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
