"""Hugging Face checkpoints: a folder of JSON settings and weights."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speechenc.engines.storage import Stored, storage_type
from speechenc.errors import ModelError
from speechenc.store.cursor import Cursor
from speechenc.store.model_file import ModelFile

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
"""In order of preference. Either may be in shards, listed by `<name>.index.json`."""
ADAPTER_FILE = "adapter_model.safetensors"

SETTINGS = {
    "config.json": "",
    "preprocessor_config.json": "preprocessor.",
    "processor_config.json": "processor.",
    "generation_config.json": "generation.",
    "tokenizer_config.json": "tokenizer.",
}
"""The files that hold settings, each with what its keys are prefixed by."""
_FLOAT_TYPES = ("F32", "F16", "BF16")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise ModelError(f"{path}: cannot read: {error}") from error
    if not isinstance(content, dict):
        raise ModelError(f"{path}: expected a JSON object")
    return content


def _flattened(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + key, value


def read_settings(folder: Path) -> ModelFile:
    """A checkpoint without its weights. Nested keys are joined by dots."""
    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder}: not a checkpoint folder: it has no config.json")
    metadata = {
        key: value
        for name, prefix in SETTINGS.items()
        for key, value in _flattened(read_json(folder / name), prefix)
    }
    return ModelFile(folder, "checkpoint", metadata, {})


def _weight_map(index: Path) -> dict[str, str]:
    places = read_json(index).get("weight_map", {})
    if not isinstance(places, dict) or not all(isinstance(f, str) for f in places.values()):
        raise ModelError(f"{index}: its weight_map is not a table of file names")
    return places


def shard_names(index: Path, prefixes: tuple[str, ...] = ("",)) -> list[str]:
    """The files that hold the tensors whose names start with one of the prefixes."""
    places = _weight_map(index).items()
    return sorted({Path(file).name for name, file in places if name.startswith(prefixes)})


def tensor_names(checkpoint: ModelFile) -> set[str]:
    """All that were saved, also in shards that are absent."""
    indexes = (checkpoint.path / f"{name}.index.json" for name in WEIGHT_FILES)
    return set(checkpoint.tensors).union(*map(_weight_map, indexes))


def read_safetensors(path: Path) -> dict[str, Stored]:
    from safetensors import SafetensorError, safe_open

    cursor = Cursor(path)
    try:
        safe_open(path, "numpy")  # Checks the header, but cannot hand bfloat16 to NumPy.
    except SafetensorError as error:
        raise cursor.damaged(str(error)) from error
    header, start, tensors = json.loads(cursor.text("Q")), cursor.position, {}
    for name, entry in header.items():
        if name != "__metadata__" and entry["dtype"] in _FLOAT_TYPES and all(entry["shape"]):
            cursor.position = start + entry["data_offsets"][0]
            kind = storage_type(entry["dtype"].lower())
            tensors[name] = cursor.tensor(name, kind, tuple(entry["shape"]) or (1,))
    return tensors


def weight_paths(folder: Path, *elsewhere: Path) -> list[Path]:
    """The files of weights that are present. Shards may also lie in the other folders."""
    for name in WEIGHT_FILES:
        if (folder / name).exists():
            return [folder / name]
        # Absent shards may be ones that were not needed. If not, a tensor will be found missing.
        shards = shard_names(folder / f"{name}.index.json")
        paths = (each / shard for each in (*elsewhere, folder) for shard in shards)
        if present := [path for path in paths if path.exists()]:
            return present
    return []


def read_checkpoint(folder: Path, *elsewhere: Path) -> ModelFile:
    from speechenc.store.pickled import read_pickled

    checkpoint = read_settings(folder)
    if not (paths := weight_paths(folder, *elsewhere)):
        raise ModelError(f"{folder}: no weights: expected {' or '.join(WEIGHT_FILES)}")
    for path in paths:
        read = read_safetensors if path.suffix == ".safetensors" else read_pickled
        checkpoint.tensors.update(read(path))
    return checkpoint
