"""The KV cache: rows that stay on the device between runs, and where a run reads and writes them.

A cache is one pool of rows. Each stream of tokens lists the rows that it sees, so a batch needs no
padding, and the branches of a beam search share their past without copying it.
"""

from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Indices


@dataclass(frozen=True, eq=False)
class KVCache:
    """The keys and values of one attention layer."""

    rows: int
    heads: int
    head_size: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size


@dataclass(frozen=True, eq=False)
class CacheIndex:
    """Where each input row reads and writes a cache.

    All but `reads` have an entry per row, and may be longer. Overwrite them between runs, and the
    same graph serves every step.
    """

    reads: Indices
    """`[streams, most]`: the cache rows that each stream sees."""
    streams: Indices
    positions: Indices
    """Each row's position in its stream, which it sees up to and including there."""
    writes: Indices
    extent: int
    """How many of the cache's first rows may be in use."""

    def check(self, rows: int) -> None:
        """Raise if an index of the first `rows` is out of range, which no kernel would survive."""
        # A step has few rows, for which Python's `max` is far quicker than NumPy's.
        streams, positions, writes = (
            max(each[:rows].view(np.uint32).tolist())
            for each in (self.streams, self.positions, self.writes)
        )
        highest = max(writes, self.reads.view(np.uint32).max())
        if streams >= len(self.reads) or positions >= self.reads.shape[1] or highest >= self.extent:
            raise ValueError("an index outside the cache")
