"""`convert`, and the types that `:TYPE` gives a model's tensors."""

import os
import shutil
import sys

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from tests.foreign_files import Type, read_gguf, write_gguf
from tests.helpers import layer_of


@pytest.mark.parametrize(
    ("kind", "encoder", "long_rows", "short_rows"),
    [
        ("f32", Type.F32, Type.F32, Type.F32),
        ("bf16", Type.BF16, Type.BF16, Type.BF16),
        ("Q8_0", Type.Q8_0, Type.Q8_0, Type.Q8_0),
        ("q4_0", Type.Q8_0, Type.Q4_0, Type.Q4_0),
        ("q4_k", Type.Q8_0, Type.Q4_K, Type.Q4_0),
    ],
)
def test_types(checkpoint, cli, kind, encoder, long_rows, short_rows):
    assert cli("convert", checkpoint("whisper"), "-o", "w.gguf", "--type", kind).text == ""
    types = {name: kind for name, (_, kind) in read_gguf("w.gguf")[1].items()}
    assert types["enc.blocks.0.ffn.fc1.weight"] == types["enc.blocks.1.ffn.fc2.weight"] == encoder
    assert types["dec.blocks.0.ffn.fc2.weight"] == long_rows
    assert types["dec.blocks.0.ffn.fc1.weight"] == short_rows
    assert types["enc.conv.1.weight"] == (Type.F32 if kind == "f32" else Type.F16)
    assert types["enc.final_norm.weight"] == types["enc.pos_emb.weight"] == Type.F32


def test_a_gguf_runs_as_stored_unless_it_is_given_a_type(small_gguf, tmp_path, empty_cache):
    metadata, tensors = read_gguf(small_gguf)
    path = write_gguf(
        tmp_path / "a.gguf", metadata | {"their.key": 7}, tensors | {"theirs": np.ones(3, "f4")}
    )
    assert speechenc.describe(path).file == str(path)
    metadata, tensors = read_gguf(speechenc.describe(f"{path}:q8_0").file)
    assert tensors["enc.proj.weight"][1] == Type.Q8_0
    assert (metadata["their.key"], tensors["theirs"][0].tolist()) == (7, [1, 1, 1])


@pytest.mark.parametrize("name", ["moonshine-tiny", "whisper-tiny.en"])
def test_random_models_are_seeded_and_say_so(tmp_path, name):
    paths = [speechenc.convert(f"random:{name}", tmp_path / f"{n}.gguf") for n in "ab"]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    with speechenc.load(f"{paths[0]}:q8_0") as model:
        assert model.name.startswith("random:")
        assert 0.1 < layer_of(model, voice_like(8000), "output").std() < 10


@pytest.mark.skipif(sys.platform == "darwin", reason="its file system takes no such name")
def test_a_name_that_is_not_utf_8(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("hubert"), tmp_path / "model")
    (folder / "model.safetensors").rename(tmp_path / "weights")
    (folder / "model.safetensors").symlink_to(tmp_path / "weights")
    folder = folder.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert read_gguf(speechenc.convert(folder, tmp_path / "a.gguf"))[0]["general.name"] == "caf?"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("a.gguf -o a.gguf", 2, "would overwrite"),
        ("a.gguf -o link.gguf", 2, "would overwrite"),
        ("a.gguf -o b.wav", 2, "must end in .gguf"),
        ("a.gguf:f32 -o b.gguf --type q8_0", 2, "give one"),
        ("a.gguf -o b.gguf --type q3", 2, "q3"),
        ("a.gguf -o nowhere/b.gguf", 1, "cannot write"),
        ("text.gguf -o a.gguf", 1, "not a GGUF"),
    ],
)
def test_refusals_change_nothing(cli, small_gguf, tmp_path, arguments, status, cause):
    shutil.copy(small_gguf, "a.gguf")
    (tmp_path / "link.gguf").symlink_to("a.gguf")
    (tmp_path / "text.gguf").write_text("text")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    cli("convert", *arguments.split()).assert_fails(status, cause)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
