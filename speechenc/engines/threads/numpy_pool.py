"""Keeping NumPy's BLAS to one thread while a model works, and giving it back afterwards.

Its pool is as large as the machine, whatever the budget, and spins on the cores that ggml wants.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from speechenc import forks

# The command line sets this before NumPy loads, and so is spared the search for libraries.
_HAS_POOL = os.environ.get("OPENBLAS_NUM_THREADS") != "1"
_lock = threading.Lock()
_users: list[int] = []
"""The thread of each use."""
_limited: list[tuple[Any, int]] = []
"""Each library that is held to one thread, with the count that it had."""


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _limit() -> None:
    """`ThreadpoolController.limit` would also describe each library, at every step."""
    for library in _libraries().lib_controllers:
        if (count := library.get_num_threads()) != 1:
            _limited.append((library, count))
            library.set_num_threads(1)


def _restore() -> None:
    while _limited:
        library, count = _limited.pop()
        library.set_num_threads(count)


@contextmanager
def serial_numpy() -> Iterator[None]:
    """A step of a model's work: BLAS has one thread, and a fork waits for the step's end.

    The limit is process-wide, so it lasts until the last user has left.
    """
    user = threading.get_ident()
    with forks.postponed():
        with _lock:
            if _HAS_POOL and not _users:
                _limit()
            _users.append(user)
        try:
            yield
        finally:
            with _lock:
                _users.remove(user)
                if not _users:
                    _restore()


def _forget_other_threads() -> None:
    """In a forked child: those that were waiting for audio will never leave."""
    _users[:] = [thread for thread in _users if thread == threading.get_ident()]
    if not _users:
        _restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
