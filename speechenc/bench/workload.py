"""The work that is timed: a clip through the Python API, and a decoder led through fixed tokens."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.engines.engine import Engine
from speechenc.models.decoding.streams import Streams, TokenNetwork
from speechenc.models.layers.language_model import LanguageModel

_OPENING = 4
"""Tokens of a prompt, beside any audio."""


def synthetic_speech(seconds: float) -> Floats:
    """A buzz whose pitch glides and whose loudness beats like syllables. Always the same."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    buzz = (120 * times + 6 * np.cos(3 * times)) % 1 - 0.5
    noise = np.random.default_rng(0).normal(0, 0.01, len(times))
    return np.asarray(0.3 * np.sin(12 * times) ** 2 * buzz + noise, np.float32)


@dataclass(frozen=True)
class Decoded:
    logits: Floats
    """After the prompt and after the last token: `[2, streams, vocabulary]`."""
    prompt_seconds: float
    token_seconds: float


def decode_fixed(
    engine: Engine, network: TokenNetwork, clips: Sequence[Floats], tokens: int
) -> Decoded:
    """A stream for each clip's frames. What is fed back does not depend on the logits, so every
    device does the same work and must give the same numbers."""
    opening, streams_in_use = list(range(1, 1 + _OPENING)), range(len(clips))

    def work() -> Decoded:
        start = time.perf_counter()
        if isinstance(network, LanguageModel):
            prompts, sources = [network.around(opening, each, opening) for each in clips], []
        else:
            prompts, sources = [network.embed(opening)] * len(clips), list(clips)
        length = max(map(len, prompts)) + tokens
        with Streams.opened(engine, network, sources, len(clips), length) as streams:
            first = last = streams.begin(prompts, streams_in_use)
            begun, vocabulary = time.perf_counter(), first.shape[1]
            for step in range(tokens):
                last = streams.advance(
                    streams_in_use, [(7 * step + n) % vocabulary for n in streams_in_use]
                )
            per_token = (time.perf_counter() - begun) / tokens
        return Decoded(np.stack([first, last]), begun - start, per_token)

    return engine.exclusively(work)
