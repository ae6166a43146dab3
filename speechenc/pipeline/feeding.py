"""Keeping engines fed: many inputs under way at once, each on a thread, so that passes fill."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from speechenc.errors import thread_refused
from speechenc.pipeline.batching import MOST_IN_A_PASS, Batcher
from speechenc.pipeline.capacity import spare_files, spare_threads

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_FILES_PER_INPUT = 4
"""The input, its draft, and two spools."""


def bounded_map(
    items: Iterable[Item],
    start: Callable[[Item], Future[Answer]],
    room: Callable[[], int],
    in_order: bool,
) -> Iterator[Answer]:
    """Start the items as there is room for them, and yield their answers."""
    items = iter(items)
    started: list[Future[Answer]] = []
    while True:
        started += map(start, itertools.islice(items, max(room() - len(started), 0)))
        if not started:
            return
        ended, _ = wait(started[:1] if in_order else started, return_when=FIRST_COMPLETED)
        for future in [each for each in started if each in ended]:
            started.remove(future)
            yield future.result()


class Feeder:
    """Threads that give each batcher as many inputs as it wants. All calls of `map` share them."""

    def __init__(self, batchers: Sequence[Batcher]) -> None:
        wanted, files = 2 * MOST_IN_A_PASS * len(batchers), spare_files() / _FILES_PER_INPUT
        self._most = int(max(1, min(wanted, files, spare_threads() - len(batchers))))
        self._threads = ThreadPoolExecutor(self._most, "speechenc-input")
        self._batchers, self._lock = batchers, threading.Lock()
        self._busy: list[list[Future[Any]]] = [[] for _ in batchers]

    @property
    def under_way(self) -> list[Future[Any]]:
        with self._lock:
            return [future for futures in self._busy for future in futures]

    def map(
        self, work: Callable[[int, Item], Answer], items: Iterable[Item], in_order: bool
    ) -> Iterator[Answer]:
        """`work(number, item)` for each item, where `number` is the least busy batcher's."""

        def load(number: int) -> float:
            return len(self._busy[number]) / self._batchers[number].wanted_in_flight

        def start(item: Item) -> Future[Answer]:
            with self._lock:
                self._busy = [[each for each in own if not each.done()] for own in self._busy]
                number = min(range(len(self._batchers)), key=load)
                try:
                    future = self._threads.submit(work, number, item)
                except RuntimeError as error:
                    raise thread_refused(error) from error
                self._busy[number].append(future)
            return future

        def room() -> int:
            return min(self._most, sum(each.wanted_in_flight for each in self._batchers))

        return bounded_map(items, start, room, in_order)

    def close(self, waits: bool = True) -> None:
        self._threads.shutdown(waits, cancel_futures=True)
