"""A model's file that is written to while it is in use: no result may come of it."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import speechenc
from speechenc.corpus.record import Record
from speechenc.engines.kernels.instruction_sets import usable_instruction_sets
from speechenc.engines.scheduler import Scheduler
from speechenc.engines.storage import Stored
from speechenc.engines.weights import Matrix
from speechenc.loading import open as opening
from speechenc.models.decoding.transcriber import ChunkTranscript
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from tests.corpora import results, write_corpus
from tests.foreign_files import read_gguf, write_gguf
from tests.helpers import SAMPLE, in_subprocess
from tests.shallow import shallow_model
from tests.systems import needs_loose_files

needs_panels = pytest.mark.skipif(not usable_instruction_sets(), reason="needs tuned kernels")

_CUT_IN_MID_PASS = """
import os, sys
from speechenc.__main__ import main
from speechenc.engines.scheduler import Scheduler

def cut(*arguments, compute=Scheduler.compute):
    os.truncate("m.gguf", 0)
    return compute(*arguments)

Scheduler.compute = cut
main()
"""


def on_unix(change):
    return pytest.param(change, marks=needs_loose_files)


def refused(name="m.gguf"):
    return pytest.raises(speechenc.ModelError, match=f"{name}.* written to while in use")


def write_twins(source, name, other):
    """Two files of one size and age, whose weights differ."""
    metadata, tensors = read_gguf(source)
    write_gguf(name, metadata, tensors)
    write_gguf(other, metadata, {key: (data / 2, kind) for key, (data, kind) in tensors.items()})
    for path in (name, other):
        os.utime(path, (1e9, 1e9))


def overwrite(name="m.gguf", other="other.gguf"):
    """As `cp` leaves it, without the moment in which it is empty."""
    with Path(name).open("rb+") as file:
        file.write(Path(other).read_bytes())


@pytest.fixture(autouse=True)
def twins(small_gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    write_twins(small_gguf, "m.gguf", "other.gguf")


@pytest.fixture
def before(monkeypatch):
    """Have something happen just before a method's call of that number."""

    def arrange(owner, name, event, number=1):
        method, calls = getattr(owner, name), []

        def call(*arguments, **options):
            calls.append(None)
            if len(calls) == number:
                event()
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    return arrange


def encoded(name):
    with speechenc.load(name, threads=1) as model:
        return model.encode(SAMPLE).embeddings


def change_one_byte():
    with Path("m.gguf").open("rb+") as file:
        file.seek(-9999, os.SEEK_END)
        file.write(b"\x01")


@pytest.mark.parametrize("kernels", ["", "stock"])
@pytest.mark.parametrize(
    "change",
    [
        on_unix(lambda: shutil.copyfile("other.gguf", "m.gguf")),
        on_unix(lambda: shutil.copy2("other.gguf", "m.gguf")),
        on_unix(lambda: (os.link("m.gguf", "link"), Path("m.gguf").unlink(), overwrite("link"))),
        change_one_byte,
    ],
    ids=["cp", "cp -p", "through a link", "one byte"],
)
def test_a_model_that_was_written_to_gives_nothing_more(change, kernels, monkeypatch):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    with speechenc.load("m.gguf", threads=1) as model:
        pieces = model.encode_stream(SAMPLE, chunk=1.1)
        next(pieces)
        change()
        with refused():
            next(pieces)
        with refused():
            model.ctc(SAMPLE)
        with refused():
            model.encode(SAMPLE, layer="features")


@pytest.mark.parametrize(
    "change",
    [
        on_unix(lambda: Path("other.gguf").replace("m.gguf")),
        on_unix(lambda: Path("m.gguf").rename("moved.gguf")),
        on_unix(lambda: Path("m.gguf").unlink()),
        lambda: Path("m.gguf").chmod(0o400),
        lambda: os.link("m.gguf", "link"),
    ],
    ids=["renamed over", "moved", "deleted", "chmod", "linked"],
)
def test_a_model_whose_bytes_stay_carries_on(change):
    with speechenc.load("m.gguf", threads=1) as model:
        expected = model.encode(SAMPLE).embeddings
        change()
        np.testing.assert_array_equal(model.encode(SAMPLE).embeddings, expected)


def test_neither_another_model_nor_the_source_of_a_conversion_matters():
    with speechenc.load("m.gguf:f32") as converted, speechenc.load("m.gguf") as model:
        expected = converted.encode(SAMPLE).embeddings
        overwrite()
        np.testing.assert_array_equal(converted.encode(SAMPLE).embeddings, expected)
        np.testing.assert_array_equal(encoded("m.gguf"), encoded("other.gguf"))
        with refused():
            model.encode(SAMPLE)


def test_one_input_leaves_no_file(cli, before):
    before(Scheduler, "compute", overwrite)
    cli("encode", SAMPLE, "-m", "m.gguf", "-o", "out/a.npy").assert_fails(1, "m.gguf", "written")
    assert results() == {}


