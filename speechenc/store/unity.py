"""unity.cpp's `.ggml` container, in its released layout and in the early one of October 2023.

Neither has an index or alignment: settings come first, and then one tensor after another.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np

from speechenc.engines.storage import F32, Stored, storage_type
from speechenc.store.cursor import Cursor
from speechenc.store.gguf_reader import MOST_STRINGS
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import TOKENS

LAYOUT = "unity.layout"
"""The key, added by the reader, whose value is `released` or `early`."""
SCORES = "tokenizer.ggml.scores"

_MAGIC = b"lmgg"
_EARLY_MARK, _EARLY_MARK_AT = b"hparams_", 396
_EARLY_SETTINGS = {
    "w2v2_encoder_config__num_fbank_channels": 80,
    "w2v2_encoder_config__fbank_stride": 88,
    "w2v2_encoder_config__num_encoder_layers": 136,
    "nllb_config__max_seq_len": 192,
    "nllb_config__num_decoder_layers": 224,
    "nllb_config__num_decoder_attn_heads": 240,
    "use_conformer_adaptor": 344,
    "num_adaptor_layers": 352,
    "adaptor_stride": 368,
    "adaptor_layer_norm": 376,
}
"""The offsets of the nameless 64-bit settings that say what the shapes of tensors do not."""

# The codes of 2023. Today's ggml gives 16 and 18 to quantised types.
_TYPES = {
    code: storage_type(name) for code, name in {0: "f32", 1: "f16", 16: "i8", 18: "i32"}.items()
}


def is_unity(head: bytes) -> bool:
    """Whether a file's first 404 bytes are unity.cpp's. whisper.cpp's have 1500 at offset 8."""
    return head.startswith(_MAGIC) and not any(head[8:12])


def _tensor(cursor: Cursor, name: str) -> Stored:
    axes, code = cursor.count("i", "axes", 4), cursor.number("i")
    stored = cursor.tensor(name, _TYPES.get(code), cursor.numbers("q" * axes)[::-1] or (1,))
    # The released layout gives most biases a second axis of size one.
    return stored.reshaped(math.prod(stored.shape)) if name.endswith(".bias") else stored


def _table(cursor: Cursor) -> dict[str, Any]:
    """A table of settings. Values have no type tag, and those that matter are integers."""
    return {cursor.text("i"): cursor.number("q") for _ in range(cursor.count("q", "settings"))}


def _vocabulary(cursor: Cursor) -> dict[str, Any]:
    count = cursor.count("q", "tokens", MOST_STRINGS)
    if not count:
        return {}
    text = bytes(cursor.take(cursor.number("i")))
    lengths, scores = _tensor(cursor, "token lengths").data, _tensor(cursor, "token scores")
    # A zero byte follows each piece, but may also be part of one.
    stops = (np.cumsum(lengths.astype(np.int64) + 1) - 1).tolist()
    if (
        len(stops) != count
        or stops[-1] > len(text)
        or (scores.type, scores.shape) != (F32, (count,))
    ):
        raise cursor.damaged("the parts of its vocabulary do not fit each other")
    pieces = (text[stop - size : stop] for stop, size in zip(stops, lengths.tolist(), strict=True))
    return {
        TOKENS: [str(piece, "utf-8", "replace").replace(" ", "▁") for piece in pieces],
        SCORES: scores.floats(),
    }


def _read_released(cursor: Cursor) -> ModelFile:
    cursor.take(len(_MAGIC))
    metadata = _table(cursor) | _table(cursor) | _vocabulary(cursor)
    count, _memory_estimate = cursor.count("q", "tensors"), cursor.number("q")
    names = (cursor.text("i") for _ in range(count))
    tensors = {name: _tensor(cursor, name) for name in names}
    if cursor.left:  # Newer files end with the target vocabulary of bilingual text models.
        _vocabulary(cursor)
    return ModelFile(cursor.path, "unity.cpp", metadata | {LAYOUT: "released"}, tensors)


def _read_early(cursor: Cursor) -> ModelFile:
    header = cursor.take(_EARLY_MARK_AT + len(_EARLY_MARK))
    metadata: dict[str, Any] = {
        key: int.from_bytes(header[offset : offset + 8], "little", signed=True)
        for key, offset in _EARLY_SETTINGS.items()
    }
    tensors = {}
    while cursor.left and (name := cursor.text("i")):
        tensors[name] = _tensor(cursor, name)
    return ModelFile(cursor.path, "unity.cpp", metadata | {LAYOUT: "early"}, tensors)


def read_unity(path: Path) -> ModelFile:
    """A unity.cpp file, with its tokens as SentencePiece spells them: `▁` for a space."""
    cursor = Cursor(path)
    is_early = bytes(cursor.data[_EARLY_MARK_AT:][: len(_EARLY_MARK)]) == _EARLY_MARK
    return _read_early(cursor) if is_early else _read_released(cursor)
