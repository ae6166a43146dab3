"""What a run must leave alone: finished results, the files that it reads, and those of others."""

import os
import shutil
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile

import speechenc
from speechenc.engines.engine import Engine
from tests.corpora import entries, killed, results
from tests.helpers import write_clip
from tests.systems import needs_unix

FILES = [
    *(f"encode -o out/all.{each}" for each in ("jsonl", "parquet", "ark", "ark --layer 0,2")),
    *(f"ctc -o out/all.{each}" for each in ("jsonl", "txt", "txt --words", "ctm", "parquet")),
]


@pytest.fixture
def run(cli, small_gguf):
    for seed, name in enumerate("abc"):
        write_clip(f"in/{name}.wav", 0.5, seed)
    Path("list").write_text("in/a.wav\nin/b.wav\nin/c.wav\n")
    return lambda *lines: cli(*" ".join(lines).split(), "-m", small_gguf, "-t", 1)


@pytest.mark.parametrize("command", [*FILES, "encode -o out/"])
def test_a_result_outlives_its_input_and_a_failure_to_redo_it(run, command):
    run(command, "--manifest list")
    finished = results()
    Path("in/a.wav").rename("a.wav")
    Path("in/b.wav").write_text("damaged")
    os.utime("in/c.wav", (0, 0))
    for more in ("", "--overwrite"):
        done = run(command, "--manifest list", more)
        assert (done.status, done.err.count("its earlier result is kept")) == (1, 2)
        assert results() == finished
    Path("a.wav").rename("in/a.wav")
    assert "0 done, 2 skipped, 1 failed" in run(command, "--manifest list").err


def test_the_results_of_each_channel_outlive_their_input(run):
    soundfile.write("in/b.wav", np.stack([write_clip("x.wav", 0.5, n) for n in (7, 8)], 1), 16000)
    command = "encode --manifest list --channel each -o out/all.ark"
    run(command)
    finished = results()
    Path("in/b.wav").unlink()
    os.utime("in/c.wav", (0, 0))
    for more in ("", "--overwrite"):
        assert "1 failed" in run(command, more).err
        assert results() == finished


def test_an_ark_outlives_its_scp_and_another_layers_ark(run):
    command = "encode --manifest list --layer 0,2 -o out/all.ark"
    run(command)
    finished = results()
    Path("in/a.wav").unlink()
    Path("out/all.layer0.scp").unlink()
    assert "0 done, 2 skipped, 1 failed" in run(command).err
    assert results() == finished
    Path("out/all.layer0.ark").unlink()
    assert "would drop" in run(command).err
    assert results()["all.layer2.ark"] == finished["all.layer2.ark"]


@pytest.mark.parametrize("other", ["in/b.wav in/c.wav", "in --layer 1"])
def test_the_results_of_a_killed_run_outlast_another(run, other):
    run("encode in -o out/warm.jsonl")
    with killed(5):
        run("encode in -o out/all.jsonl")
    assert "unfinished run" in run("encode -o out/all.jsonl", other).err
    Path("out/all.jsonl").unlink()
    assert " 0 skipped" not in run("encode in -o out/all.jsonl").err
    assert not Path("out/all.jsonl.run/parts").exists()


def test_the_results_of_a_killed_run_are_not_replaced_by_those_of_other_inputs(run):
    shutil.copytree("in", "other")
    run("encode in -o out/warm.jsonl")
    with killed(5):
        run("encode in -o out/all.jsonl")
    run("encode other -o out/all.jsonl").assert_fails(1, "would drop", "--overwrite")


def test_a_file_that_appears_during_a_run_is_kept(run, monkeypatch):
    usual = Engine.run
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "run", lambda *all: Path("a.txt").write_text("mine") and usual(*all))
        run("ctc in -o a.txt").assert_fails(1, "a.txt", "changed during the run")
    assert Path("a.txt").read_text() == "mine"
    assert run("ctc in -o a.txt --overwrite").err.startswith("0 done, 3 skipped")


