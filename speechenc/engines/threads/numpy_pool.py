"""Keeping NumPy's BLAS to one thread while a model works, and giving it back afterwards.

Its pool is as large as the machine, whatever the budget, and spins on the cores that ggml wants.
"""

import os
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")

# The command line sets this before NumPy loads, and so is spared the search for libraries.
_HAS_POOL = os.environ.get("OPENBLAS_NUM_THREADS") != "1"
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@cache
def _libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_numpy() -> Iterator[None]:
    """Limit BLAS to one thread. That is process-wide, so it lasts until the last user has left."""
    global _users
    with _lock:
        if _HAS_POOL and not _users:
            _limit.enter_context(_libraries().limit(limits=1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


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
