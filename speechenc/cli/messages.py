"""What goes to standard error."""

import logging
import os
import sys


def print_error(error: object) -> None:
    """One line, even if a file's name holds a line break or an escape sequence."""
    line = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(error))
    print(f"error: {line}", file=sys.stderr)


def show_notes(quiet: bool) -> None:
    """Route the library's notes, and the hub's progress bars."""
    logger = logging.getLogger("speechenc")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.ERROR if quiet else logging.INFO)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if quiet or not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
