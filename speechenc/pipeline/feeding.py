"""Keeping engines fed: many inputs under way at once, each on a thread, so that passes fill."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

from speechenc.engines.batching.batcher import Batcher
from speechenc.engines.batching.queue import MOST_IN_A_PASS
from speechenc.errors import thread_refused
from speechenc.pipeline.capacity import spare_files, spare_threads
from speechenc.system import interruptibly

_FILES_PER_OUTPUT = 3
"""A draft, and two spools."""


def bounded_map[Item, Answer](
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
        ended = interruptibly(partial(_ended, started[:1] if in_order else started))
        for future in [each for each in started if each in ended]:
            started.remove(future)
            yield future.result()


def _ended[Answer](futures: list[Future[Answer]], seconds: float | None) -> set[Future[Answer]]:
    return wait(futures, seconds, FIRST_COMPLETED).done


class Feeder:
    """Threads that give each batcher as many inputs as it wants. All calls of `map` share them."""

    def __init__(self, batchers: Sequence[Batcher], outputs: int = 1) -> None:
        """Each input is written to that many `outputs`, on as many threads."""
        files = spare_files() / (1 + _FILES_PER_OUTPUT * outputs)
        threads = (spare_threads() - len(batchers)) / outputs
        self._most = int(max(1, min(2 * MOST_IN_A_PASS * len(batchers), files, threads)))
        self._threads = ThreadPoolExecutor(self._most, "speechenc-input")
        self._batchers, self._lock = batchers, threading.Lock()
        self._busy: list[list[Future[Any]]] = [[] for _ in batchers]

    @property
    def under_way(self) -> list[Future[Any]]:
        with self._lock:
            return [future for futures in self._busy for future in futures]

    def map[Item, Answer](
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
