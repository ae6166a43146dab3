"""Converting, and the first load, hold neither a whole tensor nor the pages of the files read."""

import json
import math
import shutil
import struct
import sys
import zlib

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import speechenc
from reference.checkpoints import SHAPES, random_tensor
from speechenc.engines import storage
from speechenc.store.pickled import _stored, _View
from tests.foreign_files import Type, read_gguf
from tests.helpers import STORED, in_subprocess, layer_of
from tests.test_families import stored

_MEASURE = """
import re, sys, speechenc
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
def run(name):
    speechenc.convert(name, sys.argv[3] + "/a.gguf", "f16")
    speechenc.load(sys.argv[3] + "/a.gguf:bf16", threads=1).close()
run(sys.argv[1])
before = peak()
run(sys.argv[2])
print(peak() - before)
"""


def write_zeros(path, shapes):
    """A safetensors file that takes no room on the disk."""
    header, size = {}, 0
    for name, shape in shapes.items():
        offsets = [size, size := size + 4 * math.prod(shape)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + size)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_does_not_grow_with_the_model(checkpoint, tmp_path, empty_cache):
    folder, hidden = shutil.copytree(checkpoint("moonshine"), tmp_path / "model"), 2**17
    config = json.loads((folder / "config.json").read_text())
    shapes = json.loads((STORED / "moonshine" / SHAPES).read_text())
    for name, shape in shapes.items():
        if ".mlp.fc1." in name:
            shape[0] = hidden * (2 if "decoder" in name else 1)
        elif name.endswith("fc2.weight"):
            shape[1] = hidden
    (folder / "config.json").write_text(json.dumps(config | {"intermediate_size": hidden}))
    write_zeros(folder / "model.safetensors", shapes)
    arguments = (checkpoint("moonshine"), folder, tmp_path)
    growth = int(in_subprocess(*arguments, command=[sys.executable, "-c", _MEASURE]).text)
    assert growth < (folder / "model.safetensors").stat().st_size / 2


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(storage, "PIECE", 100)


@pytest.mark.usefixtures("small_pieces")
def test_pieces_make_up_the_tensor(checkpoint, tmp_path, empty_cache):
    folder = checkpoint("w2v-bert")
    values = load_file(folder / "model.safetensors")["encoder.layers.0.self_attn.linear_q.weight"]
    tensors = read_gguf(speechenc.convert(folder, tmp_path / "a.gguf", "q8_0"))[1]
    data, _ = tensors["enc.blocks.0.attn.q.weight"]
    np.testing.assert_array_equal(data, gguf.quantize(values, Type.Q8_0))
    samples, expected = stored("w2v-bert")
    with speechenc.load(f"{folder}:f32") as model:
        np.testing.assert_allclose(
            layer_of(model, samples, "output"), expected["output"], atol=1e-4
        )


def test_random_weights_are_one_stream_of_numbers(tmp_path):
    tensors = read_gguf(speechenc.convert("random:inkling-small", tmp_path / "a.gguf"))[1]
    name, shape = "a.dmel.embedding.weight", (1280, 4096)
    noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    expected = (noise - 0.5) * math.sqrt(12 / shape[1])
    np.testing.assert_array_equal(tensors[name][0], expected.astype(np.float16))


@pytest.mark.usefixtures("small_pieces")
def test_a_lora_is_merged_in_pieces(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("granite"), tmp_path / "model")
    stem = "language_model.model.layers.0.self_attn.q_proj"
    down, up = random_tensor("A", (4, 64)), random_tensor("B", (64, 4))
    adapter = {f"{stem}.lora_A.weight": down, f"{stem}.lora_B.weight": up}
    save_file(adapter, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text('{"lora_alpha": 2}')
    tensors = read_gguf(speechenc.convert(folder, tmp_path / "a.gguf", "f32"))[1]
    expected = load_file(folder / "model.safetensors")[f"{stem}.weight"] + up @ down / 2
    np.testing.assert_allclose(tensors["dec.blocks.0.attn.q.weight"][0], expected, atol=1e-6)


@pytest.mark.usefixtures("small_pieces")
def test_a_transposed_view_is_gathered_in_pieces():
    values = random_tensor("view", (70, 90))
    view = _stored(_View("0", 0, (90, 70), (1, 90)), "FloatStorage", values.data.cast("B"))
    for tensor in (view, view.reshaped(90, 1, 70), view.reshaped(1, 90, 70)):
        pieces = [piece.floats() for piece in tensor.pieces()]
        assert len(pieces) > 1
        np.testing.assert_array_equal(np.concatenate(pieces), values.T)
    np.testing.assert_array_equal(view.rows([3, 1]), values.T[[3, 1]])
