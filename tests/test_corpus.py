"""Corpus runs: outputs, failures, resuming, shards and workers."""

import hashlib
import json
import os
import shutil
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile

import speechenc
from reference.corpus import relative_error
from speechenc.corpus.job import Job, Outcome
from speechenc.engines.engine import Engine
from speechenc.locks import held
from tests.corpora import OUTPUTS, recorded, results, write_corpus
from tests.helpers import slashed, write_clip


@pytest.fixture
def run(cli, small_gguf):
    return lambda line, *more: cli(*line.split(), "-m", small_gguf, *more)


@pytest.fixture(scope="module")
def model(small_gguf):
    with speechenc.load(small_gguf) as model:
        yield model


def counts(outcome):
    return outcome.err.splitlines()[-1].split(";")[0]


def alone(model, samples, **options):
    return model.encode(samples, sample_rate=16000, **options).embeddings


def test_a_folder_is_mirrored_and_recorded(run, model, small_gguf):
    clips = write_corpus(4)
    for name in ("notes.txt", "a/._00.wav", ".git/x.wav"):
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).write_text("not audio")
    Path("in/a/up").symlink_to("..")
    assert counts(run("encode in -o out/ --layer 1")) == "4 done, 0 skipped, 0 failed"
    assert sorted(results()) == [f"{name}.npy" for name in clips]
    lines = {line["id"]: line for line in recorded("input")}
    for name, samples in clips.items():
        np.testing.assert_array_equal(np.load(f"out/{name}.npy"), alone(model, samples, layer=1))
        found = [lines[name][field] for field in ("status", "frames", "duration")]
        assert found == ["done", (len(samples) - 400) // 320 + 1, len(samples) / 16000]
    [header] = recorded("run")
    assert header["model_digest"] == hashlib.sha256(small_gguf.read_bytes()).hexdigest()
    assert header["settings"]["layer"] == "1"


@pytest.mark.parametrize("options", [{}, {"pool": "mean"}, {"layer": "0,2", "chunk": 2}], ids=str)
def test_kaldiio_and_pyarrow_read_back(run, model, options):
    clips = write_corpus(3) | {"long": write_clip("in/long.wav", 5)}
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert run("encode in -o all.ark", *flags).status == 0
    assert run("encode in -o all.parquet", *flags).status == 0
    stems = ["all.layer0", "all.layer2"] if "layer" in options else ["all"]
    rows = pq.read_table("all.parquet").to_pylist()
    for name, samples in clips.items():
        expected = alone(model, samples, **options)
        for stem, layer in zip(stems, expected if "layer" in options else [expected], strict=True):
            np.testing.assert_array_equal(kaldiio.load_scp(f"{stem}.scp")[name], layer, strict=True)
        found = [np.float32(row["embeddings"]) for row in rows if row["id"] == name]
        np.testing.assert_array_equal(np.concatenate(found, max(-2, -expected.ndim)), expected)
    with Path(f"{stems[0]}.ark").open("rb") as ark:
        assert [key for key, _ in kaldiio.load_ark(ark)] == list(clips)


def test_a_layer_that_is_asked_for_twice_is_in_its_ark_once(run, model):
    clips = write_corpus(2)
    assert run("encode in --layer 0-1,1-2 -o all.ark").status == 0
    for layer in range(3):
        with Path(f"all.layer{layer}.ark").open("rb") as ark:
            for (key, found), name in zip(kaldiio.load_ark(ark), clips, strict=True):
                assert key == name
                np.testing.assert_array_equal(found, alone(model, clips[name], layer=layer))


def test_text_in_parquet_is_that_of_json(run):
    write_corpus(3)
    run("ctc in -o all.parquet")
    expected = [json.loads(line) for line in run("ctc in -f jsonl").text.splitlines()]
    for segment in (segment for row in expected for segment in row["segments"]):
        segment |= {"avg_logprob": None, "no_speech_prob": None}  # Only Whisper's JSON has them.
    assert pq.read_table("all.parquet").to_pylist() == expected
    assert [row["id"] for row in expected] == ["a/00", "a/01", "b/00"]


@pytest.mark.parametrize("format", ["npy", "jsonl", "ark", "parquet"])
def test_one_input_into_a_file_leaves_no_record(run, format):
    write_clip("a.wav")
    for _ in range(2):
        assert run(f"encode a.wav -o out/a.{format}").err == ""
    assert {path.name for path in Path("out").iterdir()} - {"a.scp"} == {f"a.{format}"}


@pytest.mark.parametrize("command", OUTPUTS)
def test_a_rerun_does_only_what_is_left(run, command, monkeypatch):
    write_corpus(5)
    Path("in/b/00.wav").write_text("damaged")
    first = run(command, "in")
    assert (first.status, counts(first)) == (1, "4 done, 0 skipped, 1 failed")
    assert slashed(first.err).startswith("error: in/b/00.wav: not audio")
    assert counts(run(command, "in")) == "0 done, 4 skipped, 1 failed"
    for seed, name in enumerate(("b/00", "a/01", "a/new")):
        write_clip(f"in/{name}.wav", 1.5, seed)
    assert counts(run(command, "in")) == "3 done, 3 skipped, 0 failed"
    resumed = results()
    shutil.rmtree("out")
    run(command, "in")
    assert resumed == results()

    times = {path: path.stat().st_mtime_ns for path in Path("out").rglob("*") if path.is_file()}
    monkeypatch.setattr("speechenc.corpus.task_spec.Model", None)
    assert counts(run(command, "in")) == "0 done, 6 skipped, 0 failed"
    assert times == {path: path.stat().st_mtime_ns for path in times}


@pytest.mark.parametrize("output", ["out/", "out/all.jsonl"])
@pytest.mark.parametrize("change", ["settings", "model", "input", "edit", "stranger"])
def test_what_is_not_this_runs_is_kept_until_overwrite(cli, small_gguf, output, change):
    write_clip("in/x.wav")
    write_clip("other/x.wav", 2)
    first = ["encode", "in", "-m", small_gguf, "-o", output, "-q"]
    second = {
        "settings": [*first, "--layer", "1"],
        "model": ["encode", "in", "-m", f"{small_gguf}:f32", *first[4:]],
        "input": ["encode", "other", *first[2:]],
    }.get(change, first)
    assert cli(*first).status == 0
    [name] = results()
    if change == "edit":
        Path("out", name).write_text("mine")
    if change == "stranger":
        next(Path("out").rglob("record.jsonl")).unlink()
    before, time = results(), Path("out", name).stat().st_mtime_ns
    cli(*second).assert_fails(1, name, "--overwrite")
    assert (results(), Path("out", name).stat().st_mtime_ns) == (before, time)
    assert cli(*second, "--overwrite").status == 0
    assert Path("out", name).stat().st_mtime_ns != time
    assert cli(*second).status == 0


def test_values_too_large_for_f16_fail_that_input_alone(cli, checkpoint):
    write_corpus(2)
    soundfile.write("in/a/loud.wav", np.pad([1e5], 8000), 16000, "FLOAT")
    options = "-m", checkpoint("moonshine"), "--layer", "features", "--dtype", "f16"
    done = cli("encode", "in", *options, "-o", "out/")
    assert (done.status, counts(done)) == (1, "2 done, 0 skipped, 1 failed")
    assert "loud.wav: some values are too large for f16" in done.err
    assert sorted(results()) == ["a/00.npy", "b/00.npy"]


def test_a_setting_that_does_not_shape_a_result_does_not_refuse_it(run):
    write_corpus(1)
    for first, second in (("-f srt", "-f srt --words"), ("-f txt", "--max-line-width 9")):
        run(f"ctc in -o out/ {first}")
        assert counts(run(f"ctc in -o out/ {second}")) == "0 done, 1 skipped, 0 failed"
    run("ctc in -o out/ -f srt --max-line-width 9 -q").assert_fails(1, "other settings")


def test_a_corpus_file_does_not_drop_results_unasked(run):
    write_corpus(4)
    run("ctc in -o all.txt")
    Path("in/b/01.wav").unlink()
    run("ctc in -o all.txt").assert_fails(1, "b/01.wav", "--overwrite")
    assert counts(run("ctc in -o all.txt --overwrite")) == "0 done, 3 skipped, 0 failed"
    assert Path("all.txt").read_text() == run("ctc in").text


def test_overwrite_spares_the_inputs(run):
    write_clip("in/a.wav")
    Path("in/a.npy").symlink_to("a.wav")
    run("encode in -o in --overwrite").assert_fails(2, "overwrite an input")


def test_a_second_writer_to_a_corpus_file_fails_at_once(run):
    write_corpus(2)
    run("ctc in -o all.txt")
    with held(Path("all.txt.run/record.jsonl")):
        run("ctc in -o all.txt").assert_fails(1, "all.txt", "another run")


def test_of_two_runs_at_once_the_first_to_finish_keeps_the_file(run, small_gguf, monkeypatch):
    write_clip("a/x.wav", 1)
    write_clip("b/x.wav", 2)
    usual = Engine.run

    def overtaken(*arguments):
        monkeypatch.setattr(Engine, "run", usual)
        assert speechenc.run_corpus("encode", "b/x.wav", model=small_gguf, output="out/").done == 1
        return usual(*arguments)

    monkeypatch.setattr(Engine, "run", overtaken)
    run("encode a/x.wav -o out/").assert_fails(1, "another input", "b/x.wav")
    assert len(np.load("out/x.npy")) == 99


def test_a_record_that_was_cut_short_loses_only_its_last_line(run):
    write_corpus(3)
    run("encode in -o out/")
    os.truncate(record := Path("out/.speechenc/record.jsonl"), record.stat().st_size - 20)
    assert counts(run("encode in -o out/ --overwrite")) == "1 done, 2 skipped, 0 failed"
    assert counts(run("encode in -o out/")) == "0 done, 3 skipped, 0 failed"


@pytest.mark.parametrize("name", ["granite", "moonshine", "seamless", "wav2vec2-base"])
def test_a_result_is_the_same_in_any_company(cli, checkpoint, name, monkeypatch):
    clips, path, passes = write_corpus(12), f"{checkpoint(name)}:q8_0", []
    with speechenc.load(path) as model:
        if model.engine.path == "stock":
            pytest.skip("needs the tuned kernels")
        expected = {name: alone(model, samples) for name, samples in clips.items()}
    usual = Engine.run
    monkeypatch.setattr(Engine, "run", lambda *all: passes.append(len(all[3])) or usual(*all))
    shards = [f"--shard {number}/3" for number in range(3)]
    for number, runs in enumerate([["-j 1 -t 1"], ["-j 2 -t 3"], shards]):
        for options in runs:
            assert cli("encode", "in", "-m", path, "-o", f"{number}/", *options.split()).status == 0
        assert sorted(line["id"] for line in recorded("input", str(number))) == list(clips)
        for name, values in expected.items():
            np.testing.assert_array_equal(np.load(f"{number}/{name}.npy"), values)
    assert max(passes) > 1


def test_packed_results_of_the_stock_kernels(cli, checkpoint, monkeypatch):
    monkeypatch.setenv("SPEECHENC_KERNELS", "stock")
    clips, path = write_corpus(16), f"{checkpoint('wav2vec2-base')}:f32"
    assert cli("encode", "in", "-m", path, "-o", "out/", "-j", 1).status == 0
    with speechenc.load(path) as model:
        for name, samples in clips.items():
            assert relative_error(np.load(f"out/{name}.npy"), alone(model, samples)) < 1e-4


def test_each_shard_has_its_own_corpus_file(run):
    write_corpus(4)
    for number in range(5):
        assert run(f"ctc in -o out/all.txt --shard {number}/5").status == 0
    assert sorted(results()) == [f"all.{number}-of-5.txt" for number in range(4)]
    assert b"".join(text for _, text in sorted(results().items())) == run("ctc in").out


def test_the_word_error_rate_covers_skipped_inputs_too(run, model):
    write_clip("a.wav", 3)
    said = model.ctc("a.wav").text
    Path("m.csv").write_text(f"id,path,text\n1,a.wav,{said.lower()}.\n2,a.wav,{said} and more\n")
    words = 2 * len(said.split()) + 2
    for _ in range(2):
        assert f"rate {2 / words:.2%} (2/{words})" in run("ctc --manifest m.csv -o out/").err


def test_case_and_punctuation_are_no_word_errors():
    summary = speechenc.Summary()
    job = Job("a.wav", "a", reference="\u201cIt\u2019s 'well-made',\u201d we're told.")
    summary.add(job, Outcome(text="IT'S WELL MADE WERE TOLD"), is_new=True)
    assert (summary.word_errors, summary.words) == (1, 5)


def test_python_resumes_what_the_command_began(run, small_gguf):
    write_corpus(2)
    run("encode in -o out/ --layer 0,2")
    write_clip("in/c.wav")
    Path("in/d.wav").touch()
    summary = speechenc.run_corpus("encode", "in", model=small_gguf, output="out", layer=[0, 2])
    assert (summary.done, summary.skipped, summary.duration) == (1, 2, 1)
    assert summary.errors == {"d": f"{Path('in/d.wav')}: it is empty"}


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("encode in in/a/00.wav", "both be called"),
        ("encode in --manifest list", "or else"),
        ("encode empty", "no audio"),
        ("encode in --shard 2/2", "from 0"),
        ("encode in --shard 1", "I/N"),
        ("encode in -j 0", "-j"),
        ("encode in -o out", "end the name in /"),
        ("ctc in -o out.srt", "`-o out/ -f srt`"),
        ("encode in -f ark", "-o FILE.ark"),
        ("encode in -f parquet -o out/", "-o FILE.parquet"),
        ("encode in -o a.ark --dtype f16", "16-bit"),
        ("encode in -o out/ --layer 7", "7"),
        ("encode in --scheduler tcp://127.0.0.1:1", "-o FOLDER/"),
    ],
)
def test_wrong_usage(run, line, word):
    write_corpus(2)
    Path("empty").mkdir()
    run(line).assert_fails(2, word)
    assert not results()


@pytest.mark.parametrize(
    ("module", "options", "extra"),
    [
        ("pyarrow", "-o a.parquet", "parquet"),
        ("distributed", "-o out/ --scheduler 127.0.0.1:1", "dask"),
        ("matplotlib", "--plot a.png", "plot"),
    ],
)
def test_a_missing_extra_is_named(run, monkeypatch, module, options, extra):
    write_corpus(1)
    monkeypatch.setitem(sys.modules, module, None)
    run(f"encode in {options}").assert_fails(2, f"pip install 'speechenc[{extra}]'")
