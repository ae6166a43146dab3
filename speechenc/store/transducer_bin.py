"""whisper.cpp's `.bin` of a transducer: sizes, the front end's tables, pieces, and tensors."""

import struct
from pathlib import Path
from typing import Any

from speechenc.store.cursor import Cursor
from speechenc.store.model_file import ModelFile
from speechenc.store.whisper_bin import CONTAINER, LONGEST_TOKEN, read_tensors

_FIELDS = (
    *("n_vocab", "n_audio_ctx", "n_audio_state", "n_audio_head", "n_audio_layer", "n_mels"),
    *("ftype", "n_fft", "subsampling_factor", "n_subsampling_channels", "n_conv_kernel"),
    *("n_pred_dim", "n_pred_layers", "n_tdt_durations", "n_max_tokens", "bands", "bins"),
)
_HEADER = struct.Struct(f"<4s{len(_FIELDS)}i")


def _sizes(head: bytes) -> dict[str, Any]:
    return dict(zip(_FIELDS, _HEADER.unpack_from(head)[1:], strict=True))


def is_transducer_bin(head: bytes) -> bool:
    """Whether a file begins so. Its magic is shared, but its filter bank must fit its header."""
    if len(head) < _HEADER.size or not head.startswith(b"lmgg"):
        return False
    sizes = _sizes(head)
    fitting = (sizes["n_mels"], sizes["n_fft"] // 2 + 1)
    return bool(min(fitting) > 1 and (sizes["bands"], sizes["bins"]) == fitting)


def read_transducer_bin(path: Path) -> ModelFile:
    """The file, whose metadata are the header, `win_length`, `durations` and `pieces`."""
    cursor = Cursor(path)
    metadata = _sizes(bytes(cursor.take(_HEADER.size)))
    cursor.take(4 * metadata["bands"] * metadata["bins"])
    metadata["win_length"] = cursor.count("i", "samples in a window")
    cursor.take(4 * metadata["win_length"])
    durations = cursor.take(4 * metadata["n_tdt_durations"])
    metadata["durations"] = [each for (each,) in struct.iter_unpack("<I", durations)]
    metadata["pieces"] = [
        str(cursor.take(cursor.count("i", "bytes in a token", LONGEST_TOKEN)), "utf-8", "replace")
        for _ in range(cursor.count("i", "tokens"))
    ]
    return ModelFile(path, CONTAINER, metadata, read_tensors(cursor))
