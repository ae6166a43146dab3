"""The cache of converted models, and the commands that show it."""

import json
import shutil
import subprocess
import sys

import pytest

import speechenc
from speechenc.engines.kernels import compiler
from speechenc.engines.kernels.instruction_sets import usable_instruction_sets
from speechenc.models.registry import CATALOGUE
from speechenc.store.model_file import FORMAT_VERSION
from tests.helpers import COMMAND, SAMPLE

_KILLED_WHILE_WRITING = """
import os, sys, gguf, speechenc
gguf.GGUFWriter.write_padding = lambda *_: os._exit(9)
speechenc.describe(sys.argv[1])
"""
_FOREIGN = (
    "models/mine.gguf",
    "models/.download.lock",
    "models/.video.mp4.1234abcd.part",
    "models/.wax.seal",
    "models/asr-20240115.q8_0.v2.final.gguf",
    "models/asr-20240115.q8_0.v0.draft.gguf",
    "panels/solar.north.0123456789abcdef.bin",
    "filters/a.npy",
)


@pytest.fixture
def folder(checkpoint, tmp_path, empty_cache):
    return shutil.copytree(checkpoint("wav2vec2-base"), tmp_path / "my.model")


def entries(cache, pattern="*.gguf"):
    return sorted((cache / "models").glob(pattern))


def test_a_source_is_converted_once_until_it_changes(folder, cli, empty_cache):
    assert "happens once" in cli("info", folder).err
    first = entries(empty_cache)
    (folder / "result.npy").touch()
    assert cli("info", "my.model/").err == ""
    assert entries(empty_cache) == first
    vocabulary = folder / "vocab.json"
    vocabulary.write_text(vocabulary.read_text().replace('"A"', '"Z"'))
    with speechenc.load(folder) as model:
        assert "Z" in model.network.encoder.alphabet.symbols
    assert len(entries(empty_cache)) == 1


def test_a_replaced_gguf_does_not_run_on_the_old_repacked_weights(folder, tmp_path):
    def encoded(name):
        with speechenc.load(name) as model:
            return model.encode(SAMPLE).embeddings.tolist()

    path = speechenc.convert(folder, tmp_path / "a.gguf", "bf16")
    before = encoded(path)
    speechenc.convert(folder, path, "f16")
    assert before != encoded(path) == encoded(folder)


def test_entries_of_other_formats_are_made_again_and_older_ones_removed(
    folder, checkpoint, empty_cache
):
    def encoded(name):
        with speechenc.load(name) as model:
            return model.encode(SAMPLE).embeddings.tolist()

    def relabelled(path, version):
        path.write_bytes(b"GGUF, but in a form that would be misread")
        return path.rename(str(path).replace(f".v{FORMAT_VERSION}.", f".v{version}."))

    for other in ("hubert", "moonshine"):
        encoded(checkpoint(other))
    expected, (hubert, moonshine, own) = encoded(folder), entries(empty_cache)
    relabelled(hubert, FORMAT_VERSION - 1)
    newer, _ = relabelled(moonshine, FORMAT_VERSION + 1), relabelled(own, FORMAT_VERSION + 1)
    assert encoded(folder) == expected
    assert entries(empty_cache) == [newer, own]
    assert not list(empty_cache.glob("panels/hubert*"))


@pytest.mark.skipif(not usable_instruction_sets(), reason="only tuned kernels repack weights")
@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("speechenc.loading.sources.__version__", "0.0.1"),
        ("speechenc.engines.tuned.panels.version", lambda: "0" * 16),
    ],
    ids=["release", "kernels"],
)
def test_weights_that_another_version_repacked_are_replaced(
    small_gguf, empty_cache, monkeypatch, name, other
):
    def encoded():
        with speechenc.load(small_gguf, device="cpu") as model:
            return model.encode(SAMPLE).embeddings.tolist()

    monkeypatch.delenv("SPEECHENC_KERNELS", raising=False)
    with monkeypatch.context() as earlier:
        earlier.setattr(name, other)
        expected = encoded()
    (theirs,) = empty_cache.glob("panels/*.bin")
    theirs.write_bytes(bytes(theirs.stat().st_size))
    assert encoded() == expected
    assert not theirs.exists()


@pytest.mark.skipif(not usable_instruction_sets(), reason="only tuned kernels are cached")
def test_kernels_and_panels_are_made_again_when_a_constant_changes(
    small_gguf, empty_cache, tmp_path
):
    copy = shutil.copytree(speechenc.__path__[0], tmp_path / "other" / "speechenc")
    command = [*COMMAND, "encode", SAMPLE, "-m", small_gguf, "--layer", "0", "--pool", "max"]
    expected = subprocess.check_output(command, cwd=copy.parent)
    (panels,) = empty_cache.glob("panels/*.bin")
    for path in (panels, *empty_cache.glob("kernels/*/*.o")):
        path.write_bytes(bytes(path.stat().st_size))
    with (copy / "engines" / "weights.py").open("a") as source:
        source.write("STRIP *= 2\n")
    assert subprocess.check_output(command, cwd=copy.parent) == expected
    assert not panels.exists()


