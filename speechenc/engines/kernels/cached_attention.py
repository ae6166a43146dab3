"""Kernels for the KV cache. A step has one query per stream, too few for a tiled product.

A pool has a row per head, and in it each token's key and value lie together. Reading whole vectors
runs over from a key into its value, where the query is zero, and from a value into unused lanes.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from speechenc.engines.kernels.attention import MASKED
from speechenc.engines.kernels.code import Code, Lanes, Pointer, Variable
from speechenc.engines.kernels.functions import LOG2_E, exp2
from speechenc.engines.kernels.values import F32, Value, fold_each, in_step

_KEYS = 16  # The keys of one block.
_ENTRIES_AHEAD = 32


def _head_lanes(code: Code, size: range) -> list[Lanes]:
    whole = len(size) - len(size) % code.lanes
    parts = [Lanes(code.value(start)) for start in range(0, whole, code.lanes)]
    if rest := len(size) - whole:
        parts.append(Lanes(code.value(whole), code.first_lanes(rest)))
    return parts


def _dot(first: Sequence[Value], second: Sequence[Value]) -> Value:
    """Lanes whose sum is the inner product."""
    total = first[0] * second[0]
    for a, b in zip(first[1:], second[1:], strict=True):
        total = a.fma(b, total)
    return total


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
    """Attend to each row's stream, with a running softmax over a block of keys at a time.

    Scoring and mixing are separate loops, so that each keeps its own vectors in registers.
    """
    lanes, parts, entry_size = code.lanes, _head_lanes(code, size), 2 * len(size)
    weights, offsets = code.scratch(F32, _KEYS), range(0, _KEYS, lanes)
    query, mixed = (code.scratch(F32, len(parts) * lanes) for _ in range(2))

    def vectors(start: Pointer) -> list[Value]:
        return [(start + at.column).load(lanes).to(F32) for at in parts]

    def fetch_ahead(entry: Callable[[Value], Pointer], half: Value) -> None:
        """Ask for half an entry of a later block, in order. Entries are mostly neighbours."""
        (entry(code.value(0)) + (half + 2 * _ENTRIES_AHEAD) * len(size)).prefetch(len(size))

    def score(entry: Callable[[Value], Pointer], count: Value) -> None:
        factors = vectors(query)
        for offset in offsets:
            (weights + offset).store(code.filled(MASKED))
        for first in code.range(0, count, lanes):
            sums = []
            for key in (first + lane for lane in range(lanes)):
                fetch_ahead(entry, key)
                sums.append(_dot(factors, vectors(entry(key.min(count - 1)))))
            scores = fold_each(sums, Value.__add__)
            (weights + first).store(code.first_lanes(count - first).select(scores, MASKED))

    def mix(entry: Callable[[Value], Pointer], count: Value, decay: Value) -> None:
        totals = [Variable(each * decay) for each in vectors(mixed)]
        for key in code.range(0, count):
            fetch_ahead(entry, key + _KEYS)
            for total, value in zip(totals, vectors(entry(key) + len(size)), strict=True):
                total.value = value.fma(weights[key], total.value)
        for at, total in zip(parts, totals, strict=True):
            (mixed + at.column).store(total.value)

    for task in code.tasks(heads * rows):
        head, row, width = task // rows, task % rows, group_size * len(size)
        seen, stop = reads.row(streams[row]), positions[row] + 1
        for column in code.range(head * width, (head + 1) * width, len(size)):
            for at in parts:
                (query + at.column).store(at.load(queries.row(row) + column) * (scale * LOG2_E))
                (mixed + at.column).store(code.filled(0.0))
            peak, total = Variable(code.value(MASKED, F32)), Variable(code.filled(0.0))
            for first in code.range(0, stop, _KEYS):

                def entry(key: Value) -> Pointer:
                    return pool.row(head) + seen[first + key] * entry_size

                score(entry, count := (stop - first).min(_KEYS))
                scores = [(weights + offset).load(lanes) for offset in offsets]
                highest = reduce(Value.max, scores).reduce_max().max(peak.value)
                decay = exp2((peak.value - highest).splat(lanes))
                terms = in_step(lambda each: exp2(each - highest), scores)
                for offset, term in zip(offsets, terms, strict=True):
                    (weights + offset).store(term)
                peak.value = highest
                total.value = total.value.fma(decay, reduce(Value.__add__, terms))
                mix(entry, count, decay)
            inverse = 1.0 / total.value.reduce_sum()
            for at, part in zip(parts, vectors(mixed), strict=True):
                at.store(out.row(row) + column, part * inverse)
