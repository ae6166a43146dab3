"""A pytest plugin that skips, on Windows, a test which asks for something that only Unix has.

It goes by how the test's own code fails, so a Unix call in speechenc is still a failure. Where a
test rests on what Unix does with a call that both have, it says so with `needs_unix`.
"""

import signal
import subprocess
import sys
import traceback
from pathlib import Path

import pytest

_ROOT = Path(__file__).parents[1]
_MODULES = ("fcntl", "pty", "resource", "termios", "tty")
_NO_PRIVILEGE = 1314
_CTRL_C = """
import ctypes, signal, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
signal.signal(signal.SIGINT, signal.SIG_IGN)
assert kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0)
"""

INTERRUPTIBLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if sys.platform == "win32" else {}
"""Options for `Popen`. On Windows, Ctrl-C goes to all who share a console, so it gets its own."""


def interrupt(process):
    """Press Ctrl-C for a process that was started as `INTERRUPTIBLE`."""
    if sys.platform == "win32":
        subprocess.run([sys.executable, "-c", _CTRL_C, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)


def needs_unix(what):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows has no {what}")


needs_loose_files = needs_unix("way to shorten, rename or delete a file that is in use")


def skip_without_unix(what):
    """The same, for a helper or one case."""
    if sys.platform == "win32":
        pytest.skip(f"Windows has no {what}")


def _lacking(error):
    """What Windows has not, if that is the error."""
    if isinstance(error, AttributeError) and isinstance(error.obj, type(sys)):
        module = error.obj.__name__
        return f"{module}.{error.name}" if module in ("os", "signal", "socket") else None
    if isinstance(error, ModuleNotFoundError) and error.name in _MODULES:
        return f"module {error.name}"
    if getattr(error, "winerror", None) == _NO_PRIVILEGE:
        return "symbolic links for ordinary users"
    places = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, ValueError) and places[-1] == subprocess.__file__:
        return f"such control of a child ({error})"
    return None


def _is_from_a_test(error):
    places = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    return not any(place.is_relative_to(_ROOT / "speechenc") for place in places)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        if (what := _lacking(error)) and _is_from_a_test(error):
            skip_without_unix(what)
        raise


pytest_runtest_setup = pytest_runtest_call