def test_the_kernel_version_follows_every_module_that_kernels_import(tmp_path, monkeypatch):
    script = "import sys, speechenc.engines.tuned; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    plumbing = ("arrays", "errors", "files", "forks", "locks", "mapping", "seals", "system")
    without_constants = {f"speechenc.{name}" for name in plumbing}
    modules = {name for name in imported if name.startswith("speechenc.")} - without_constants
    assert "speechenc.engines.weights" in modules
    copy = shutil.copytree(speechenc.__path__[0], tmp_path / "speechenc")
    monkeypatch.setattr(compiler, "__file__", str(copy / "engines" / "kernels" / "compiler.py"))
    for name in sorted(modules):
        before, stem = compiler.version.__wrapped__(), tmp_path / name.replace(".", "/")
        with (stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")).open("a") as file:
            file.write("CHANGED = True\n")
        assert compiler.version.__wrapped__() != before, name


def test_two_first_runs_at_once(folder, empty_cache):
    command = [*COMMAND, "info", "--json", folder]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) for _ in "ab"]
    outputs, notes = zip(*(run.communicate(timeout=120) for run in runs), strict=True)
    assert [run.returncode for run in runs] == [0, 0]
    assert outputs[0] == outputs[1]
    assert b"".join(notes).count(b"happens once") == 1
    assert len(entries(empty_cache)) == 1


def test_a_killed_first_run(folder, cli, empty_cache):
    killed = subprocess.run([sys.executable, "-c", _KILLED_WHILE_WRITING, folder], timeout=120)
    assert killed.returncode == 9
    assert (len(entries(empty_cache)), len(entries(empty_cache, ".*.part"))) == (0, 1)
    assert "wav2vec2" in cli("info", folder).text
    assert (len(entries(empty_cache)), len(entries(empty_cache, ".*.part"))) == (1, 0)


def test_clearing_removes_the_draft_of_a_killed_run(folder, cli, empty_cache):
    subprocess.run([sys.executable, "-c", _KILLED_WHILE_WRITING, folder], timeout=120)
    assert entries(empty_cache, ".*.part")
    assert "freed" in cli("models", "--clear").text
    assert entries(empty_cache, "*") == []


def test_a_cache_that_cannot_be_written(folder, cli, empty_cache):
    empty_cache.write_text("a file")
    cli("info", folder).assert_fails(1, "SPEECHENC_CACHE")


def test_models_lists_and_clears_only_what_is_ours(folder, cli, empty_cache):
    assert "(no models)" in cli("models").text
    speechenc.load(f"{folder}:q8_0").close()
    [entry] = entries(empty_cache)
    own = [empty_cache / name for name in (*_FOREIGN, f"models/{entry.stem}.copy.gguf")]
    (empty_cache / "models" / f".{entry.name.replace('q8_0', 'f32')}.lock").touch()
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("the user's")
    (folder / "config.json").touch()
    speechenc.load(f"{folder}:q8_0").close()  # This removes what is outdated.
    listing = json.loads(cli("models", "--json").text)
    assert [entry["name"] for entry in listing["catalogue"]] == list(CATALOGUE)
    assert [(entry["name"], entry["type"]) for entry in listing["cached"]] == [("my_model", "q8_0")]
    assert all(word in cli("models").text for word in ("whisper-base.en", "my_model"))
    freed = json.loads(cli("models", "--clear", "--json").text)["freed"]
    assert freed >= listing["cached"][0]["bytes"] > 0
    assert {path for path in empty_cache.rglob("*") if path.is_file()} == set(own)
    assert not list(empty_cache.glob("kernels/*"))


def test_info(cli, small_gguf):
    facts = json.loads(cli("info", small_gguf, "--json").text)
    assert (facts["family"], facts["dialect"]) == ("wav2vec2", "speechenc")
    assert facts["commands"][:2] == ["encode", "ctc"]
    assert facts["shortest_seconds"] == 0.025
    assert [tuple(layer.values()) for layer in facts["layers"]] == [
        ("features", 1, 16000),
        ("0-2", 64, 50),
        ("encoder", 64, 50),
        ("output", 64, 50),
        ("ctc", 10, 50),
    ]
    assert all(word in cli("info", small_gguf).text for word in ("speechenc dialect", "25 ms"))


def test_a_command_that_a_model_cannot_serve_names_those_that_can(cli, checkpoint):
    outcome = cli("ctc", "-q", SAMPLE, "-m", checkpoint("moonshine"))
    outcome.assert_fails(2, "cannot run `ctc`", "wav2vec2-base-960h")
