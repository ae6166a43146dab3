"""Gathering what several threads ask of one model into one pass, which reads its weights once."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MOST_IN_A_PASS = 16


@dataclass(eq=False)
class _Request:
    key: Hashable
    items: Sequence[Any]
    share: float
    answers: Sequence[Any] | Exception | None = None
    wake: threading.Event = field(default_factory=threading.Event)


class Batcher:
    """Runs requests in shared passes. None waits: a pass takes those queued during the last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[_Request] = []
        self._usual_share = 0.5
        self._leader: int | None = None
        self._is_stopped = False

    @property
    def wanted_in_flight(self) -> int:
        """How many inputs to have under way, so that one pass fills while another runs."""
        return max(2, round(2 / self._usual_share))

    def __call__(
        self,
        key: Hashable,
        function: Callable[[list[Item]], Sequence[Answer]],
        items: Sequence[Item],
        share: float,
    ) -> Sequence[Answer]:
        """`function(items)`, perhaps as part of one call for all who wait with an equal `key`.

        No item's answer may depend on the others. `share` is how much of a pass these items fill.
        """
        if self._leader == threading.get_ident():  # A step within the pass that it runs.
            return function(list(items))
        request = _Request(key, items, min(max(share, 1 / MOST_IN_A_PASS), 1))
        try:
            with self._lock:
                self._usual_share += (request.share - self._usual_share) / 4
                self._queue.append(request)
                self._queue[0].wake.set()
            request.wake.wait()
            if request.answers is None:
                self._lead(request, function)
        finally:
            with self._lock:
                if request in self._queue:
                    self._queue.remove(request)
                if self._queue:
                    self._queue[0].wake.set()
        assert request.answers is not None
        if isinstance(request.answers, Exception):
            raise request.answers
        return request.answers

    def stop(self) -> None:
        """Interrupt every request from now on."""
        self._is_stopped = True

    def _lead(self, first: _Request, function: Callable[[list[Any]], Sequence[Any]]) -> None:
        """Run a pass for the head of the queue. If it is interrupted, the next takes over."""
        if self._is_stopped:
            raise KeyboardInterrupt
        batch, room = [], 1.0
        with self._lock:
            for request in self._queue:
                if request.key == first.key and request.share <= room:
                    batch.append(request)
                    room -= request.share
        self._leader = threading.get_ident()
        try:
            _answer(batch, function)
        finally:
            self._leader = None
        with self._lock:
            self._queue = [request for request in self._queue if request not in batch]
        for request in batch:
            request.wake.set()


def _answer(batch: list[_Request], function: Callable[[list[Any]], Sequence[Any]]) -> None:
    try:
        answers = iter(function([item for request in batch for item in request.items]))
    except Exception as error:
        if len(batch) == 1:
            batch[0].answers = error
            return
    else:
        for request in batch:
            request.answers = [next(answers) for _ in request.items]
        return
    for request in batch:  # Only the one at fault is to fail.
        _answer([request], function)
