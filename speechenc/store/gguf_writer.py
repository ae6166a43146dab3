"""Writing a GGUF a few rows at a time, so that a model of any size takes little memory."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from speechenc.engines.storage import StorageType, Stored
from speechenc.store.gguf_reader import Strings
from speechenc.store.model_file import ARCHITECTURE

_Kind = gguf.GGUFValueType
_PLAIN_KINDS = {bool: _Kind.BOOL, int: _Kind.UINT32, float: _Kind.FLOAT32, str: _Kind.STRING}


@dataclass(frozen=True)
class PlannedTensor:
    type: StorageType
    shape: tuple[int, ...]
    pieces: Callable[[], Iterable[Stored]]
    """Its rows in order, in any type."""


def _add(writer: gguf.GGUFWriter, key: str, value: Any) -> None:
    """Add a key. Python's integers go unsigned, but signed in arrays, as other converters do."""
    if isinstance(value, np.generic | np.ndarray):
        kind, value = getattr(_Kind, value.dtype.name.upper()), value.tolist()
    elif isinstance(value, Strings):
        kind, value = _Kind.STRING, value.tolist()
    elif isinstance(value, list | tuple):
        value = list(value)
        kind = _Kind.get_type(value[0]) if value else _Kind.INT32
    else:
        kind = _PLAIN_KINDS[type(value)]
    if not isinstance(value, list):
        writer.add_key_value(key, value, kind)
    elif value:  # GGUF writers leave empty arrays out.
        writer.add_key_value(key, value, _Kind.ARRAY, sub_type=kind)


def write_gguf(
    path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, PlannedTensor]
) -> None:
    writer = gguf.GGUFWriter(path, metadata[ARCHITECTURE])
    try:
        for key, value in metadata.items():
            if key not in (ARCHITECTURE, "general.alignment"):
                _add(writer, key, value)
        for name, tensor in tensors.items():
            kind, size = gguf.GGMLQuantizationType(tensor.type.code), tensor.type.size(tensor.shape)
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
    finally:
        writer.close()
    with path.open("ab") as file:
        writer.write_padding(file, file.tell())
        for tensor in tensors.values():
            for piece in tensor.pieces():
                file.write(piece.retyped(tensor.type).data.data)
            writer.write_padding(file, file.tell())
