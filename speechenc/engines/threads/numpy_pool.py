"""Keeping NumPy's BLAS to one thread while a model works, and giving it back afterwards.

Its pool is as large as the machine, whatever the budget, and spins on the cores that ggml wants.
"""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from typing import Any, TypeVar

from speechenc import forks

Item = TypeVar("Item")

# The command line sets this before NumPy loads, and so is spared the search for libraries.
_HAS_POOL = os.environ.get("OPENBLAS_NUM_THREADS") != "1"
_lock, _limit = threading.Lock(), ExitStack()
_users: list[int] = []
"""The thread of each use."""


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_numpy() -> Iterator[None]:
    """A step of a model's work: BLAS has one thread, and a fork waits for the step's end.

    The limit is process-wide, so it lasts until the last user has left.
    """
    user = threading.get_ident()
    with forks.postponed():
        with _lock:
            if _HAS_POOL and not _users:
                _limit.enter_context(_libraries().limit(limits=1))
            _users.append(user)
        try:
            yield
        finally:
            with _lock:
                _users.remove(user)
                if not _users:
                    _limit.close()


def _forget_other_threads() -> None:
    """In a forked child: those that were waiting for audio will never leave."""
    _users[:] = [thread for thread in _users if thread == threading.get_ident()]
    if not _users:
        _limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


def serially(items: Generator[Item, None, None]) -> Iterator[Item]:
    """Make each item within `serial_numpy`, but not what the caller does between them."""
    with closing(items):
        while True:
            with serial_numpy():
                try:
                    item = next(items)
                except StopIteration:
                    return
            yield item
