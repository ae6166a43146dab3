"""Views and copies. Sizes in ggml run fastest axis first: `[rows, width]` is `(width, rows)`."""

import itertools
from collections.abc import Callable, Sequence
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

    def copied(self, view: Callable[..., Node], *arguments: object) -> Node:
        return self.make(ggml.ggml_cont, self.make(view, *arguments))

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        return reduce(lambda left, right: self.make(ggml.ggml_concat, left, right, axis), parts)

    def columns(self, x: Node, start: int, width: int) -> Node:
        rows, stride = x[0].ne[1], x[0].nb[1]
        return self.copied(ggml.ggml_view_2d, x, width, rows, stride, start * FLOAT)

    def transposed(self, x: Node) -> Node:
        return self.copied(ggml.ggml_transpose, x)

    def product(self, weights: Node, x: Node) -> Node:
        result = self.make(ggml.ggml_mul_mat, weights, x)
        ggml.ggml_mul_mat_set_prec(result, ggml.GGML_PREC_F32)  # GPUs would sum in 16 bits.
        return result

    def widened(self, x: Node, width: int) -> Node:
        """`x` with each row padded by zeros to `width`."""
        missing = width - x[0].ne[0]
        return self.make(ggml.ggml_pad, x, missing, 0, 0, 0) if missing else x

    def lookup(self, x: Node, table: Indices) -> Node:
        width, rows = x[0].ne[:2]
        if table.min() == PADDING:
            # Not `ggml_pad`, which CUDA cannot launch on more than 65,535 rows.
            x = self.concatenate([x, self.graph.constant(np.zeros((1, width), np.float32))], axis=1)
            table = np.where(table == PADDING, np.int32(rows), table)
        found = self.make(ggml.ggml_get_rows, x, self.graph.constant(table.ravel()))
        return self.make(ggml.ggml_reshape_2d, found, table.shape[1] * width, len(table))

    def heads(self, x: Node, first: int, length: int, count: int, size: int) -> Node:
        """`count` segments of one length, from row `first`, as `[count, heads, length, size]`."""
        width, row = x[0].ne[0], x[0].nb[1]
        shape, strides = (size, length, width // size, count), (row, size * FLOAT, length * row)
        return self.copied(ggml.ggml_view_4d, x, *shape, *strides, first * row)


def runs(*segments: Segments) -> list[tuple[list[int], tuple[int, ...], int]]:
    """Neighbouring segments of equal lengths, which make one batch: first rows, lengths, count."""
    found = []
    firsts = [0] * len(segments)
    for lengths, run in itertools.groupby(zip(*segments, strict=True)):
        count = len(list(run))
        found.append((firsts, lengths, count))
        firsts = [first + length * count for first, length in zip(firsts, lengths, strict=True)]
    return found