@pytest.mark.parametrize("has_record", [True, False])
@pytest.mark.parametrize("command", FILES)
def test_one_input_does_not_replace_a_corpus_unasked(run, command, has_record):
    run(command, "in")
    if not has_record:
        shutil.rmtree(next(Path("out").glob("*.run")))
    finished = results()
    run(command, "in/a.wav").assert_fails(1, "would drop", "--overwrite")
    assert results() == finished
    assert run(command, "in/a.wav --overwrite").status == 0
    assert run(command, "in/b.wav").status == 0
    replaced = results()
    shutil.rmtree("out")
    run(command, "in/b.wav")
    assert replaced == results()


def test_the_channels_of_one_input_are_one_result(run):
    Path("a.txt").write_text("call.ch0\tHello\ncall.ch1\tHello\n")
    assert run("ctc in/a.wav -o a.txt").status == 0


def test_a_record_tells_of_a_corpus_that_looks_like_one_result(run, small_gguf):
    Path("m.csv").write_text("path,start,end\nin/a.wav,0,0.2\nin/a.wav,0.2,0.5")
    run("ctc --manifest m.csv -o all.ctm")
    with pytest.raises(speechenc.OutputError, match="would drop"):
        speechenc.run_corpus("ctc", "in/b.wav", model=small_gguf, output="all.ctm")


@pytest.mark.parametrize("output", ["a.jsonl", "a.parquet", "a.ark", "b.ark --pool mean"])
def test_one_result_of_many_windows_is_replaced(run, output):
    write_clip("long.wav", 5)
    for _ in range(2):
        assert run("encode long.wav --chunk 2 -o", output).status == 0
    Path(output.split()[0]).write_text("neither a corpus nor a result")
    assert run("encode long.wav -o", output).status == 0


@pytest.mark.parametrize("inputs", ["in/a.wav", "in"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("feats.scp", "u /data/raw.1.ark:12\n"),
        ("feats.scp", "a /data/feats.ark:2\n"),
        ("feats.scp", "a {0}/feats.ark:2\nb {0}/feats.ark:99\n"),
        ("feats.layer0.scp", "mine"),
        ("feats.layer2.ark", "mine"),
    ],
)
def test_a_strangers_file_beside_an_ark_is_kept(run, inputs, name, text):
    Path(name).write_text(text := text.format(Path.cwd()))
    command = "encode -o feats.ark", inputs, "--layer 0,2" * ("layer" in name)
    run(*command).assert_fails(1, name, "--overwrite")
    assert Path(name).read_text() == text
    assert run(*command, "--overwrite").status == 0


@pytest.mark.parametrize("inputs", ["in/a.wav", "in"])
@pytest.mark.parametrize("stem", ["all", "all.layer2"])
def test_a_rerun_points_a_moved_scp_at_its_ark(run, inputs, stem):
    command = "encode", inputs, "--layer 0,2" * ("layer" in stem), "-o"
    run(*command, "out/all.ark")
    expected = {id: values for (file, id), values in entries().items() if file == f"{stem}.ark"}
    ark = Path("out").rename("moved") / f"{stem}.ark"
    time = ark.stat().st_mtime_ns
    for _ in range(2):
        assert run(*command, "moved/all.ark").status == 0
    assert {k: v.tolist() for k, v in kaldiio.load_scp(f"moved/{stem}.scp").items()} == expected
    assert inputs != "in" or ark.stat().st_mtime_ns == time


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("encode in/a.wav -o out/a.npy", "a.npy"),
        ("encode in/a.wav -o out/a.ark", "a.scp"),
        ("encode in -o out/all.ark", "all.ark"),
        ("encode in -q -o out/", "a.npy"),
    ],
)
def test_a_write_protected_file_is_kept_until_overwrite(run, command, name):
    run(command)
    Path("out", name).chmod(0o444)
    assert run(command).status == ("a.wav" in command)
    finished = results()
    write_clip("in/a.wav", 0.7)
    run(command).assert_fails(1, name, "write-protected")
    assert results() == finished
    assert run(command, "--overwrite").status == 0
    assert results() != finished


