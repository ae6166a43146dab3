"""`pytorch_model.bin`, read without PyTorch and without running any code that it names."""

import io
import pickle
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from speechenc.engines.storage import Derived, Stored, release_pages, storage_type
from speechenc.store.cursor import Cursor

_FLOAT_STORAGES = {"FloatStorage": "f32", "HalfStorage": "f16", "BFloat16Storage": "bf16"}
_ITEM_BYTES = {
    **dict.fromkeys(["DoubleStorage", "LongStorage"], 8),
    **dict.fromkeys(["FloatStorage", "IntStorage"], 4),
    **dict.fromkeys(["HalfStorage", "BFloat16Storage", "ShortStorage"], 2),
    **dict.fromkeys(["ByteStorage", "CharStorage", "BoolStorage"], 1),
}
_STRETCH = 2**25
"""Bytes of a file that are read before their pages are released."""


@dataclass(frozen=True)
class _View:
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *fields: _View(*fields[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda view, *_: view
        if module == "torch" and name in _ITEM_BYTES:
            return name
        raise pickle.UnpicklingError(f"it holds more than tensors ({module}.{name})")

    def persistent_load(self, reference: Any) -> str:
        _, storage, key, *_ = reference
        self.storages[key] = storage
        return str(key)


def _read_zip(cursor: Cursor) -> tuple[Any, dict[str, str], dict[str, memoryview]]:
    buffers = {}
    with zipfile.ZipFile(cursor.path) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError("it is compressed")
            cursor.position = member.header_offset + 26
            cursor.take(sum(cursor.numbers("HH")))  # The lengths of the name and the extra field.
            buffers[member.filename.rpartition("/")[2]] = cursor.take(member.file_size)
    unpickler = _Unpickler(io.BytesIO(buffers["data.pkl"]))
    return unpickler.load(), unpickler.storages, buffers


def _read_sequential(cursor: Cursor) -> tuple[Any, dict[str, str], dict[str, memoryview]]:
    """Read the format before PyTorch 1.6: five pickles, then each storage's length and values."""
    with cursor.path.open("rb") as file:
        for _ in ("magic number", "version", "system"):
            _Unpickler(file).load()
        unpickler = _Unpickler(file)
        state, keys, cursor.position = unpickler.load(), _Unpickler(file).load(), file.tell()
    sizes = {key: _ITEM_BYTES[unpickler.storages[key]] for key in keys}
    return (
        state,
        unpickler.storages,
        {key: cursor.take(cursor.number("q") * sizes[key]) for key in keys},
    )


def _gathered(values: NDArray[Any]) -> NDArray[Any]:
    """A contiguous copy of a view, such as a transposed one, whose rows span much of a file."""
    copy, axis = np.empty(values.shape, values.dtype), int(np.argmax(values.strides))
    source, target = np.moveaxis(values, axis, 0), np.moveaxis(copy, axis, 0)
    step = 1 + _STRETCH // max(1, source.strides[0])
    for start in range(0, len(source), step):
        target[start : start + step] = source[start : start + step]
        release_pages(values)
    return copy


def _stored(view: _View, storage: str, buffer: memoryview) -> Stored:
    kind, size = storage_type(_FLOAT_STORAGES[storage]), _ITEM_BYTES[storage]
    strides = [stride * size for stride in view.strides]
    values = np.atleast_1d(np.ndarray(view.shape, f"u{size}", buffer, view.offset * size, strides))

    def whole(array: NDArray[Any]) -> Stored:
        return Stored(kind, array.shape, array.reshape(-1).view(np.uint8))

    if values.flags.c_contiguous:
        return whole(values)
    return Derived(kind, values.shape, lambda start, stop: whole(_gathered(values[start:stop])))


def read_pickled(path: Path) -> dict[str, Stored]:
    cursor = Cursor(path)
    try:
        state, storages, buffers = (
            _read_zip if bytes(cursor.data[:2]) == b"PK" else _read_sequential
        )(cursor)
        return {
            name: _stored(view, storages[view.key], buffers[view.key])
            for name, view in state.items()
            if storages[view.key] in _FLOAT_STORAGES
        }
    except (
        *(pickle.UnpicklingError, zipfile.BadZipFile, EOFError),
        *(AttributeError, LookupError, TypeError, ValueError),
    ) as error:
        raise cursor.damaged(f"not plain PyTorch weights: {error}") from error
