"""Making a fork wait until no other thread is in the middle of a model's work.

Only the forking thread lives on in the child. Any lock that another held would stay held there:
ours, an import's, LLVM's or ggml's. So work is done in short steps, and forks come between them.
"""

import logging  # noqa: F401 (its own hook must be older than ours)
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Gate(threading.Condition):
    def __init__(self) -> None:
        super().__init__()
        self.working: set[int] = set()
        self.forking: set[int] = set()
        """Both hold the identities of threads."""


_gate, _modules = _Gate(), 0


def _enter(thread: int, waits: bool = True) -> None:
    with _gate:
        while waits and _gate.forking - {thread}:
            _gate.wait()
        _gate.working.add(thread)


def _leave(thread: int) -> None:
    with _gate:
        _gate.working.discard(thread)
        if _gate.forking:
            _gate.notify_all()


@contextmanager
def postponed(is_delegated: bool = False) -> Iterator[None]:
    """Keep other threads from forking. Delegated work is part of a step that has begun."""
    _go_first()
    if (thread := threading.get_ident()) in _gate.working:
        yield
        return
    try:
        _enter(thread, waits=not is_delegated)
        yield
    finally:
        _leave(thread)


@contextmanager
def allowed() -> Iterator[None]:
    """Lift `postponed`, for a wait that may never end or for the caller's own code."""
    if (thread := threading.get_ident()) not in _gate.working:
        yield
        return
    _leave(thread)
    try:
        yield
    finally:
        _enter(thread)


def _before() -> None:
    thread = threading.get_ident()
    with _gate:
        _gate.forking.add(thread)
        # If it forks within a step of its own, the others may be waiting for that step.
        _gate.wait_for(lambda: not _gate.working or thread in _gate.working)


def _after_in_parent() -> None:
    with _gate:
        _gate.forking.discard(threading.get_ident())
        _gate.notify_all()


def _after_in_child() -> None:
    global _gate
    working, _gate = _gate.working & {threading.get_ident()}, _Gate()
    _gate.working = working


def _go_first() -> None:
    """Make our hook the newest, which runs first. Others, like filelock's, would stall a step."""
    global _modules
    if _modules != len(sys.modules) and hasattr(os, "register_at_fork"):
        _modules = len(sys.modules)
        os.register_at_fork(
            before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
        )


_go_first()
