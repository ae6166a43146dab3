"""From blocks at any rate with any channels to one channel at the models' rate."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.decode import Block


def _mixed(samples: Floats) -> Floats:
    return samples[:, 0] if samples.shape[1] == 1 else samples.mean(1, np.float32)


def _resampled(pieces: Iterable[Floats], rate: int) -> Iterator[Floats]:
    import soxr

    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32", quality="HQ")
    for piece in pieces:
        yield resampler.resample_chunk(piece)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def mono(blocks: Iterable[Block]) -> Iterator[Floats]:
    for rate, run in itertools.groupby(blocks, lambda block: block.rate):
        pieces = (_mixed(block.samples) for block in run)
        yield from pieces if rate == SAMPLE_RATE else _resampled(pieces, rate)
