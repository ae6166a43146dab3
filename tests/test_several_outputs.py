"""One run into several outputs, other options that are repeated, and a model that is lent."""

import errno
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import soundfile

import speechenc
from reference.checkpoints import voice_like
from speechenc.api import Model
from speechenc.cli import app
from speechenc.corpus import task_spec
from speechenc.errors import AudioError, OutputError, UsageError
from speechenc.output.fan_out import fan_out
from tests.corpora import killed, results, write_corpus
from tests.helpers import COMMAND, SAMPLE, write_clip
from tests.systems import needs_loose_files
from tests.test_terminal import on_terminal  # noqa: F401


@pytest.fixture
def run(cli, small_gguf):
    return lambda line: cli(*line.split(), "-m", small_gguf)


@pytest.fixture
def reads(monkeypatch):
    """The inputs that a model has been given."""
    given, usual = [], Model.run

    def counted(self, audio, task):
        given.extend([audio] if audio != "-" else [])
        return usual(self, audio, task)

    monkeypatch.setattr(Model, "run", counted)
    return given


def apart(run, command, outputs):
    """What a run for each output writes into `out`, and prints."""
    printed = b"".join(run(f"{command} {output}").text.encode() for output in outputs)
    found = results()
    shutil.rmtree("out")
    return found, printed


@pytest.mark.parametrize(
    ("command", "outputs"),
    [
        ("ctc in/a/00.wav", ["-o out/a.srt", "-o out/a.vtt", "-o -", "-o out/a.json"]),
        ("ctc in/a/00.wav", ["-o out/a.npz", "-o out/a.parquet", "-o out/each/ -f tsv"]),
        ("encode in/a/00.wav --layer 0,2", ["-o out/a.npy", "-o out/a.ark", "-o - -f json"]),
        ("ctc in", ["-o out/srt/ -f srt", "-o out/all.jsonl", "-o out/all.parquet"]),
        ("ctc in", ["-o out/ -f srt", "-o out/ -f npy", "-o - -f ctm", "-o out/all.txt"]),
        ("ctc in --shard 1/2", ["-o out/all.jsonl", "-o out/all.txt"]),
        ("encode in --pool mean -j 2", ["-o out/all.ark", "-o out/npy/", "-o out/all.parquet"]),
    ],
)
def test_each_output_is_what_it_would_be_alone(run, reads, command, outputs):
    write_corpus(4)
    expected = apart(run, command, outputs)
    inputs = sorted(set(reads))
    reads.clear()
    printed = run(f"{command} {' '.join(outputs)}").text.encode()
    assert (results(), printed) == expected
    assert sorted(reads) == inputs


def test_a_pipe_is_read_once_for_all(run, small_gguf):
    write_clip("stdin.wav", 3)
    expected = apart(run, "ctc stdin.wav", ["-o -", "-o out/a.srt", "-o out/each/"])
    outputs = ["-o", "-", "-o", "out/a.srt", "-o", "out/each/"]
    command = [*COMMAND, "ctc", "-", "-m", small_gguf, *outputs]
    printed = subprocess.check_output(command, input=Path("stdin.wav").read_bytes(), timeout=120)
    assert (results(), printed) == expected


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ("-o out/ -f srt -f vtt", "a.srt a.vtt"),
        ("-o out/x/ -o out/y/ -f srt", "x/a.srt y/a.srt"),
        ("-o out/x/ -o out/b.json -o out/y/ -f srt -f vtt", "x/a.srt b.json y/a.vtt"),
        ("-o out/ -f srt -f vtt -o out/b.json", "a.srt a.vtt b.json"),
        ("-o out/b.srt -f srt -o out/ -f vtt", "b.srt a.vtt"),
        ("-o out/b.srt -o out/b.vtt -f vtt", "b.srt b.vtt"),
        ("-o out/b.srt -o ./out/b.srt -o out/x/ -o out/x/", "b.srt x/a.txt"),
        ("-o out/b.npy -o out/b.txt --words", "b.npy b.txt"),
    ],
)
def test_which_format_goes_where(run, options, names):
    write_clip("a.wav")
    assert run(f"ctc a.wav {options}").status == 0
    assert set(results()) == set(names.split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ctc a.wav -f srt -f vtt", "standard output cannot take both"),
        ("ctc a.wav -o out/a.srt -f srt -f vtt", "contradicts --format vtt"),
        ("ctc a.wav -o out/x/ -o out/y/ -f srt -f vtt -f txt", "one for each"),
        ("ctc a.wav -o out/ -o out/a.txt", "two outputs"),
        ("ctc a.wav -o out/a.txt/ -o out/a.txt", "two outputs"),
        ("ctc a.wav -o out/a.txt -o a.wav -f srt", "would overwrite an input"),
        ("ctc . -o out/all.txt -o out/all.srt", "holds one result"),
        ("encode a.wav --layer 1 --layer 2 -o out/", "--layer is given as 1 and 2"),
        ("encode a.wav --pool mean --pool=max -o out/", "--pool is given"),
        ("ctc a.wav --channel 0 --channel 1", "--channel is given"),
        ("ctc a.wav -m other", "--model is given"),
    ],
)
def test_wrong_usage(run, line, words):
    write_clip("a.wav")
    run(line).assert_fails(2, words)
    assert not results()


