"""An LSTM's recurrence in stock ggml, which has no loops: every step has nodes of its own."""

from collections.abc import Sequence

from speechenc.engines.native import Node, ggml
from speechenc.engines.stock.shaping import FLOAT, Shaping, runs
from speechenc.engines.tensor import Segments

_GATES = (ggml.ggml_sigmoid, ggml.ggml_sigmoid, ggml.ggml_tanh, ggml.ggml_sigmoid)


def recur(
    shaping: Shaping, segments: Segments, weights: Node, gates: Node, shares: Node, cells: Node
) -> Node:
    """Each row's output and cell. Neighbouring segments of one length take their steps together."""
    make, size, results = shaping.make, cells[0].ne[0], []

    def rows(x: Node, first: int, count: int, apart: int = 1) -> Node:
        width, stride = x[0].ne[0], x[0].ne[0] * FLOAT
        return shaping.copied(ggml.ggml_view_2d, x, width, count, apart * stride, first * stride)

    for (first, segment), (length, _), count in runs(segments, (1,) * len(segments)):
        share, cell = rows(shares, segment, count), rows(cells, segment, count)
        states: list[Node] = []
        for row in range(first, first + length):
            sums = make(ggml.ggml_add, rows(gates, row, count, length), share)
            admit, keep, candidate, emit = (
                make(function, shaping.columns(sums, n * size, size))
                for n, function in enumerate(_GATES)
            )
            kept, admitted = make(ggml.ggml_mul, keep, cell), make(ggml.ggml_mul, admit, candidate)
            cell = make(ggml.ggml_add, kept, admitted)
            output = make(ggml.ggml_mul, emit, make(ggml.ggml_tanh, cell))
            share = shaping.product(weights, output)
            states += output, cell
        joined = _side_by_side(shaping, states)
        results.append(make(ggml.ggml_reshape_2d, joined, 2 * size, count * length))
    return shaping.concatenate(results, axis=1)


def _side_by_side(shaping: Shaping, parts: Sequence[Node]) -> Node:
    """Joined by halves. One after another, the copying would grow with the square of the length."""
    if not (half := len(parts) // 2):
        return parts[0]
    halves = [_side_by_side(shaping, each) for each in (parts[:half], parts[half:])]
    return shaping.concatenate(halves, axis=0)
