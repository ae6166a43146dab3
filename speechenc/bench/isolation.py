"""Calling a function in a new process, so that its memory, threads and crashes are its own."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from speechenc.errors import DeviceError, SpeechencError

_KILLED = -9  # By SIGKILL, which has no name on Windows.
_WINDOWS_CRASHES = {
    0xC0000005: "Access violation",
    0xC000001D: "Illegal instruction",
    0xC00000FD: "Stack overflow",
    0xC0000409: "Aborted",
}


def isolated[Result](call: Callable[[], Result]) -> Result:
    """The result of a picklable call in a new process. Any failure is a `SpeechencError`."""
    # NumPy's idle pool would spin through the first timings.
    environment = {
        "OPENBLAS_NUM_THREADS": "1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")  # Not standard output, where some backends print.
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, answer],
            input=pickle.dumps(call),
            capture_output=True,
            env=environment,
        )
        if done.returncode:
            raise DeviceError(_cause(done.returncode, done.stderr.decode(errors="replace")))
        result: Result | SpeechencError = pickle.loads(answer.read_bytes())
    if isinstance(result, SpeechencError):
        raise result
    return result


def _cause(status: int, said: str) -> str:
    last = said.strip().rpartition("\n")[2].removeprefix("error: ")
    if status == _KILLED:
        return "killed, probably for lack of memory"
    ending = signal.strsignal(-status) if status < 0 else _WINDOWS_CRASHES.get(status)
    return ": ".join(filter(None, [ending, last])) or f"ended with status {status}"


def _answer(path: Path) -> None:
    try:
        result = pickle.load(sys.stdin.buffer)()
    except SpeechencError as error:
        result = error
    except MemoryError:
        result = DeviceError("out of memory")
    path.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _answer(Path(sys.argv[1]))