def test_convert_takes_one_output(cli, small_gguf):
    cli("convert", small_gguf, "-o", "a.gguf", "-o", "b.gguf").assert_fails(2, "--output is given")


def test_the_same_value_may_be_repeated(run):
    write_clip("a.wav")
    assert (
        run("ctc a.wav -q -q --offset 0.5 --offset 0.5").text == run("ctc a.wav --offset 0.5").text
    )


def test_several_manifests_are_one_corpus(run):
    write_corpus(2)
    Path("a.txt").write_text("in/a/00.wav")
    Path("b.csv").write_text("path\nin/b/00.wav")
    assert run("ctc --manifest a.txt --manifest b.csv").text == run("ctc in").text


@pytest.mark.parametrize("other", ["-o out/all.jsonl", "-o out/each/"])
def test_a_dialogue_beside_a_result_per_channel(run, reads, other):
    soundfile.write("call.wav", np.stack([voice_like(64000, n) for n in (1, 2)], 1), 16000)
    command, outputs = "ctc call.wav --channel each", ["-o out/call.srt", other, "-o - -f txt"]
    expected = apart(run, command, outputs)
    reads.clear()
    printed = run(f"{command} {' '.join(outputs)}").text.encode()
    assert (results(), printed) == expected
    assert len(reads) == 2


def test_a_dialogue_is_not_written_if_a_channel_fails(run):
    soundfile.write(
        "call.wav", np.stack([voice_like(16000), np.full(16000, np.nan)], 1), 16000, "FLOAT"
    )
    assert run("ctc call.wav --channel each -o out/call.srt -o out/each/").status == 1
    assert "call.srt" not in results()


def test_a_terminal_beside_a_file(run, on_terminal, small_gguf):  # noqa: F811
    soundfile.write("in.wav", np.stack([voice_like(64000, n) for n in (1, 2)], 1), 16000)
    shutil.copy("in.wav", "more.wav")
    line = ["ctc", "in.wav", "more.wav", "--channel", "each", "-q", "-m", str(small_gguf)]
    alone = on_terminal(lambda: app.run(line))
    assert "ch1" in alone
    assert on_terminal(lambda: app.run([*line, "-o", "all.jsonl", "-o", "-"])) == alone
    assert len(Path("all.jsonl").read_text().splitlines()) == 4


def test_a_terminal_shows_regions_as_lines(cli, on_terminal):  # noqa: F811
    model = Path(__file__).parent / "saved" / "gguf-1" / "silero.gguf"
    line = ["vad", str(SAMPLE), "-q", "-m", str(model), "--threshold", "0.01"]
    assert on_terminal(lambda: app.run(line)) == cli(*line).text != ""


def test_each_output_resumes_by_itself(run, reads):
    write_corpus(3)
    outputs = ["-o out/all.jsonl", "-o out/srt/ -f srt"]
    expected, _ = apart(run, "ctc in", outputs)
    both = f"ctc in {' '.join(outputs)}"
    run(f"ctc in {outputs[0]}")
    stamp = Path("out/all.jsonl").stat().st_mtime_ns
    assert run(both).err.startswith("3 done, 0 skipped")
    Path("out/srt/a/00.srt").unlink()
    assert run(both).err.startswith("1 done, 2 skipped")
    reads.clear()
    for line in (both, *(f"ctc in {each}" for each in outputs)):
        assert run(line).err.startswith("0 done, 3 skipped")
    assert (results(), reads, Path("out/all.jsonl").stat().st_mtime_ns) == (expected, [], stamp)


def test_word_times_for_subtitles_leave_the_other_outputs_key(cli, checkpoint):
    write_corpus(2)
    line = "transcribe", "in", "-m", checkpoint("whisper"), "-o", "out/all.txt"
    assert cli(*line, "-o", "out/srt/", "-f", "srt").status == 0
    assert cli(*line).err.startswith("0 done, 2 skipped")


def test_a_kill_at_any_moment_loses_no_output(run):
    write_corpus(1)
    line = "ctc in -o out/all.jsonl -o out/each/"
    expected, _ = apart(run, line, [""])
    for moment in range(100):
        with killed(moment) as has_come:
            run(line)
        assert (run(line).status, results()) == (0, expected)
        shutil.rmtree("out")
        if not has_come:
            break
    assert 5 < moment < 99


