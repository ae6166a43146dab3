"""The KV cache: rows that stay on the device between runs, and where a run reads and writes them.

A cache is one pool of rows. Each stream of tokens lists the rows that it sees, so a batch needs no
padding, and the branches of a beam search share their past without copying it.
"""

from dataclasses import dataclass

from speechenc.arrays import Indices


@dataclass(frozen=True, eq=False)
class KVCache:
    """The keys and values of one attention layer."""

    rows: int
    heads: int
    head_size: int


@dataclass(frozen=True, eq=False)
class CacheIndex:
    """Overwrite these arrays between runs, and the same graph serves every step.

    All but `reads` have an entry for each row of the input, and may be longer.
    """

    reads: Indices
    """`[streams, most]`: the memory rows that each stream sees."""
    streams: Indices
    positions: Indices
    """A row sees its stream up to and including this position."""
    writes: Indices
    extent: int
    """No memory row from here on is in use."""

    def check(self, rows: int) -> None:
        """Neither ggml nor a kernel would survive an index out of range."""
        bounds = (
            (self.streams[:rows], len(self.reads)),
            (self.positions[:rows], self.reads.shape[1]),
            (self.writes[:rows], self.extent),
            (self.reads, self.extent),
        )
        if any(values.view("u4").max() >= bound for values, bound in bounds):
            raise ValueError("a place outside the cache")
