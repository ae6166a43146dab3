"""From blocks at any rate with any channels to one channel at the models' rate."""

import itertools
import logging
from collections.abc import Iterable, Iterator

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Block
from speechenc.audio.surround import Surround
from speechenc.errors import AudioError

_STEP_SECONDS, _FADE_SECONDS = 0.5, 0.01
_RELATED = 0.6
"""The correlation from which two channels hold the same sound."""
_SILENT = 1e-9

_log = logging.getLogger("speechenc")


class _Mixer:
    """Surround by its layout. Otherwise the mean, but for channels in opposite phase.

    The mean would cancel those. They are turned over and count half, so that what the channels
    share is not cancelled instead.
    """

    def __init__(self, name: str) -> None:
        self._name, self._has_warned = name, False
        self._surround, self._weights = Surround(()), np.zeros(0, np.float32)
        self._recent: Floats = np.zeros((0, 0), np.float32)

    def __call__(self, block: Block) -> Floats:
        if block.samples.shape[1] == 1:
            return block.samples[:, 0]
        if block.layout != self._surround.layout:
            self._surround = Surround(block.layout)
        steps = max(round(len(block.samples) / block.rate / _STEP_SECONDS), 1)
        parts = (np.ascontiguousarray(part.T) for part in np.array_split(block.samples, steps))
        with np.errstate(all="ignore"):
            return np.concatenate([self._mixed(part, block.rate) for part in parts])

    def _mixed(self, channels: Floats, rate: int) -> Floats:
        is_first = len(self._weights) != len(channels)
        before = np.ones(len(channels), np.float32) if is_first else self._weights
        judged = (
            np.hstack([self._recent, channels]) if self._recent.size and not is_first else channels
        )
        if judged.shape[1] < _STEP_SECONDS * rate / 2 and not is_first:  # Live blocks are short.
            self._recent = judged
            return _weighted(channels, before)
        self._recent = judged[:, :0]
        if (after := self._surround.weights(judged, rate)) is None:
            after = np.where(_turned(judged, before < 0), -0.5, 1).astype(np.float32)
        self._weights, mixed = after, _weighted(channels, after)
        if not is_first and (after != before).any():
            fade = int(_FADE_SECONDS * rate)
            old = _weighted(channels[:, :fade], before)
            mixed[:fade] = old + (mixed[:fade] - old) * np.linspace(0, 1, len(old))
        if (after < 0).any() and not self._has_warned:
            self._has_warned = True
            _log.warning("%s: channels in opposite phase are turned over for the mix", self._name)
        return mixed


def _turned(channels: Floats, before: np.ndarray) -> np.ndarray:
    """Which channels oppose the first. Those unrelated to the loudest stay as they were."""
    centred = channels - channels.mean(1, keepdims=True)
    products = centred @ centred.T / channels.shape[1]
    powers = products.diagonal() + _SILENT
    loudest = powers.argmax()
    correlations = products[loudest] / np.sqrt(powers * powers[loudest])
    turned = np.where(abs(correlations) > _RELATED, before[loudest] ^ (correlations < 0), before)
    return np.asarray(turned ^ turned[0])


def _weighted(channels: Floats, weights: Floats) -> Floats:
    return np.asarray(weights @ channels / abs(weights).sum())


def _resampled(pieces: Iterable[Floats], rate: int) -> Iterator[Floats]:
    import soxr

    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32", quality="HQ")
    for piece in pieces:
        yield resampler.resample_chunk(np.ascontiguousarray(piece))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def mono(name: str, blocks: Iterable[Block], channel: int | None) -> Iterator[Floats]:
    """Pieces of `[samples]` at 16 kHz, never empty, from one channel or with `None` the mix."""
    mix = _Mixer(name)

    def single(block: Block) -> Floats:
        count = block.samples.shape[1]
        if channel is not None and channel >= count:
            raise AudioError(f"{name}: no channel {channel}; it has {count}, counted from 0")
        samples = mix(block) if channel is None else block.samples[:, channel]
        if not np.isfinite(samples).all():
            raise AudioError(f"{name}: some samples are NaN or infinite")
        return samples

    for rate, run in itertools.groupby(blocks, lambda block: block.rate):
        pieces = map(single, run)
        yield from filter(len, pieces if rate == SAMPLE_RATE else _resampled(pieces, rate))
