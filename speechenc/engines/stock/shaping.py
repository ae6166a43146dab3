"""Views and copies. Sizes in ggml run fastest axis first: `[rows, width]` is `(width, rows)`."""

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines.graph import Graph
from speechenc.engines.native import Node, ggml
from speechenc.engines.tensor import PADDING, Segments

FLOAT = 4


class Shaping:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.make = graph.make

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        return reduce(lambda left, right: self.make(ggml.ggml_concat, left, right, axis), parts)

    def columns(self, x: Node, start: int, width: int) -> Node:
        rows, stride = x[0].ne[1], x[0].nb[1]
        return self.make(
            ggml.ggml_cont, self.make(ggml.ggml_view_2d, x, width, rows, stride, start * FLOAT)
        )

    def transposed(self, x: Node) -> Node:
        return self.make(ggml.ggml_cont, self.make(ggml.ggml_transpose, x))

    def lookup(self, x: Node, table: Indices) -> Node:
        width, rows = x[0].ne[:2]
        if table.min() == PADDING:
            x = self.make(ggml.ggml_pad, x, 0, 1, 0, 0)
            table = np.where(table == PADDING, np.int32(rows), table)
        found = self.make(ggml.ggml_get_rows, x, self.graph.constant(table.ravel()))
        return self.make(ggml.ggml_reshape_2d, found, table.shape[1] * width, len(table))

    def heads(self, x: Node, first: int, length: int, count: int, size: int) -> Node:
        """`count` segments of one length, from row `first`, as `[count, heads, length, size]`."""
        width, row = x[0].ne[0], x[0].nb[1]
        shape, strides = (size, length, width // size, count), (row, size * FLOAT, length * row)
        return self.make(
            ggml.ggml_cont, self.make(ggml.ggml_view_4d, x, *shape, *strides, first * row)
        )


def runs(*segments: Segments) -> list[tuple[list[int], tuple[int, ...], int]]:
    """Neighbouring segments of equal lengths, which make one batch: first rows, lengths, count."""
    found = []
    firsts = [0] * len(segments)
    for lengths, run in itertools.groupby(zip(*segments, strict=True)):
        count = len(list(run))
        found.append((firsts, lengths, count))
        firsts = [first + length * count for first, length in zip(firsts, lengths, strict=True)]
    return found
