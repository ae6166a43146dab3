"""Depthwise convolution in stock ggml, from the table of the rows that each output reads."""

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.shaping import Shaping


def weighted_sum(shaping: Shaping, x: Node, table: Indices, weights: Node) -> Node:
    """For each row of the table, the sum of its rows of `x` times the `[taps, width]` weights."""
    make, (width, taps) = shaping.make, weights[0].ne[:2]
    if not shaping.abilities.has_depthwise:
        found = make(ggml.ggml_reshape_3d, shaping.lookup(x, table), width, taps, len(table))
        return _sum_of_taps(shaping, make(ggml.ggml_mul, found, weights))

    rows, stride, chosen = shaping.derived(_as_sequence, table)
    # ggml's axes are width, height, channel, batch. In memory, our channels come first.
    signal = make(ggml.ggml_permute, shaping.lookup(x, rows), 2, 0, 1, 3)
    kernel = make(ggml.ggml_reshape_3d, weights, width, 1, taps)
    kernel = make(ggml.ggml_permute, kernel, 3, 2, 0, 1)
    sums = make(ggml.ggml_conv_2d_dw_direct, kernel, signal, stride, 1, 0, 0, 1, 1)
    sums = make(ggml.ggml_view_2d, sums, width, sums[0].ne[0], x[0].nb[1], 0)
    return sums if sums[0].ne[1] == len(chosen) else shaping.lookup(sums, chosen)


def _as_sequence(table: Indices) -> tuple[Indices, int, Indices]:
    """Rows for one window to slide over, its stride, and which of its stops are the table's."""
    is_new = np.ones(table.shape, bool)
    is_new[1:, :-1] = (table[1:, :-1] != table[:-1, 1:]).any(axis=1, keepdims=True)
    starts = np.cumsum(is_new.sum(axis=1), dtype=np.int32) - table.shape[1]
    stride = int(np.gcd.reduce(starts)) or 1
    return table[is_new][:, None], stride, starts[:, None] // stride


def _sum_of_taps(shaping: Shaping, terms: Node) -> Node:
    """`[rows, taps, width]` summed by halves: `sum_rows` would start a block for every value."""
    (width, taps, rows, _), make = terms[0].ne, shaping.make

    def part(first: int, count: int) -> Node:
        strides = terms[0].nb[1:3]
        return make(ggml.ggml_view_3d, terms, width, count, rows, *strides, first * strides[0])

    if taps == 1:
        return make(ggml.ggml_reshape_2d, terms, width, rows)
    half = taps // 2
    total = _sum_of_taps(shaping, make(ggml.ggml_add, part(0, half), part(half, half)))
    if taps % 2:
        last = make(ggml.ggml_permute, part(taps - 1, 1), 0, 2, 1, 3)
        total = make(ggml.ggml_add, total, last)
    return total
