"""Whisper's timestamp tokens: the rules that keep them in order, and the segments they mark."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.models.decoding.search import log_sum_exp
from speechenc.models.whisper.network import FRAMES, SECONDS, DecoderConfig

STEP = SECONDS / FRAMES
_LATEST_START = round(1 / STEP)


@dataclass(frozen=True)
class Stretch:
    start: float
    end: float
    places: list[int]
    """The indices of its text among the tokens."""


class Timestamps:
    def __init__(self, config: DecoderConfig) -> None:
        self._zero, self._end = config.no_timestamps_token + 1, config.end_token
        self._never = np.array([*config.suppressed, *range(config.start_token, self._zero)])

    def adjust(self, tokens: Sequence[int], logits: Floats) -> None:
        """Mask the logits so that text stands between two times, and times never go back."""
        zero = self._zero
        logits[self._never] = -np.inf
        if not tokens:
            logits[:zero] = logits[zero + _LATEST_START + 1 :] = -np.inf
            return
        latest = next(token for token in reversed(tokens) if token >= zero)
        if tokens[-1] < zero:
            logits[zero : latest + 1] = -np.inf
        elif len(tokens) == 1 or tokens[-2] >= zero:
            logits[zero:] = -np.inf
        else:
            logits[: self._end] = logits[zero:latest] = -np.inf
        # The chance of a time is spread over many tokens, so it is taken as a whole.
        if log_sum_exp(logits[zero:]) > logits[:zero].max():
            logits[:zero] = -np.inf

    def stretches(self, tokens: Sequence[int], seconds: float) -> Iterator[Stretch]:
        start, places = 0.0, list[int]()
        for place, token in enumerate(tokens):
            if token < self._zero:
                places.append(place)
                continue
            time = min((token - self._zero) * STEP, seconds)
            if places:
                yield Stretch(start, time, places)
            start, places = time, []
        if places:
            yield Stretch(start, seconds, places)

    def left_open_at(self, tokens: Sequence[int]) -> float | None:
        """The time of a last segment that opens with no text, which says that speech follows."""
        if len(tokens) > 2 and min(tokens[-2:]) >= self._zero:
            return (tokens[-2] - self._zero) * STEP
        return None
