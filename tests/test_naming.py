"""Every way of naming a model. Only a name that is read as a place on the hub can reach it."""

from pathlib import Path

import pytest

from speechenc import ModelError
from speechenc.loading.naming import HubCheckpoint, HubFile, RandomWeights, parse_name
from speechenc.models.family import Published
from speechenc.models.registry import CATALOGUE
from speechenc.system import can_name_file
from tests.systems import needs_unix

needs_colons = needs_unix("colon in a file's name")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name in filter(
        can_name_file, ["models/mine", "whisper-base", "a.gguf", "b:f16", "c:d.gguf"]
    ):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("name", "source", "kind"),
    [
        ("a.gguf", Path("a.gguf"), None),
        ("a.gguf:Q8_0", Path("a.gguf"), "q8_0"),
        ("models/mine", Path("models/mine"), None),
        ("whisper-base", Path("whisper-base"), None),
        pytest.param("b:f16", Path("b:f16"), None, marks=needs_colons),
        pytest.param("b:f16:f32", Path("b:f16"), "f32", marks=needs_colons),
        pytest.param("c:d.gguf", Path("c:d.gguf"), None, marks=needs_colons),
        ("Whisper-Tiny.en:bf16", HubCheckpoint("openai/whisper-tiny.en"), "bf16"),
        ("random:moonshine-tiny", RandomWeights("moonshine-tiny"), None),
        ("random:whisper-base:q4_k", RandomWeights("whisper-base"), "q4_k"),
        ("org/repo-2.0:f32", HubCheckpoint("org/repo-2.0"), "f32"),
        ("org/repo/in/file.gguf", HubFile("org/repo", "in/file.gguf"), None),
        ("org/whisper.cpp/ggml.bin:q8_0", HubFile("org/whisper.cpp", "ggml.bin"), "q8_0"),
        ("org/repo@main", HubCheckpoint("org/repo"), None),
        ("org/repo@v1.2:f32", HubCheckpoint("org/repo", revision="v1.2"), "f32"),
        ("org/repo@refs/pr/7", HubCheckpoint("org/repo", revision="refs/pr/7"), None),
        ("Whisper-Tiny@Fp16", HubCheckpoint("openai/whisper-tiny", revision="Fp16"), None),
        ("org/repo@v2/in/a.gguf:f16", HubFile("org/repo", "in/a.gguf", revision="v2"), "f16"),
        ("org/repo@refs/pr/7/a.bin", HubFile("org/repo", "a.bin", revision="refs/pr/7"), None),
        ("org/repo/a.gguf@me/fix", HubFile("org/repo", "a.gguf", revision="me/fix"), None),
        ("org/repo/a@b.gguf", HubFile("org/repo", "a@b.gguf"), None),
    ],
)
def test_names(name, source, kind):
    assert parse_name(name) == (source, kind)


def test_a_catalogue_entry_may_be_one_file(monkeypatch):
    monkeypatch.setitem(CATALOGUE, "tiny", (None, Published("org/repo/ggml-tiny.bin", None)))
    assert parse_name("tiny:f32") == (HubFile("org/repo", "ggml-tiny.bin"), "f32")


def test_the_home_folder(tmp_path):
    assert parse_name("~/a.gguf:f32") == (tmp_path / "a.gguf", "f32")


@pytest.mark.parametrize(
    "name",
    [
        *("", "z.gguf", "models/yours", "models/old/z.gguf", "modles/z.gguf", "modles/z.bin"),
        *("./org/repo", "../org", "/org/repo", "~/repo", "org/repo/", "org/repo/folder"),
        *("org/repo/../z.gguf", "org/repo//z.gguf", "random:org/repo", "a\0b", "x" * 300),
        *("org/repo@", "org/repo@../x", "org/repo@a@b", "random:moonshine-tiny@v2"),
    ],
    ids=lambda name: ascii(name[:20]),
)
def test_a_mistyped_path_is_not_a_place_on_the_hub(name):
    with pytest.raises(ModelError, match="no such file or model"):
        parse_name(name)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("moonshin-tiny", "did you mean moonshine-tiny?"),
        ("moonshine-tiny:q9", "unknown weight type 'q9'; choose from: f32"),
        ("a.gguf:int8", "unknown weight type 'int8'"),
        ("org/repo@v2:int8", "unknown weight type 'int8'"),
        ("org/repo:int8", "unknown weight type 'int8'"),
    ],
)
def test_advice(cli, name, advice):
    cli("info", name).assert_fails(1, name, advice)
