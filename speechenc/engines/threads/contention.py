"""Using fewer threads while other processes want the same cores.

A team waits at every node for whichever thread the system has set aside. A decoder has hundreds of
small nodes per token, so copies of a command that each keep a full team mostly wait. Without
OpenMP they wait by spinning, which keeps that thread off the core for a whole time slice.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_INTERVAL = 0.05  # Seconds between looks: many of the system's time slices.
_CONTENDED, _CALM = 0.7, 0.9
_PATIENCE, _MOST_PATIENCE = 4, 256
"""How many calm looks precede more threads, since the calm may be of our own making.

It grows each time that it was.
"""


def _own_times() -> tuple[int, int]:
    """How long this thread has run, and has been ready with no core. Only Linux tells."""
    try:
        ran, waited, _ = Path("/proc/thread-self/schedstat").read_text().split()
    except OSError:
        return 0, 0
    return int(ran), int(waited)


class Contention:
    """Chooses each pass's thread count, on the thread that computes."""

    def __init__(self, most: int, times: Callable[[], tuple[int, int]] = _own_times) -> None:
        self._most, self._threads, self._times = most, most, times
        self._last, self._next_look = (0, 0), 0.0
        self._calm_looks, self._patience, self._is_on_trial = 0, _PATIENCE, False

    @contextmanager
    def team(self) -> Iterator[int]:
        """The count for the pass that runs within it."""
        yield self.threads()

    def threads(self) -> int:
        if (now := time.monotonic()) < self._next_look:
            return self._threads
        (ran, waited), (ran_before, waited_before) = self._times(), self._last
        busy = ran + waited - ran_before - waited_before
        if 0 <= busy < _INTERVAL * 1e9 / 2:  # Too little to judge by.
            return self._threads
        self._last, self._next_look = (ran, waited), now + _INTERVAL
        if busy > 0:  # After a fork, this is another thread.
            self._adapt((ran - ran_before) / busy)
        return self._threads

    def _adapt(self, share: float) -> None:
        before = self._threads
        self._calm_looks = self._calm_looks + 1 if share > _CALM else 0
        if share < _CONTENDED:
            self._threads = max(1, int(before * share))
            if self._is_on_trial:
                self._patience = min(4 * self._patience, _MOST_PATIENCE)
        elif self._calm_looks >= self._patience:
            self._threads = min(self._most, 2 * before)
            if self._threads == before:
                self._patience = _PATIENCE
        self._is_on_trial = self._threads > before


class SpinningContention(Contention):
    """For a team that never sleeps within a pass: any time that it has not run, it had no core."""

    def __init__(self, most: int) -> None:
        super().__init__(most, lambda: (self._ran, self._waited))
        self._ran = self._waited = 0

    @contextmanager
    def team(self) -> Iterator[int]:
        clocks = (time.perf_counter_ns, time.process_time_ns, time.thread_time_ns)
        threads, starts = self.threads(), [clock() for clock in clocks]
        yield threads
        wall, process, own = (clock() - start for clock, start in zip(clocks, starts, strict=True))
        ran = min(own, process // threads)  # The process may have other teams.
        self._ran, self._waited = self._ran + ran, self._waited + wall - ran
