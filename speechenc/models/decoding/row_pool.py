"""The rows of a decoder's KV caches, which clips borrow while they are decoded."""

from collections.abc import Sequence

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines.engine import Engine
from speechenc.engines.kv_cache import CacheIndex, KVCache

_UNIT = 512
"""Sizes are multiples of this many rows, so that one graph serves many steps."""
_GROWTH = 1.25


def _rounded_up(rows: float) -> int:
    return int(-(-rows // _UNIT)) * _UNIT


class RowPool:
    """A cache for each block, with the same rows in use. They grow as needed, and are kept."""

    def __init__(self, engine: Engine, depth: int, heads: int, head_size: int) -> None:
        self._engine = engine
        self.caches = [KVCache(0, heads, head_size) for _ in range(depth)]
        self._is_taken = np.zeros(0, bool)
        """As long as the extent, since some lowerings attend to all of that, under a mask."""
        self._shape: tuple[int, ...] = ()

    def take(self, count: int) -> Indices:
        """The lowest rows that are free."""
        if (missing := count - int(np.count_nonzero(~self._is_taken))) > 0:
            self._is_taken = np.append(self._is_taken, np.zeros(_rounded_up(missing), bool))
        rows = np.flatnonzero(~self._is_taken)[:count].astype(np.int32)
        self._is_taken[rows] = True
        return rows

    def give_back(self, rows: Indices) -> None:
        self._is_taken[rows] = False
        highest = int(np.flatnonzero(self._is_taken).max(initial=-1))
        self._is_taken = self._is_taken[: _rounded_up(highest + 1)]

    def index(
        self,
        reads: Sequence[Indices],
        streams: Sequence[int] | Indices,
        positions: Sequence[int] | Indices,
        writes: Sequence[int] | Indices | None = None,
    ) -> CacheIndex:
        """The index of a pass. It is the last one, refilled, while the shapes stay the same."""
        extent, longest = len(self._is_taken), _rounded_up(max(map(len, reads)))
        if (shape := (extent, len(reads), longest, len(streams))) != self._shape:
            self._grow(extent)
            table, columns = np.zeros(shape[1:3], np.int32), np.zeros((3, shape[3]), np.int32)
            self._index = CacheIndex(table, columns[0], columns[1], columns[2], extent)
            self._shape = shape
        index = self._index
        for number, rows in enumerate(reads):
            index.reads[number, : len(rows)] = rows
        index.streams[:], index.positions[:] = streams, positions
        if writes is not None:
            index.writes[:] = writes
        return index

    def _grow(self, rows: int) -> None:
        for block, old in enumerate(self.caches):
            if old.rows < rows:
                new = KVCache(max(rows, _rounded_up(_GROWTH * old.rows)), old.heads, old.head_size)
                self._engine.allocate(new, old if old.rows else None)
                self.caches[block] = new

    def close(self) -> None:
        """Free the caches before the engine does."""
        for cache in self.caches:
            self._engine.release(cache)
