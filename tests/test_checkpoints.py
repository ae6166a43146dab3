"""Checkpoint folders in their variations, and what can be wrong with them."""

import json
import os
import pickle
import shutil
import struct
import zipfile
from pathlib import Path
from unittest.mock import Mock

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import speechenc
from speechenc.store.checkpoint import read_checkpoint
from tests.foreign_files import Type, shard


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("moonshine"), tmp_path / "model")


def assert_holds(folder, expected):
    tensors = read_checkpoint(folder).tensors
    assert tensors.keys() == expected.keys()
    assert all(np.array_equal(tensors[name].floats(), expected[name]) for name in expected)


def test_shards(folder, cli):
    expected = load_file(folder / "model.safetensors")
    shards = shard(folder)
    assert_holds(folder, expected)
    shards[1].unlink()
    cli("info", "-q", folder).assert_fails(1, "is missing")


def test_bfloat16(folder):
    header, data, expected = {}, b"", {}
    for name, values in load_file(folder / "model.safetensors").items():
        halves = gguf.quantize(values, Type.BF16)
        offsets = [len(data), len(data) + halves.nbytes]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        data, expected[name] = data + halves.tobytes(), gguf.dequantize(halves, Type.BF16)
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    assert_holds(folder, expected)


def test_notes_and_counters_are_not_weights(folder):
    expected = {"half": np.arange(6, dtype=np.float16).reshape(2, 3)}
    save_file(expected | {"steps": np.array(7)}, folder / "model.safetensors", {"dtype": "F32"})
    assert_holds(folder, expected)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "cannot read"),
        ("config.json", "[]", "expected a JSON object"),
        ("config.json", '{"model_type": "bert"}', "unknown architecture 'bert'; known: "),
        ("config.json", '{"model_type": "moonshine"}', "is missing"),
        ("model.safetensors", None, "no weights"),
        ("model.safetensors", "version https://git-lfs", "damaged"),
        ("tokenizer.json", "{}", "no vocabulary"),
        ("tokenizer.json", '{"model": 3}', "tokenizer"),
        ("added_tokens.json", '{"a": []}', "tokenizer"),
    ],
)
def test_a_faulty_file_gives_one_line(folder, cli, name, content, cause):
    (folder / name).unlink(missing_ok=True)
    if content:
        (folder / name).write_text(content)
    cli("convert", "-q", folder, "-o", "out.gguf").assert_fails(1, folder, cause)
    assert list(folder.parent.iterdir()) == [folder]


def test_a_chat_template_that_is_not_text(checkpoint, cli, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3-asr"), tmp_path / "qwen")
    (folder / "chat_template.jinja").write_bytes(b"\xff")
    cli("info", "-q", folder).assert_fails(1, "chat_template.jinja", "cannot read")


def test_a_folder_that_cannot_be_listed(folder, cli, monkeypatch):
    """Tests may run as root, whom no permission stops."""
    monkeypatch.setattr(Path, "iterdir", Mock(side_effect=PermissionError(13, "Permission denied")))
    cli("info", "-q", folder).assert_fails(1, folder, "Permission denied")


def test_a_faulty_index_gives_one_line(folder, cli):
    shard(folder)
    (folder / "model.safetensors.index.json").write_text('{"weight_map": ["a"]}')
    cli("info", "-q", folder).assert_fails(1, "model.safetensors.index.json")


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickle_never_runs_code(folder, zipped):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "made"),)

    (folder / "model.safetensors").unlink()
    if zipped:
        with zipfile.ZipFile(folder / "pytorch_model.bin", "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(MakesFolder()))
    else:
        (folder / "pytorch_model.bin").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(speechenc.ModelError, match="more than tensors"):
        speechenc.load(folder)
    assert not (folder / "made").exists()
