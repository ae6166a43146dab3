"""The command as a process: pipes, terminals, signals and full disks."""

import io
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

from speechenc.output.spool import Spool
from tests.helpers import COMMAND, Outcome, write_clip
from tests.recordings import wav_bytes
from tests.systems import INTERRUPTIBLE, interrupt, needs_unix

PIPE = subprocess.PIPE


def setting(number, handler):
    return lambda: signal.signal(number, handler)


@pytest.fixture
def start(small_gguf, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    write_clip("a.wav", 3)
    write_clip("long.wav", 60)

    @contextmanager
    def started(line, **options):
        options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE} | INTERRUPTIBLE | options
        with subprocess.Popen([*COMMAND, *line.split(), "-m", small_gguf], **options) as process:
            try:
                yield process
            finally:
                process.kill()

    return started


def ended(process):
    """Its standard input stays open, as a recorder would leave it."""
    status = process.wait(60)
    is_read = process.stdout and not process.stdout.closed
    return Outcome(
        status, process.stdout.read() if is_read else b"", process.stderr.read().decode()
    )


def files():
    found = {path.as_posix() for path in Path().rglob("*") if path.is_file()}
    return found - {"a.wav", "long.wav", "out/.speechenc/record.jsonl"}


def feed(process, seconds):
    """Far more than a pipe holds, so the command is reading by the time that this returns."""
    process.stdin.write(wav_bytes(bytes(32000 * seconds), size=0x7FFFFFFF))
    process.stdin.flush()


def on_terminal(start, line):
    import pty

    ours, theirs = pty.openpty()
    settings = os.environ | {"COLUMNS": "80", "TERM": "xterm"}
    with start(line, stdin=theirs, stdout=theirs, stderr=theirs, env=settings) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as screen, suppress(OSError):
            while data := screen.read(4096):
                shown += data
        return process.wait(60), re.sub(r"\x1b\[[0-9;?]*\w", "", shown.decode())


def test_standard_input(start):
    with start("encode - --pool mean") as process:
        out, err = process.communicate(Path("a.wav").read_bytes(), 60)
    assert (json.loads(out)["id"], json.loads(out)["duration"], err) == ("stdin", 3, b"")


def test_a_duration_ends_a_stream_that_goes_on(start):
    with start("encode - --duration 1 -o out.npy", bufsize=0) as process:
        with suppress(BrokenPipeError):
            feed(process, 20)
        assert ended(process).text == ""
    assert len(np.load("out.npy")) == 49


def test_the_first_interrupt_ends_a_live_stream_and_keeps_the_result(start):
    with start("encode - -o out.npz") as process:
        feed(process, 50)
        interrupt(process)
        done = ended(process)
    assert (done.status, done.err.count("\n")) == (130, 1), done.err
    assert (np.load("out.npz")["duration"], len(np.load("out.npz")["times"])) == (50, 2499)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_termination_leaves_earlier_results_and_no_draft(start, name):
    number = getattr(signal, name)
    with start("encode a.wav - -o out/", preexec_fn=setting(number, signal.SIG_DFL)) as process:
        feed(process, 50)
        process.send_signal(number)
        assert ended(process) == Outcome(128 + number, b"", "")
    assert files() == {"out/a.npy"}
    assert len(np.load("out/a.npy")) == 149


def test_a_hang_up_under_nohup_changes_nothing(start):
    with start("encode - -o a.npy", preexec_fn=setting(signal.SIGHUP, signal.SIG_IGN)) as process:
        feed(process, 10)
        process.send_signal(signal.SIGHUP)
        process.stdin.close()
        assert ended(process) == Outcome(0, b"", "")
    assert len(np.load("a.npy")) == 499


def test_an_interrupt_during_a_file(start):
    with start("encode long.wav --chunk 2") as process:
        json.loads(process.stdout.readline())
        interrupt(process)
        _, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, b"")


def test_an_interrupt_during_a_corpus(start):
    for number in range(100):
        Path(f"{number}.link").hardlink_to("long.wav")
    with start("encode --pool mean " + " ".join(map(str, Path().glob("*.link")))) as process:
        json.loads(process.stdout.readline())
        interrupt(process)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, err) == (130, b"")
    assert out.count(b"\n") < 99


def test_a_closed_pipe_ends_quietly(start):
    with start("encode long.wav --chunk 2") as process:
        process.stdout.readline()
        process.stdout.close()
        assert ended(process) == Outcome(1, b"", "")


@pytest.mark.parametrize("format", ["npy", "npz"])
def test_a_disk_that_fills_up(start, cli, small_gguf, format):
    import resource

    cli("encode", "a.wav", "-m", small_gguf, "-o", f"size.{format}")  # It also warms the cache.
    cli("encode", "a.wav", "-m", small_gguf, "-o", "out/", "-f", format)
    limit = 2 * Path(f"size.{format}").stat().st_size

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    with start(f"encode a.wav long.wav -o out/ -f {format}", preexec_fn=small_disk) as process:
        ended(process).assert_fails(1, f"out/long.{format}: cannot write")
    assert files() == {f"size.{format}", f"out/a.{format}"}
    assert Path(f"out/a.{format}").stat().st_size == limit // 2


@needs_unix("/dev/fd")
def test_many_layers_need_few_open_files(tmp_path):
    """macOS allows a process 256, for all the inputs that are under way."""
    layers = np.arange(40 * 2**15, dtype=np.float32).reshape(40, -1, 4)
    before = len(list(Path("/dev/fd").iterdir()))
    with Spool(tmp_path, -2) as spool:
        for piece in np.split(layers, [5, 5, 3000], 1):
            spool.append(piece)
        assert len(list(Path("/dev/fd").iterdir())) <= before + 1
        spool.copy_to(file := io.BytesIO())
    assert file.getvalue() == layers.tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_standard_output_on_a_full_disk(start):
    with Path("/dev/full").open("wb") as full, start("ctc a.wav", stdout=full) as process:
        ended(process).assert_fails(1, "standard output", "No space")


def test_a_fifo_as_output_is_written_to_and_stays(start):
    os.mkfifo("out.json")
    reader = os.open("out.json", os.O_RDONLY | os.O_NONBLOCK)
    with start("encode a.wav --pool max -o out.json") as process, os.fdopen(reader, "rb") as fifo:
        assert ended(process).status == 0
        assert json.load(fifo)["pool"] == "max"
    assert Path("out.json").is_fifo()


def test_a_terminal_shows_progress_and_a_summary(start):
    status, shown = on_terminal(start, "encode long.wav")
    assert status == 0
    assert re.search(r"long .* [\d.]+x real time +\d:\d\d left", shown)
    assert re.search(r"shape +\[2999, \d+\] float32, 50 frames per second", shown)
    assert "█" in shown
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("line", "word"), [("ctc -", "terminal"), ("encode a.wav -f npy", "binary")]
)
def test_wrong_usage_on_a_terminal(start, line, word):
    status, shown = on_terminal(start, line)
    assert (status, shown.count("\n")) == (2, 1)
    assert word in shown
