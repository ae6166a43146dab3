"""Runs that share a folder, on a file system with locks and on one without."""

import errno
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from speechenc import locks
from speechenc.files import cached
from tests.corpora import recorded, results, write_corpus

_REFUSING = """
import errno, fcntl
def flock(*_):
    raise OSError(errno.ENOLCK, "No locks available")
fcntl.flock = flock
"""
_COUNTING = """
from pathlib import Path
from speechenc.locks import held
for _ in range(40):
    with held(Path("count.txt")) as file:
        file.seek(0)
        file.write(b"%d\\n" % len(file.readlines()))
"""
_HOLDING = """
import sys
from pathlib import Path
from speechenc.locks import held
with held(Path("all.txt.run/record.jsonl")):
    print(flush=True)
    sys.stdin.read()
"""


def refuse_locks(monkeypatch, number=errno.ENOLCK):
    import fcntl

    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.fixture(params=["with locks", "without"])
def start(request, cli, monkeypatch):
    """Start a script in a process that sees the same kind of file system as this one."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    if lacks_locks := request.param == "without":
        refuse_locks(monkeypatch)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    prelude = _REFUSING * lacks_locks
    return lambda script: subprocess.Popen([sys.executable, "-c", prelude + script], **pipes)


@pytest.fixture
def run(cli, small_gguf):
    write_corpus(3)
    return lambda line: cli(*line.split(), "-m", small_gguf)


def test_holders_take_turns_and_see_what_the_last_wrote(start):
    for process in [start(_COUNTING) for _ in range(3)]:
        process.communicate(timeout=120)
    assert Path("count.txt").read_bytes().split() == [b"%d" % number for number in range(120)]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
@pytest.mark.parametrize("output", ["out/", "out/all.txt"])
def test_a_run_without_locks_works_and_resumes(run, monkeypatch, number, output):
    refuse_locks(monkeypatch, number)
    first, second = run(f"ctc in -o {output}"), run(f"ctc in -o {output}")
    assert (first.status, "3 done" in first.err, "warning" in first.err) == (0, True, False)
    assert "0 done, 3 skipped" in second.err
    assert len(recorded("input")) == 3
    assert not list(Path().rglob("*.lease")) + list(Path().rglob("drafts-*"))


def test_the_cache_works_without_locks(empty_cache, monkeypatch):
    refuse_locks(monkeypatch)
    assert cached(empty_cache / "entry", lambda draft: draft.write_bytes(b"a")).read_bytes() == b"a"


def test_another_error_of_a_lock_is_reported(run, monkeypatch):
    refuse_locks(monkeypatch, errno.EIO)
    run("ctc in -o out/").assert_fails(1, "cannot write", os.strerror(errno.EIO))


def test_a_killed_holder_on_this_host_is_not_waited_for(start):
    Path("all.txt.run").mkdir()
    record = Path("all.txt.run/record.jsonl")
    with start(_HOLDING) as holder:
        holder.stdout.readline()
        with pytest.raises(locks.Taken), locks.held(record, "none"):
            pass
        assert record.read_bytes() == b""  # Others may still read it.
        holder.kill()
    with locks.held(record, "for the dead") as file:
        assert file.writable()


@pytest.fixture
def elsewhere(monkeypatch):
    """Leave the lease of a run on another host, whose process cannot be asked after."""
    refuse_locks(monkeypatch)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)

    def leave(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with monkeypatch.context() as patch:
            patch.setattr(socket, "gethostname", lambda: "another-node")
            with locks.held(path):
                marker = locks.lease_of(path).read_bytes()
        locks.lease_of(path).write_bytes(marker)
        return locks.lease_of(path)

    return leave


@pytest.mark.parametrize(
    ("output", "home"), [("out/", "out/.speechenc"), ("out/all.txt", "out/all.txt.run")]
)
def test_a_run_that_died_on_another_host_is_taken_over(run, elsewhere, output, home):
    elsewhere(Path(home, "record.jsonl"))
    assert "3 done" in run(f"ctc in -o {output}").err


def test_a_live_run_on_another_host_keeps_its_corpus_file(run, elsewhere):
    lease, ended = elsewhere(Path("out/all.txt.run/record.jsonl")), threading.Event()

    def renew():
        while not ended.wait(0.02):
            os.utime(lease)

    (thread := threading.Thread(target=renew)).start()
    outcome = run("ctc in -o out/all.txt")
    ended.set()
    thread.join()
    outcome.assert_fails(1, "another run is writing it")


def test_a_run_on_another_host_keeps_its_drafts(run, elsewhere):
    lease = elsewhere(Path("out/.speechenc/drafts-0/lock"))
    assert run("ctc in -o out/").status == 0
    assert lease.exists()
    assert {"a/00.txt", "a/01.txt", "b/00.txt"} < results().keys()
