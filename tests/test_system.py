"""What Windows does its own way. All but the tests of its names hold on every system."""

import io
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from speechenc import system
from tests.corpora import results
from tests.helpers import COMMAND, Outcome, in_subprocess, write_clip
from tests.recordings import fifo_with, wav_bytes
from tests.systems import INTERRUPTIBLE

_SIGNALLED_WHEN_TOLD = """
import os, signal, threading, time
from speechenc.__main__ import main
from speechenc.system import signal_self

def watch():
    while not os.path.exists("now"):
        time.sleep(0.01)
    signal_self(signal.{})

threading.Thread(target=watch, daemon=True).start()
main()
"""
ENDING = "SIGBREAK" if sys.platform == "win32" else "SIGTERM"

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows has this rule")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def as_on_windows(monkeypatch):
    """For the rules that make no call of Windows' own."""
    monkeypatch.setattr(system, "sys", type(sys)("sys"))
    system.sys.platform = "win32"


@pytest.fixture(params=["here", "as on Windows"])
def either_way(request):
    if request.param != "here":
        request.getfixturevalue("as_on_windows")


def test_reading_at_a_place_leaves_the_position(either_way):
    Path("file").write_bytes(b"01\r\n\x1a56789")
    with Path("file").open("rb", 0) as file:
        file.seek(1)
        assert system.read_at(file.fileno(), 4, 2) == b"\r\n\x1a5"
        assert system.read_at(file.fileno(), 4, 8) == b"89"
        assert file.tell() == 1


def test_a_stamp_shows_a_write_that_keeps_the_size_and_the_time():
    (path := Path("file")).write_bytes(b"a")
    before, status = system.stamp(path), path.stat()
    time.sleep(0.05)
    path.write_bytes(b"b")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with path.open("rb") as file:
        assert before != system.stamp(path) == system.stamp(file.fileno())


def test_a_file_is_replaced_though_it_is_read_only_and_open_for_a_moment(either_way):
    Path("draft").write_bytes(b"new")
    Path("file").write_bytes(b"old")
    Path("file").chmod(0o444)
    (timer := threading.Timer(0.1, Path("file").open("rb").close)).start()  # noqa: SIM115
    system.replace(Path("draft"), Path("file"))
    timer.join()
    assert Path("file").read_bytes() == b"new"


@on_windows
def test_a_file_that_stays_open_is_left_as_it_is(cli, small_gguf):
    write_clip("a.wav")
    Path("a.txt").write_bytes(b"old")
    with Path("a.txt").open("rb"):
        cli("ctc", "a.wav", "-m", small_gguf, "-o", "a.txt").assert_fails(1, "a.txt: cannot write")
    assert results(".").keys() == {"a.wav", "a.txt"}
    assert Path("a.txt").read_bytes() == b"old"


@pytest.mark.parametrize(
    "name", ["..\\a", "C:a", "a:b.txt", "a?.txt", "nul.txt", "a/COM1.x.txt", "a./b", "a /b", "a\nb"]
)
def test_what_cannot_name_a_file_on_windows(as_on_windows, name):
    assert not system.can_name_file(name)


@pytest.mark.parametrize("name", ["a/b.c.txt", "null.txt", "COM10.txt", "[1] 日本 %a%.txt", ".a"])
def test_what_can(either_way, name):
    assert system.can_name_file(name)


@on_windows
@pytest.mark.parametrize("ids", [["..\\x"], ["a:b"], ["aux"], ["a", "A"]])
def test_such_ids_are_refused_for_a_folder_only(cli, small_gguf, ids):
    write_clip("a.wav")
    Path("m.jsonl").write_text("\n".join(json.dumps({"id": id, "path": "a.wav"}) for id in ids))
    line = "ctc", "--manifest", "m.jsonl", "-m", small_gguf, "--overwrite", "-o"
    cli(*line, "out\\").assert_fails(2, "file within out")
    assert cli(*line, "all.jsonl").status == 0


@on_windows
def test_paths_on_several_drives():
    paths = ["C:\\a\\b.wav", "D:/b.wav", "\\\\host\\share\\b.wav", "\\\\?\\C:\\a", "//./pipe/a"]
    expected = ["/C/a/b.wav", "/D/b.wav", "/host/share/b.wav", "/C/a", "/pipe/a"]
    assert [*map(system.from_root, paths)] == expected


