"""The call on whose behalf a thread works: whether it is cancelled, and how much it asks for."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from speechenc.errors import CancelledError

CANCELLED = "the call was cancelled"


@dataclass(eq=False)
class Call:
    """One step of a call to a model: all that is done for the next piece of its result."""

    cancel: threading.Event | None = None
    length: float = 0
    """The seconds of the whole recording, if they are known."""
    encoded: float = 0
    """The seconds that this step has given to an encoder, those read again included."""
    began: float = field(default_factory=time.monotonic)

    @property
    def is_cancelled(self) -> bool:
        return self.cancel is not None and self.cancel.is_set()

    def check(self) -> None:
        if self.is_cancelled:
            raise CancelledError(CANCELLED)


_current: ContextVar[Call | None] = ContextVar("call", default=None)


def current_call() -> Call:
    """That of the innermost `calling`. Work outside any is a call of its own."""
    return _current.get() or Call()


@contextmanager
def calling(cancel: threading.Event | None) -> Iterator[None]:
    """Make a block one step of a call, unless that has been cancelled."""
    call = Call(cancel)
    call.check()
    token = _current.set(call)
    try:
        yield
    finally:
        _current.reset(token)


class _Waits(threading.local):
    seconds = 0.0


waits = _Waits()
"""How long this thread has waited for the work of others."""


def own_time() -> float:
    """A clock that stands still while this thread waits for the work of others."""
    return time.perf_counter() - waits.seconds
