"""Views and copies. Sizes in ggml run fastest axis first: `[rows, width]` is `(width, rows)`."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, cast

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines.graph import Graph
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.abilities import Abilities
from speechenc.engines.tensor import PADDING, Segments

FLOAT = 4
_FEW_ROWS = 16  # Up to this many, CUDA has kernels of its own in place of cuBLAS.


class Shaping:
    def __init__(self, graph: Graph, abilities: Abilities) -> None:
        self.graph, self.abilities = graph, abilities
        self.make = graph.make
        self._derived: dict[tuple[object, ...], tuple[Indices, Any]] = {}

    def derived[Made](self, function: Callable[..., Made], table: Indices, *arguments: int) -> Made:
        """`function(table, *arguments)`, called once: a model's blocks share their tables."""
        if (key := (function, id(table), *arguments)) not in self._derived:
            self._derived[key] = table, function(table, *arguments)  # The id must stay taken.
        return cast(Made, self._derived[key][1])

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
        if not (self.abilities.sums_in_float32 and x[0].ne[1] > _FEW_ROWS and x[0].ne[2] == 1):
            ggml.ggml_mul_mat_set_prec(result, ggml.GGML_PREC_F32)  # GPUs would sum in 16 bits.
        return result

    def widened(self, x: Node, width: int) -> Node:
        """`x` with each row padded by zeros to `width`."""
        missing = width - x[0].ne[0]
        return self.make(ggml.ggml_pad, x, missing, 0, 0, 0) if missing else x

    def lookup(self, x: Node, table: Indices) -> Node:
        width, rows = x[0].ne[:2]
        indices, zeros = self.derived(self._leaves, table, rows, width)
        if zeros:  # Not `ggml_pad`, which CUDA cannot launch on more than 65,535 rows.
            x = self.concatenate([x, zeros], axis=1)
        found = self.make(ggml.ggml_get_rows, x, indices)
        return self.make(ggml.ggml_reshape_2d, found, table.shape[1] * width, len(table))

    def _leaves(self, table: Indices, rows: int, width: int) -> tuple[Node, Node | None]:
        """The table's indices and, if it has padding, the row of zeros that they find there."""
        if table.min() != PADDING:
            return self.graph.constant(table.ravel()), None
        indices = np.where(table == PADDING, np.int32(rows), table).ravel()
        return self.graph.constant(indices), self.graph.constant(np.zeros((1, width), np.float32))

    def heads(self, x: Node, first: int, length: int, count: int, size: int) -> Node:
        """`count` segments of one length, from row `first`, as `[count, heads, length, size]`."""
        return self.make(ggml.ggml_cont, self.view_of_heads(x, first, length, count, size))

    def view_of_heads(self, x: Node, first: int, length: int, count: int, size: int) -> Node:
        """The same without a copy. If `x` is a copy of some columns, those are read in place."""
        source = x[0].src[0] if x[0].op == ggml.GGML_OP_CONT else x
        if source[0].op == ggml.GGML_OP_VIEW and ggml.ggml_are_same_shape(source, x):
            x = source
        width, row = x[0].ne[0], x[0].nb[1]
        shape, strides = (size, length, width // size, count), (row, size * FLOAT, length * row)
        return self.make(ggml.ggml_view_4d, x, *shape, *strides, first * row)


def runs(*segments: Segments) -> list[tuple[list[int], tuple[int, ...], int]]:
    """Neighbouring segments of equal lengths, which make one batch: first rows, lengths, count."""
    found = []
    firsts = [0] * len(segments)
    for lengths, run in itertools.groupby(zip(*segments, strict=True)):
        count = len(list(run))
        found.append((firsts, lengths, count))
        firsts = [first + length * count for first, length in zip(firsts, lengths, strict=True)]
    return found
