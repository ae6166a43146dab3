"""What the command inherits from its shell: standard streams that may be closed, and signals."""

import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TextIO

from speechenc.system import as_on_unix, signal_self

_NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"
_ENDINGS = [number for number in signal.Signals if number.name in _NAMES]
_LONGEST_DELAY = 1.0


class _Messages(io.RawIOBase):
    """Standard error. That nobody reads it any more is no reason to lose a result."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._raw = stream, getattr(stream.buffer, "raw", stream.buffer)

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return self._raw.write(data) or len(data)
        return len(data)


def open_standard_streams() -> None:
    """Fill those that are closed, or the next file to be opened would take their place.

    A closed standard output is opened for reading, so that a result sent there is still an error.
    """
    streams = ("stdin", os.O_RDONLY, "r"), ("stdout", os.O_RDONLY, "w"), ("stderr", os.O_RDWR, "w")
    for number, (name, access, mode) in enumerate(streams):
        if getattr(sys, name) is None:
            if (opened := os.open(os.devnull, access)) != number:
                os.dup2(opened, number)
                os.close(opened)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, mode, closefd=False))
    sys.stdout, errors = as_on_unix(sys.stdout), as_on_unix(sys.stderr)
    messages = io.BufferedWriter(_Messages(errors))
    sys.stderr = io.TextIOWrapper(messages, errors.encoding, "backslashreplace", "\n", True)


def _is_importing(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None


class _Ending:
    """Turns a signal into an exception, on whose way out every draft is removed."""

    def __init__(self) -> None:
        self._deadline, self._number = 0.0, 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._deadline, self._number = self._deadline or time.monotonic() + _LONGEST_DELAY, number
        # An extension module that is interrupted as it loads reports a broken install, or crashes.
        if _is_importing(frame) and time.monotonic() < self._deadline:
            with suppress(RuntimeError):
                return self._repeat()
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        if number != signal.SIGTERM:  # A terminal that closes hangs up twice.
            signal.signal(number, lambda *_: None)
        sys.exit(128 + number)

    def _repeat(self) -> None:
        timer = threading.Timer(0.005, signal_self, [self._number])
        timer.daemon = True
        timer.start()

    def when_swallowed(self, report: Any) -> None:
        """An exception cannot leave a finalizer or a callback from C, so raise it again."""
        if self._number and report.exc_type in (KeyboardInterrupt, SystemExit):
            signal.signal(self._number, self)
            self._repeat()
        else:
            sys.__unraisablehook__(report)


@contextmanager
def ended_by_signals() -> Iterator[None]:
    """Let Ctrl-C, `kill` and a hang-up end the block, unless they are ignored, as by `nohup`."""
    ending = _Ending()
    sys.unraisablehook = ending.when_swallowed
    numbers = [number for number in _ENDINGS if signal.getsignal(number) is not signal.SIG_IGN]
    try:
        for number in numbers:
            signal.signal(number, ending)
        yield
    finally:
        for number in numbers:  # All that is left is to exit.
            signal.signal(number, signal.SIG_DFL)