def test_a_place_that_is_taken_fails_only_that_output(run):
    write_corpus(2)
    Path("out/each/a").mkdir(parents=True)
    Path("out/each/a/00.txt").write_text("mine")
    done = run("ctc in -o out/each/ -o out/all.txt")
    assert (done.status, "1 done, 0 skipped, 1 failed" in done.err) == (1, True)
    assert results()["each/a/00.txt"] == b"mine"
    assert results()["all.txt"] == run("ctc in").out


def test_a_bad_input_leaves_every_file_as_it_was(run):
    Path("a.wav").write_text("no audio")
    Path("out").mkdir()
    for name in ("a.srt", "a.txt"):
        Path("out", name).write_text("old")
    run("ctc a.wav -o out/a.srt -o out/a.txt -o out/a.json").assert_fails(1, "a.wav")
    assert results() == {"a.srt": b"old", "a.txt": b"old"}


def test_every_saver_has_a_piece_before_the_next_is_made():
    seen, arrived = [], threading.Semaphore(0)

    def save(pieces):
        for piece in pieces:
            seen.append(piece)
            arrived.release()

    def pieces():
        for number in range(5):
            yield number
            assert all(arrived.acquire(timeout=60) for _ in range(3))

    fan_out([save] * 3, pieces())
    assert seen == sorted([*range(5)] * 3)


@pytest.mark.parametrize("failing", range(3))
def test_a_saver_that_fails_ends_the_others_and_an_endless_input(failing):
    def fail(pieces):
        next(pieces)
        raise OutputError("full")

    def drain(pieces):
        for _ in pieces:
            pass
        pytest.fail("it went on to its end")

    with pytest.raises(OutputError, match="full"):
        fan_out([fail if n == failing else drain for n in range(3)], iter(lambda: 0, 1))
    assert not [each for each in threading.enumerate() if each.name == "speechenc-output"]


def test_every_saver_meets_an_error_of_the_input():
    met = []

    def pieces():
        yield 1
        raise AudioError("damaged")

    def save(pieces):
        try:
            list(pieces)
        except AudioError as error:
            met.append(str(error))
            raise

    with pytest.raises(AudioError):
        fan_out([save] * 3, pieces())
    assert met == ["damaged"] * 3


def test_python_takes_a_loaded_model_and_several_outputs(run, small_gguf, monkeypatch):
    write_corpus(3)
    line = "ctc in -o out/all.jsonl -o out/each/ -f srt -f vtt"
    expected, _ = apart(run, line, [""])
    with speechenc.load(small_gguf) as model:
        monkeypatch.setattr(task_spec, "Model", None)
        outputs = [Path("out/all.jsonl"), "out/each/"]
        summary = speechenc.run_corpus(
            "ctc", "in", model=model, output=outputs, format=["srt", "vtt"]
        )
        assert (summary.done, results()) == (3, expected)
        assert model.ctc("in/a/00.wav").text
        for wrong in ({"threads": 1}, {"workers": 2}):
            with pytest.raises(UsageError, match="loaded"):
                speechenc.run_corpus("ctc", "in", model=model, output="x/", **wrong)
    assert run(line).err.startswith("0 done, 3 skipped")


def test_a_loaded_model_outlives_a_run_that_fails(run, small_gguf, monkeypatch):
    clips = write_corpus(12)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with speechenc.load(small_gguf) as model:
        before = model.ctc(clips["a/00"], sample_rate=16000).text
        with monkeypatch.context() as patch:
            patch.setattr("speechenc.system.replace", full)
            with pytest.raises(OutputError, match="No space"):
                speechenc.run_corpus("ctc", "in", model=model, output="out/")
        assert model.ctc(clips["a/00"], sample_rate=16000).text == before
        assert speechenc.run_corpus("ctc", "in", model=model, output="out/").done == 12


@needs_loose_files
def test_the_record_names_the_weights_that_were_loaded(cli, small_gguf, checkpoint):
    write_corpus(2)
    shutil.copy(small_gguf, "m.gguf")
    with speechenc.load("m.gguf") as model:
        speechenc.convert(checkpoint("wav2vec2-base"), "new.gguf", "f32").replace("m.gguf")
        assert speechenc.run_corpus("ctc", "in", model=model, output="out/").done == 2
    assert "another model" in cli("ctc", "in", "-m", "m.gguf", "-o", "out/").err
    assert cli("ctc", "in", "-m", small_gguf, "-o", "out/").err.startswith("0 done, 2 skipped")


def test_a_change_of_the_default_aligner_is_noticed(cli, checkpoint, small_gguf, monkeypatch):
    def transcribe(aligner):
        for module in (speechenc.api, task_spec):
            monkeypatch.setattr(module, "DEFAULT_ALIGNER", str(aligner))
        return cli("transcribe", "in", "-m", checkpoint("moonshine"), "-o", "all.ctm", "-q")

    write_corpus(2)
    assert transcribe(small_gguf).status == transcribe(small_gguf).status == 0
    transcribe(f"{small_gguf}:f32").assert_fails(1, "another model")
