"""The command in a cramped or broken setting: limits, closed streams, and early signals."""

import json
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import speechenc
from tests.corpora import results, write_corpus
from tests.helpers import COMMAND, SAMPLE, Outcome, in_subprocess, write_clip
from tests.recordings import named_pipe
from tests.systems import skip_without_unix

_WITH_SLOW_PASSES = """
import time
from speechenc.__main__ import main
from speechenc.engines.scheduler import Scheduler

def slowly(*arguments, compute=Scheduler.compute):
    time.sleep(0.05)
    return compute(*arguments)

Scheduler.compute = slowly
main()
"""
_SIGNALLED_AT_AN_IMPORT = """
import os, signal, sys, time
from speechenc.__main__ import main

class Finder:
    def find_spec(self, name, *_):
        if name == "{module}":
            try:
                signal.raise_signal({number})
            except BaseException:  # As NumPy's and others' C code does.
                raise ImportError("the install is broken") from None
            time.sleep(0.02)

sys.meta_path.insert(0, Finder())
main()
"""
_SIGNALLED_IN_A_FINALIZER = """
import signal, time
from speechenc.__main__ import main
from speechenc.cli import app

class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

app.run = lambda: Doomed() is None or time.sleep(30)
main()
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.chdir(tmp_path)


def in_shell(line, *arguments, command=COMMAND, **options):
    """Run a line of the shell, in which `"$@"` is the command."""
    skip_without_unix("POSIX shell")
    return in_subprocess(*arguments, command=["sh", "-c", line, "sh", *command], **options)


def script(text):
    return [sys.executable, "-c", text]


@pytest.mark.parametrize("limit", ["-n 128", "-v 1500000"])
def test_a_corpus_stays_within_the_limits(small_gguf, limit):
    if "-v" in limit and sys.platform != "linux":
        pytest.skip("only Linux enforces it")
    write_clip("clip.wav")
    Path("in").mkdir()
    for number in range(130):
        shutil.copy("clip.wav", f"in/{number}.wav")
    line = "ctc", "in", "-m", small_gguf, "-t", 8, "-o", "out/"
    outcome = in_shell(
        f'ulimit {limit}; OPENBLAS_NUM_THREADS=1 exec "$@"',
        *line,
        command=script(_WITH_SLOW_PASSES),
    )
    assert "130 done, 0 skipped, 0 failed" in outcome.err
    assert (outcome.status, len(results())) == (0, 130)


@pytest.mark.parametrize("source", ["in/a/00.wav", "in", "fifo"])
def test_a_thread_that_is_refused_is_one_line(cli, small_gguf, monkeypatch, source):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    write_corpus(4)
    source = named_pipe(Path(source))[0] if source == "fifo" else source
    monkeypatch.setattr(threading.Thread, "start", refuse)
    cli("ctc", source, "-m", small_gguf, "-o", "out/").assert_fails(1, "new thread", "ulimit")
    assert results() == {}


def test_a_pipe_with_a_high_descriptor(small_gguf):
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < hard < 1200:
        pytest.skip("too few files may be open")
    write_clip("a.wav")
    os.mkfifo("fifo")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 1200), hard))
    held = [os.open(os.devnull, os.O_RDONLY) for _ in range(1024)]
    try:
        data = Path("a.wav").read_bytes()
        threading.Thread(target=Path("fifo").write_bytes, args=[data], daemon=True).start()
        with speechenc.load(small_gguf) as model:
            piped, read = (model.encode(name).embeddings for name in ("fifo", "a.wav"))
    finally:
        for descriptor in held:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    np.testing.assert_array_equal(piped, read)


@pytest.mark.parametrize("streams", [">&- 2>&- <&-", "2</dev/null"])
def test_results_are_saved_whatever_becomes_of_the_standard_streams(small_gguf, streams):
    write_corpus(2)
    Path("in/a/bad.wav").touch()
    outcome = in_shell(f'exec "$@" {streams}', "encode", "in", "-m", small_gguf, "-o", "all.jsonl")
    lines = [json.loads(line) for line in Path("all.jsonl").read_text().splitlines()]
    assert {line["id"] for line in lines if "embeddings" in line} == {"a/00", "b/00"}
    assert outcome == Outcome(1, b"", "")


def test_messages_do_not_move_to_standard_output(small_gguf):
    outcome = in_shell('exec "$@" 2>&-', "ctc", SAMPLE, "-m", small_gguf, "--timing", "-f", "json")
    assert json.loads(outcome.text)["id"] == "hello"


@pytest.mark.parametrize("line", ["--version", "--help", "ctc {audio} -m {model}"])
def test_a_result_for_a_closed_standard_output_is_an_error(small_gguf, line):
    line = line.format(audio=SAMPLE, model=small_gguf).split()
    in_shell('exec "$@" >&-', *line).assert_fails(1, "standard output: cannot write")


@pytest.mark.parametrize(
    ("module", "name"),
    [("typer", "SIGINT"), ("numpy", "SIGINT"), ("av", "SIGHUP")],
)
def test_a_signal_during_an_import(small_gguf, module, name):
    number = getattr(signal, name)
    silent, _ = named_pipe(Path("silent"))
    command = script(_SIGNALLED_AT_AN_IMPORT.format(module=module, number=int(number)))
    outcome = in_subprocess("encode", silent, "-m", small_gguf, "-o", "out/a.npy", command=command)
    assert outcome == Outcome(128 + number, b"", "")
    assert results() == {}


def test_ctrl_c_is_not_lost_in_a_finalizer():
    assert in_subprocess(command=script(_SIGNALLED_IN_A_FINALIZER)) == Outcome(130, b"", "")


def test_a_deleted_working_directory(small_gguf, tmp_path):
    line = 'mkdir gone && cd gone && rmdir ../gone && exec "$@"'
    piped = in_shell(line, "ctc", "-", "-m", small_gguf, "-f", "json", input=SAMPLE.read_bytes())
    assert json.loads(piped.text)["id"] == "stdin"
    in_shell(line, "ctc", SAMPLE, "-m", small_gguf, "-o", "a.txt").assert_fails(1, "deleted")
    assert in_shell(line, "ctc", SAMPLE, "-m", small_gguf, "-o", f"{tmp_path}/out/").status == 0
    assert list(results()) == ["hello.txt"]
