"""Kernels for the KV cache. A step has one query per stream, too few for a tiled product.

A pool has a row per head, and in it each token's key and value lie together. Reading whole vectors
runs over from a key into its value, where the query is zero, and from a value into unused lanes.
"""

from functools import reduce

from speechenc.engines.kernels.attention import MASKED
from speechenc.engines.kernels.code import Code, Lanes, Pointer, Variable
from speechenc.engines.kernels.functions import LOG2_E, exp2
from speechenc.engines.kernels.values import F32, Value, fold_each

_ENTRIES_AHEAD = 32


def _head_lanes(code: Code, size: range) -> list[Lanes]:
    whole = len(size) - len(size) % code.lanes
    parts = [Lanes(code.value(start)) for start in range(0, whole, code.lanes)]
    if rest := len(size) - whole:
        parts.append(Lanes(code.value(whole), code.first_lanes(rest)))
    return parts


def cache_write(
    code: Code,
    *,
    out: Pointer,
    keys: Pointer,
    values: Pointer,
    writes: Pointer,
    rows: Value,
    pool: Pointer,
    heads: Value,
    size: range,
) -> None:
    """Copy keys and values to the pool's entries `writes`. `out` only orders the graph's nodes."""
    parts = _head_lanes(code, size)
    for head in code.tasks(heads):
        for row in code.range(0, rows):
            entry = pool.row(head) + writes[row] * (2 * len(size))
            for source, target in ((keys, entry), (values, entry + len(size))):
                for at in parts:
                    at.store(target, at.load(source.row(row) + head * len(size)).to(pool.element))


def cached_attention(
    code: Code,
    *,
    out: Pointer,
    queries: Pointer,
    after: tuple[Pointer, ...],
    reads: Pointer,
    streams: Pointer,
    positions: Pointer,
    rows: Value,
    group_size: Value,
    scale: Value,
    pool: Pointer,
    heads: Value,
    size: range,
) -> None:
    """Attend to each row's stream, with a running softmax over a vector of keys at a time."""
    lanes, parts = code.lanes, _head_lanes(code, size)
    weights = code.scratch(F32, lanes)

    def vectors(start: Pointer) -> list[Value]:
        return [(start + at.column).load(lanes).to(F32) for at in parts]

    for task in code.tasks(heads * rows):
        head, row = task // rows, task % rows
        seen, last = reads.row(streams[row]), positions[row]
        for column in code.range(
            head * group_size * len(size), (head + 1) * group_size * len(size), len(size)
        ):
            query = [at.load(queries.row(row) + column) * (scale * LOG2_E) for at in parts]
            peak, total = Variable(code.value(MASKED, F32)), Variable(code.filled(0.0))
            mixed = [Variable(code.filled(0.0)) for _ in parts]
            for first in code.range(0, last + 1, lanes):
                numbers = [seen[(first + lane).min(last)] for lane in range(lanes)]
                entries = [pool.row(head) + number * (2 * len(size)) for number in numbers]
                for entry in entries:
                    (entry + _ENTRIES_AHEAD * 2 * len(size)).prefetch(2 * len(size))
                terms = [
                    map(Value.__mul__, query, vectors(entry), strict=True) for entry in entries
                ]
                scores = fold_each([reduce(Value.__add__, each) for each in terms], Value.__add__)
                scores = code.first_lanes(last + 1 - first).select(scores, MASKED)
                highest = scores.reduce_max().max(peak.value)
                decay = exp2((peak.value - highest).splat(lanes))
                weights.store(exp2(scores - highest))
                peak.value, total.value = highest, total.value.fma(decay, weights.load(lanes))
                for part in mixed:
                    part.value *= decay
                for lane, entry in enumerate(entries):
                    for part, value in zip(mixed, vectors(entry + len(size)), strict=True):
                        part.value = value.fma(weights[lane], part.value)
            inverse = 1.0 / total.value.reduce_sum()
            for at, part in zip(parts, mixed, strict=True):
                at.store(out.row(row) + column, part.value * inverse)
