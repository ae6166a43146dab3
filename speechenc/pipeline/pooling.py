"""Removing the frames axis, one piece of a recording at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speechenc.options import Pool
from speechenc.results import Embeddings


def pooled(pieces: Iterator[Embeddings], pool: Pool) -> Iterator[Embeddings]:
    """`meanstd` is the mean followed by the population standard deviation."""
    first = next(pieces)
    frames, duration = 0, 0.0
    total, squares = np.zeros((2, *first.embeddings[..., 0, :].shape))
    highest = total - np.inf
    for piece in itertools.chain([first], pieces):
        values = piece.embeddings
        frames, duration = frames + values.shape[-2], duration + piece.duration
        if pool == "max":
            highest = np.maximum(highest, values.max(-2, initial=-np.inf))
        else:
            total += values.sum(-2, np.float64)
        if pool == "meanstd":
            squares += np.einsum("...fw,...fw->...w", values, values, dtype=np.float64)
    result = highest if pool == "max" else total / frames
    if pool == "meanstd":
        deviation = np.sqrt(np.maximum(squares / frames - result**2, 0))
        result = np.concatenate([result, deviation], -1)
    yield replace(
        first,
        embeddings=result.astype(np.float32),
        times=first.times[:1],
        duration=duration,
        pool=pool,
    )
