"""The work that is timed: a clip through the Python API, and a decoder led through fixed tokens."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import count

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.engines.batching.jobs import answers
from speechenc.engines.engine import Engine
from speechenc.models.decoding import transducer
from speechenc.models.decoding.streams import ClipStreams, SharedDecoder, TokenNetwork
from speechenc.models.layers.joint import Transducer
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


def _fixed_tokens(streams: int, vocabulary: int) -> Iterator[list[int]]:
    return ([(7 * step + n) % vocabulary for n in range(streams)] for step in count())


def _attention_steps(
    engine: Engine, network: TokenNetwork, clips: Sequence[Floats]
) -> Generator[Floats]:
    """The logits after a prompt, and then after each fixed token."""
    opening = list(range(1, 1 + _OPENING))
    with closing(SharedDecoder(engine, network)) as decoder:
        streams = [ClipStreams(decoder) for _ in clips]
        if isinstance(network, LanguageModel):
            prompts = [network.around(opening, each, opening) for each in clips]
            requests = [*map(ClipStreams.prefill, streams, prompts, strict=True)]
        else:
            answers([*map(ClipStreams.attend_to, streams, clips, strict=True)])
            requests = [each.begin(opening) for each in streams]
        yield (first := np.concatenate(answers(requests)))
        for tokens in _fixed_tokens(*first.shape):
            pairs = zip(streams, tokens, strict=True)
            yield np.concatenate(answers([each.advance([0], [token]) for each, token in pairs]))


def _joint_steps(engine: Engine, network: Transducer, clips: Sequence[Floats]) -> Generator[Floats]:
    """The logits at the first frame, and then after each fixed token, a frame further on."""
    paths = transducer.begin(engine, network, clips)
    for tokens in _fixed_tokens(len(clips), network.blank):
        scored = transducer.score(engine, network, paths)
        yield np.stack([logits[0] for logits, _ in scored])
        for path, token, (_, state) in zip(paths, tokens, scored, strict=True):
            path.token, path.state = token, state[0]
            path.move(1)


def decode_fixed(
    engine: Engine, network: TokenNetwork | Transducer, clips: Sequence[Floats], tokens: int
) -> Decoded:
    """A stream for each clip's frames. What is fed back does not depend on the logits, so every
    device does the same work and must give the same numbers."""

    def work() -> Decoded:
        start = time.perf_counter()
        if isinstance(network, Transducer):
            steps = _joint_steps(engine, network, clips)
        else:
            steps = _attention_steps(engine, network, clips)
        with closing(steps):
            first = last = next(steps)
            begun = time.perf_counter()
            for _ in range(tokens):
                last = next(steps)
            per_token = (time.perf_counter() - begun) / tokens
        return Decoded(np.stack([first, last]), begun - start, per_token)

    return engine.exclusively(work)
