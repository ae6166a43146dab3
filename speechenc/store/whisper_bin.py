"""whisper.cpp's `.bin`: eleven numbers, a filter bank, raw tokens, and tensors to the end."""

import struct
from pathlib import Path
from typing import Any

from speechenc.engines.storage import Stored, storage_types
from speechenc.store.cursor import MOST_ENTRIES, Cursor
from speechenc.store.model_file import ModelFile

CONTAINER = "whisper.cpp"
LONGEST_TOKEN = 256
"""In bytes. The longest real one has 128."""

_SIDE = ("ctx", "state", "head", "layer")
_FIELDS = (
    "n_vocab",
    *(f"n_{side}_{name}" for side in ("audio", "text") for name in _SIDE),
    "n_mels",
    "ftype",
)
_HEADER = struct.Struct(f"<4s{len(_FIELDS)}i")


def is_whisper_bin(head: bytes) -> bool:
    """Whether a file's first 48 bytes are whisper.cpp's. Other ggml programs share its magic."""
    if len(head) < _HEADER.size:
        return False
    magic, vocabulary, *_, bands, _ = _HEADER.unpack_from(head)
    return magic == b"lmgg" and 51864 <= vocabulary <= 51866 and bands in (80, 128)


def read_whisper_bin(path: Path) -> ModelFile:
    """The file, whose metadata are the header under whisper.cpp's names and `tokens` as bytes."""
    cursor = Cursor(path)
    _, *numbers = _HEADER.unpack(cursor.take(_HEADER.size))
    metadata: dict[str, Any] = dict(zip(_FIELDS, numbers, strict=True))
    cursor.take(4 * cursor.count("i", "mel bands") * cursor.count("i", "frequency bins"))
    metadata["tokens"] = [
        bytes(cursor.take(cursor.count("i", "bytes in a token", LONGEST_TOKEN)))
        for _ in range(cursor.count("i", "tokens"))
    ]
    return ModelFile(path, CONTAINER, metadata, read_tensors(cursor))


def read_tensors(cursor: Cursor) -> dict[str, Stored]:
    """The tensors from here to the end of the file."""
    tensors: dict[str, Stored] = {}
    for _ in range(MOST_ENTRIES):
        if not cursor.left:
            return tensors
        axes, name_length, code = cursor.count("i", "axes", 4), *cursor.numbers("ii")
        shape = cursor.numbers("i" * axes)[::-1] or (1,)
        name = str(cursor.take(name_length), "utf-8", "replace")
        tensors[name] = cursor.tensor(name, storage_types().get(code), shape)
    raise cursor.damaged(f"it holds more tensors than the limit of {MOST_ENTRIES}")
