"""Using fewer threads while other processes want the same cores.

A team waits at every node for whichever thread the system has set aside. A decoder has hundreds of
small nodes per token, so copies of a command that each keep a full team mostly wait.
"""

import time
from collections.abc import Callable
from pathlib import Path

_INTERVAL = 0.05  # Seconds between looks: many of the system's time slices.
_CONTENDED, _CALM = 0.7, 0.9
_PATIENCE = 4
"""How many calm looks precede more threads, since the calm may be of our own making."""


def _own_times() -> tuple[int, int]:
    """How long this thread has run, and has been ready with no core. Only Linux tells."""
    try:
        ran, waited, _ = Path("/proc/thread-self/schedstat").read_text().split()
    except OSError:
        return 0, 0
    return int(ran), int(waited)


class Contention:
    """Chooses each pass's thread count. Call `threads` on the thread that computes."""

    def __init__(self, most: int, times: Callable[[], tuple[int, int]] = _own_times) -> None:
        self._most, self._threads, self._times = most, most, times
        self._last, self._next_look, self._calm_looks = (0, 0), 0.0, 0

    def threads(self) -> int:
        if (now := time.monotonic()) < self._next_look:
            return self._threads
        (ran, waited), (ran_before, waited_before) = self._times(), self._last
        busy = ran + waited - ran_before - waited_before
        if 0 <= busy < _INTERVAL * 1e9 / 2:  # Too little to judge by.
            return self._threads
        self._last, self._next_look = (ran, waited), now + _INTERVAL
        if busy < 0:  # After a fork, this is another thread.
            return self._threads
        share = (ran - ran_before) / busy
        self._calm_looks = self._calm_looks + 1 if share > _CALM else 0
        if share < _CONTENDED:
            self._threads = max(1, int(self._threads * share))
        elif self._calm_looks >= _PATIENCE:
            self._threads = min(self._most, 2 * self._threads)
        return self._threads
