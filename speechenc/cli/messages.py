"""What goes to standard error, and how figures are worded there."""

import logging
import os
import sys
import warnings


def printable(text: object) -> str:
    """Text on one line, with line breaks and terminal controls escaped."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(text))


def clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def real_time(speed: float) -> str:
    return f"{speed:.{int(speed < 9.95)}f}x real time"


def print_error(error: object) -> None:
    print(f"error: {printable(error)}", file=sys.stderr)


def note(text: str) -> None:
    logging.getLogger("speechenc").info(text)


class _Notes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._noted: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:  # A file is opened for each channel and segment.
            if record.getMessage() in self._noted:
                return
            self._noted.add(record.getMessage())
        # The progress bar stands in for `sys.stderr` while it shows, so look that up each time.
        label = "warning: " if record.levelno >= logging.WARNING else ""
        print(label + printable(record.getMessage()), file=sys.stderr)


def _warning_line(message: Warning | str, *_: object, **__: object) -> str:
    return f"warning: {printable(message)}\n"


def show_notes(quiet: bool) -> None:
    """Route the library's notes, other libraries' warnings, and the hub's progress bars."""
    vars(warnings)["formatwarning"] = _warning_line  # matplotlib's quote the text of a label.
    logger = logging.getLogger("speechenc")
    logger.handlers = [_Notes()]
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS_WARNING", "1")  # Copies do as well.
    if quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