def test_convert_keeps_a_write_protected_model(cli, small_gguf):
    Path("kept.gguf").touch(0o444)
    cli("convert", small_gguf, "-o", "kept.gguf").assert_fails(1, "kept.gguf", "write-protected")
    assert not Path("kept.gguf").read_bytes()


def test_a_write_protected_plot_is_kept(run):
    Path("a.png").touch(0o444)
    run("encode in/a.wav --plot a.png").assert_fails(1, "a.png", "write-protected")


@pytest.mark.parametrize("name", ["text", "segments", "reco2file_and_channel"])
def test_overwrite_spares_what_is_read_beside_a_wav_scp(run, name):
    Path("wav.scp").write_text("r in/a.wav\n")
    Path(name).write_text(text := {"segments": "u r 0 -1"}.get(name, "r some words"))
    run("ctc --manifest wav.scp -f txt --overwrite -o", name).assert_fails(2, "overwrite an input")
    assert Path(name).read_text() == text


def test_a_run_that_writes_kaldis_text_does_not_take_it_for_a_reference(run):
    Path("wav.scp").write_text("r in/a.wav\n")
    run("ctc --manifest wav.scp -f txt -o text")
    assert run("ctc --manifest wav.scp -f txt -o text").err == "0 done, 1 skipped, 0 failed\n"


def test_overwrite_spares_a_transcript_and_an_aligner(run, small_gguf):
    Path("in/a.txt").write_text("a b")
    run("align in/a.wav in/a.txt -o in/ --overwrite").assert_fails(2, "overwrite an input")
    shutil.copy(small_gguf, "ctc.gguf")
    command = "transcribe in/a.wav --aligner ctc.gguf:q8_0 -f txt -o ctc.gguf --overwrite"
    run(command).assert_fails(2, "overwrite an input")


@pytest.mark.parametrize("output", ["out/", "out/all.ctm"])
def test_a_changed_aligner_is_noticed(cli, checkpoint, small_gguf, output):
    write_clip("in/a.wav")
    model = "-m", checkpoint("moonshine"), "--aligner", shutil.copy(small_gguf, "ctc.gguf")
    command = "transcribe", "in", *model, "-f", "ctm", "-o", output
    cli(*command)
    shutil.copy(small_gguf, "ctc.gguf")
    assert cli(*command).err.startswith("0 done, 1 skipped")
    speechenc.convert(checkpoint("wav2vec2-base"), "ctc.gguf", "f32")
    cli(*command, "-q").assert_fails(1, "another model", "--overwrite")
    assert "1 done" in cli(*command, "--overwrite").err
    assert cli(*command).err.startswith("0 done, 1 skipped")


TOO_DEEP = pytest.param("x/" * 2100 + "y", marks=needs_unix("limit of 4,096 bytes on a path"))


@pytest.mark.parametrize("id", ["x" * 300, "x" * 300 + "/y", TOO_DEEP, "file/x", "folder"], ids=len)
def test_an_id_that_cannot_name_a_file_fails_alone(run, id):
    Path("out/folder.npy").mkdir(parents=True)
    Path("out/file").touch()
    Path("m.csv").write_text(f"id,path\n{id},in/a.wav\nb,in/b.wav\nc,in/c.wav")
    for counts in ("2 done, 0 skipped", "0 done, 2 skipped"):
        done = run("encode --manifest m.csv -o out/ --overwrite")
        assert done.status == 1
        assert "cannot write" in done.err
        assert f"{counts}, 1 failed" in done.err


def test_an_outputs_name_that_is_too_long_is_one_line(run):
    run("encode in/a.wav -o", "x" * 300 + ".npy").assert_fails(1, "too long")


def test_a_folder_gives_no_fifo_and_reports_broken_links(run):
    os.mkfifo("in/p.wav")
    for name, place in (("q", "p.wav"), ("r", "nowhere"), ("s", "s.wav")):
        Path(f"in/{name}.wav").symlink_to(place)
    lines = run("encode in -o out/").err
    assert "warning: in/p.wav: left out" in lines
    assert "3 done, 0 skipped, 2 failed" in lines
