"""Silero VAD's files: whisper.cpp's `.bin`, and its makers' safetensors, which has no settings."""

from pathlib import Path

from speechenc.store.checkpoint import read_safetensors
from speechenc.store.cursor import Cursor
from speechenc.store.model_file import ModelFile
from speechenc.store.whisper_bin import CONTAINER, read_tensors

BIN_KIND = "vad_model_type"
MAKERS_BASIS = "stft_conv.weight"

_LONGEST_HEADER = 4096  # Of the safetensors, whose fifteen tensors take 1,200 bytes.


def read_silero(path: Path) -> ModelFile | None:
    """The file, if it is one of the two."""
    cursor = Cursor(path)
    head = bytes(cursor.data[:_LONGEST_HEADER])
    if head[8:9] == b"{" and f'"{MAKERS_BASIS}"'.encode() in head:
        return ModelFile(path, "safetensors", {"model_type": "silero"}, read_safetensors(path))
    if not (head.startswith(b"lmgg") and head[8:].startswith(b"silero-16k")):
        return None
    cursor.take(4)
    kind, (*_, window, context) = cursor.text("i"), cursor.numbers("5i")  # After the version.
    # The sizes of each convolution, the LSTM and the head follow. The tensors have them too.
    cursor.take(4 * (3 * cursor.count("i", "convolutions") + 4))
    metadata = {BIN_KIND: kind, "n_window": window, "n_context": context}
    return ModelFile(path, CONTAINER, metadata, read_tensors(cursor))
