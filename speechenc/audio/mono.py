"""From blocks at any rate with any channels to one channel at the models' rate."""

import itertools
import logging
from collections.abc import Iterable, Iterator

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Block
from speechenc.errors import AudioError

_STEP_SECONDS, _FADE_SECONDS = 0.5, 0.01
_RELATED = 0.6
"""The correlation from which two channels hold the same sound."""
_SILENT = 1e-9

_log = logging.getLogger("speechenc")


class _Mixer:
    """The mean of the channels, but for those in opposite phase, which it would cancel.

    They are turned over and count half, so that what the channels share is not cancelled instead.
    """

    def __init__(self, name: str) -> None:
        self._name, self._has_warned = name, False
        self._is_turned = np.zeros(0, bool)

    def __call__(self, block: Block) -> Floats:
        if block.samples.shape[1] == 1:
            return block.samples[:, 0]
        steps = max(round(len(block.samples) / block.rate / _STEP_SECONDS), 1)
        parts, fade = np.array_split(block.samples, steps), int(_FADE_SECONDS * block.rate)
        with np.errstate(all="ignore"):
            return np.concatenate([self._mixed(np.ascontiguousarray(p.T), fade) for p in parts])

    def _mixed(self, channels: Floats, fade: int) -> Floats:
        is_first = len(self._is_turned) != len(channels)
        before = np.zeros(len(channels), bool) if is_first else self._is_turned
        self._is_turned = after = _turned(channels, before)
        mixed = _weighted(channels, after)
        if not is_first and (after != before).any():
            old = _weighted(channels[:, :fade], before)
            mixed[:fade] = old + (mixed[:fade] - old) * np.linspace(0, 1, len(old))
        if after.any() and not self._has_warned:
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


def _weighted(channels: Floats, is_turned: np.ndarray) -> Floats:
    weights = np.where(is_turned, -0.5, 1).astype(np.float32)
    return np.asarray(weights @ channels / abs(weights).sum())


def _resampled(pieces: Iterable[Floats], rate: int) -> Iterator[Floats]:
    import soxr

    resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32", quality="HQ")
    for piece in pieces:
        yield resampler.resample_chunk(np.ascontiguousarray(piece))
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def mono(name: str, blocks: Iterable[Block], channel: int | None) -> Iterator[Floats]:
    """Pieces of `[samples]` at 16 kHz, from one channel or, with `None`, from their mix."""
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
        yield from pieces if rate == SAMPLE_RATE else _resampled(pieces, rate)
