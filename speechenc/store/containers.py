"""Opening a model in whichever container it comes."""

from pathlib import Path

from speechenc.store.checkpoint import read_checkpoint
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile


def read_model(path: Path) -> ModelFile:
    return read_checkpoint(path) if path.is_dir() else read_gguf(path)
