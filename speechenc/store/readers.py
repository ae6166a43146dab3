"""Opening a model in whichever container it comes."""

from pathlib import Path

from speechenc.store.checkpoint import read_checkpoint
from speechenc.store.cursor import Cursor
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile
from speechenc.store.silero_files import read_silero
from speechenc.store.transducer_bin import is_transducer_bin, read_transducer_bin
from speechenc.store.unity import is_unity, read_unity
from speechenc.store.whisper_bin import is_whisper_bin, read_whisper_bin


def read_model(path: Path) -> ModelFile:
    if path.is_dir():
        return read_checkpoint(path)
    if silero := read_silero(path):
        return silero
    head = bytes(Cursor(path).data[:404])  # Enough to tell the formats that share a magic number.
    if is_whisper_bin(head):
        return read_whisper_bin(path)
    if is_transducer_bin(head):
        return read_transducer_bin(path)
    return read_unity(path) if is_unity(head) else read_gguf(path)
