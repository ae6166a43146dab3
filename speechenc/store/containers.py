"""Opening a model in whichever container it comes."""

from pathlib import Path

from speechenc.store.checkpoint import read_checkpoint
from speechenc.store.cursor import Cursor
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile
from speechenc.store.whisper_bin import is_whisper_bin, read_whisper_bin


def read_model(path: Path) -> ModelFile:
    if path.is_dir():
        return read_checkpoint(path)
    head = bytes(Cursor(path).data[:64])
    return read_whisper_bin(path) if is_whisper_bin(head) else read_gguf(path)
