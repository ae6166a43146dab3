"""One stream of pieces into several outputs, each of which gets every piece as it comes."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from speechenc.errors import thread_refused
from speechenc.results import Result

Saver = Callable[[Iterator[Result]], None]
"""Writes the result of one input to one output."""

_PIECES_AHEAD = 2
_POLL_SECONDS = 0.05
_LAST_WAIT = 5.0
"""Seconds that an output gets to tidy up after Ctrl-C. A FIFO may have no reader."""


class _AbandonedError(Exception):
    """Another output has failed."""


class _Branch(threading.Thread):
    """A saver on a thread of its own, since writers pull their pieces."""

    def __init__(self, save: Saver) -> None:
        super().__init__(name="speechenc-output", daemon=True)
        self._save = save
        self._waiting: queue.SimpleQueue[Result | BaseException | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(_PIECES_AHEAD)
        self.failure: BaseException | None = None

    def run(self) -> None:
        try:
            self._save(self._pieces())
        except BaseException as error:
            self.failure = error

    def _pieces(self) -> Iterator[Result]:
        while (item := self._waiting.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            self._room.release()
            yield item

    def give(self, piece: Result) -> None:
        while self.is_alive() and not self._room.acquire(timeout=_POLL_SECONDS):
            pass
        if self.failure:
            raise _AbandonedError
        self._waiting.put(piece)

    def end(self, error: BaseException | None) -> None:
        """Let the pieces end, or raise the error. The first call counts."""
        self._waiting.put(error)


def fan_out(savers: Sequence[Saver], pieces: Iterator[Result]) -> None:
    """Run all savers on the same pieces. The first runs on this thread, and so do the pieces.

    Each meets an error of the input as it would alone. One that fails midway ends the others.
    """
    first, *others = savers
    if not others:
        return first(pieces)
    branches: list[_Branch] = []

    def shared() -> Iterator[Result]:
        try:
            for piece in pieces:
                for branch in branches:
                    branch.give(piece)
                yield piece
        except Exception as error:
            _end(branches, error)
            raise
        _end(branches, None)

    patience = None
    try:
        for branch in map(_Branch, others):
            try:
                branch.start()
            except RuntimeError as error:
                raise thread_refused(error) from error
            branches.append(branch)
        with suppress(_AbandonedError):
            first(shared())
    except KeyboardInterrupt:
        patience = _LAST_WAIT
        raise
    finally:
        _end(branches, _AbandonedError())
        for branch in branches:
            branch.join(patience)
    for branch in branches:
        if branch.failure and not isinstance(branch.failure, _AbandonedError):
            raise branch.failure
    return None


def _end(branches: list[_Branch], error: BaseException | None) -> None:
    for branch in branches:
        branch.end(error)