@needs_loose_files
@pytest.mark.parametrize("kernels", ["", "stock"])
def test_a_model_that_is_cut_short_in_mid_pass_is_one_line(kernels, monkeypatch):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    line = "encode", SAMPLE, "-m", "m.gguf", "-o", "out/a.npy", "-t", "2"
    outcome = in_subprocess(*line, command=[sys.executable, "-c", _CUT_IN_MID_PASS])
    outcome.assert_fails(1, "m.gguf", "written")
    assert results() == {}


def test_a_corpus_keeps_only_what_the_loaded_weights_made(cli, before):
    write_corpus(40)
    shutil.copy("m.gguf", "kept.gguf")
    assert cli("encode", "in", "-m", "m.gguf", "-o", "fresh/", "-t", 1).status == 0
    before(Scheduler, "compute", overwrite, number=3)
    cli("encode", "in", "-m", "m.gguf", "-o", "out/", "-t", 1).assert_fails(1, "m.gguf", "written")
    assert results().items() < results("fresh").items()
    overwrite(other="kept.gguf")
    assert cli("encode", "in", "-m", "m.gguf", "-o", "out/", "-t", 1).status == 0
    assert results() == results("fresh")


def test_a_model_that_is_replaced_between_its_digest_and_its_loading(cli, before):
    write_corpus(2)
    before(Record, "__init__", lambda: Path("other.gguf").replace("m.gguf"))
    cli("encode", "in", "-m", "m.gguf", "-o", "out/").assert_fails(1, "m.gguf", "replaced")
    assert results() == {}


def test_a_mode_that_changes_between_the_digest_and_the_loading_is_no_harm(cli, before):
    write_corpus(2)
    before(Record, "__init__", lambda: Path("m.gguf").chmod(0o400))
    assert cli("encode", "in", "-m", "m.gguf", "-o", "out/").status == 0


def test_an_aligner(checkpoint, monkeypatch):
    said = ChunkTranscript((speechenc.Segment(0, 1, "a cab"),), True)
    monkeypatch.setattr(MoonshineTranscriber, "transcribe", lambda *_: [said])
    with speechenc.load(checkpoint("moonshine")) as model:
        assert len(model.transcribe(SAMPLE, duration=1, aligner="m.gguf").words) == 2
        overwrite()
        with refused():
            model.transcribe(SAMPLE, duration=1, aligner="m.gguf")


def test_a_decoder_that_is_yet_to_load(checkpoint):
    write_twins(speechenc.convert(checkpoint("moonshine"), "both.gguf"), "a.gguf", "b.gguf")
    with speechenc.load("a.gguf") as model:
        overwrite("a.gguf", "b.gguf")
        with refused("a.gguf"):
            model.transcribe_stream(SAMPLE)


def test_a_decoder_in_a_file_of_its_own(monkeypatch):
    with speechenc.load(shallow_model("moonshine-tiny", monkeypatch)) as model:
        path = model.recognizer.transcriber.file.path
        assert path != model.network.file.path
        overwrite(path, path)
        with refused(path.name):
            model.transcribe(SAMPLE)


@needs_panels
def test_panels_that_are_written_to(empty_cache, monkeypatch):
    monkeypatch.delenv("SPEECHENC_KERNELS", raising=False)
    with speechenc.load("m.gguf", device="cpu") as model:
        [panels] = empty_cache.glob("panels/*.bin")
        overwrite(panels, SAMPLE)
        with refused(panels.name):
            model.encode(SAMPLE)


@needs_panels
def test_no_panels_are_kept_of_a_file_that_changed_meanwhile(empty_cache, before, monkeypatch):
    monkeypatch.delenv("SPEECHENC_KERNELS", raising=False)
    before(Matrix, "floats", overwrite, number=3)
    with refused():
        speechenc.load("m.gguf", device="cpu")
    assert not list(empty_cache.glob("panels/*.bin"))


@needs_loose_files
@pytest.mark.parametrize("suffix", ["", ":f32"])
def test_what_is_cached_of_a_file_does_not_pass_to_one_renamed_over_it(before, suffix):
    expected = encoded(f"other.gguf{suffix}")
    before(opening, "open_gguf", lambda: Path("other.gguf").replace("m.gguf"))
    encoded(f"m.gguf{suffix}")
    np.testing.assert_array_equal(encoded(f"m.gguf{suffix}"), expected)


@pytest.mark.parametrize("line", ["info -q m.gguf:f32", "convert m.gguf --type f32 -o new.gguf"])
def test_no_conversion_is_kept_of_a_file_that_changed_meanwhile(cli, empty_cache, before, line):
    before(Stored, "retyped", overwrite, number=3)
    cli(*line.split()).assert_fails(1, "m.gguf", "written")
    assert {str(path) for path in Path().rglob("*.gguf")} == {"m.gguf", "other.gguf"}