def test_wildcards(as_on_windows):
    for name in ("b.wav", "a1.wav", "a[1].wav", "a.txt", ".hidden.wav"):
        Path(name).touch()
    given = ["*.wav", "a[1].wav", "a[1].*", "?.txt", "*.mp3", "-"]
    expected = ["a1.wav", "a[1].wav", "b.wav", "a[1].wav", "a[1].wav", "a.txt", "*.mp3", "-"]
    assert system.with_wildcards_expanded(given) == expected


def test_a_redirected_stream_gets_utf_8_and_line_feeds(as_on_windows, monkeypatch):
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    with Path("file").open("w", encoding="cp1252", newline="\r\n") as file:
        print("é日", file=system.as_on_unix(file), flush=True)
    assert Path("file").read_bytes() == "é日\n".encode()


def test_names_and_binary_results_pass_through_the_standard_streams(small_gguf):
    write_clip("日本.wav")
    line = "encode", "-m", small_gguf, "-f", "npy"
    assert in_subprocess(*line, "日本.wav", "-o", "a.npy").status == 0
    piped = in_subprocess(*line, "-", input=Path("日本.wav").read_bytes())
    np.testing.assert_array_equal(np.load(io.BytesIO(piped.out)), np.load("a.npy"))
    in_subprocess(*line, "日本.mp3").assert_fails(1, "日本.mp3: cannot read")


def test_the_null_device_is_no_terminal(small_gguf):
    write_clip("a.wav")
    line = [*COMMAND, "encode", "a.wav", "-m", small_gguf, "-f", "npy"]
    assert subprocess.run(line, stdout=subprocess.DEVNULL, timeout=120).returncode == 0
    in_subprocess("ctc", "-", "-m", small_gguf, stdin=subprocess.DEVNULL).assert_fails(1, "empty")


@on_windows
def test_a_console_is_a_terminal(small_gguf):
    reading = "import os, runpy; os.dup2(os.open('CONIN$', os.O_RDWR), 0); runpy.run_module("
    command = [sys.executable, "-c", reading + "'speechenc', run_name='__main__')"]
    outcome = in_subprocess("ctc", "-", "-m", small_gguf, command=command, **INTERRUPTIBLE)
    outcome.assert_fails(2, "terminal")


def test_a_named_pipe_is_opened_once_whatever_the_output(cli, small_gguf):
    write_clip("a.wav")
    assert cli("encode", "a.wav", "-m", small_gguf, "-o", "a.npy").status == 0
    expected = Path("a.npy").read_bytes()
    for output, result in ("a.npy", "a.npy"), ("out/", "out/pipe.npy"):
        Path("a.npy").write_bytes(b"old")
        pipe = fifo_with(Path("pipe"), Path("a.wav").read_bytes())
        assert cli("encode", pipe, "-m", small_gguf, "-o", output).status == 0
        assert Path(result).read_bytes() == expected
        Path("pipe").unlink(missing_ok=True)


def test_waiting_for_a_pipe():
    reader, writer = os.pipe()
    assert not system.is_readable(reader, 0.02)
    os.write(writer, b"a")
    assert system.is_readable(reader, 0)
    os.read(reader, 1)
    os.close(writer)
    assert system.is_readable(reader, 0)
    os.close(reader)


@pytest.mark.parametrize(("name", "kept"), [("SIGINT", {"a.npy"}), (ENDING, set())])
def test_a_signal_is_taken_while_a_pipe_is_silent(small_gguf, name, kept):
    script = _SIGNALLED_WHEN_TOLD.format(name)
    line = [sys.executable, "-c", script, "encode", "-", "-m", small_gguf, "-o", "out/a.npy", "-q"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(wav_bytes(bytes(32000 * 10), size=0x7FFFFFFF))
        process.stdin.flush()
        Path("now").touch()
        outcome = Outcome(process.wait(60), b"", process.stderr.read().decode())
    assert outcome == Outcome(128 + getattr(system.signal, name), b"", "")
    assert results().keys() == kept


def test_peak_memory_has_what_is_in_use():
    ballast = np.ones(2**26, np.uint8)
    assert ballast.nbytes < system.peak_memory() < system.physical_memory()
