"""Time per stage of a run."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from speechenc.engines.batching.calls import own_time


class Stopwatch:
    """Adds up the seconds in each stage. An inner one, or a wait for others, does not count."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._thread, self._lock = threading.local(), threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        outer, self._thread.stage = getattr(self._thread, "stage", None), name
        start = own_time()
        try:
            yield
        finally:
            elapsed, self._thread.stage = own_time() - start, outer
            with self._lock:
                self.seconds[name] += elapsed
                if outer:
                    self.seconds[outer] -= elapsed

    def pulling[Item](self, name: str, items: Iterable[Item]) -> Iterator[Item]:
        """Count the time spent waiting for each item."""
        iterator = iter(items)
        while True:
            with self.stage(name):
                try:
                    item = next(iterator)
                except StopIteration:
                    return
            yield item
