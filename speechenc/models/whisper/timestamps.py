"""The rules that keep Whisper's timestamp tokens in order.

With them it skips fewer sentences. The times themselves are not used: they stretch over music, and
over whatever it does skip.
"""

import math
from collections.abc import Sequence

import numpy as np

from speechenc.arrays import Floats
from speechenc.models.decoding.search import log_sum_exp
from speechenc.models.whisper.network import STEP, DecoderConfig

_LATEST_START = round(1 / STEP)
_LEAST_LEANING = math.log(0.01)
"""How likely a first timestamp must be. A fine-tune that was trained without has unlearnt them,
and writes worse text if it is forced to give them."""


class Timestamps:
    def __init__(self, config: DecoderConfig) -> None:
        self._without, self._end = config.no_timestamps_token, config.end_token
        self._zero = self._without + 1
        self._never = np.array([*config.suppressed, *range(config.start_token, self._zero)])
        self._never_first = np.array(config.suppressed_first, np.int32)

    def adjust(self, tokens: Sequence[int], logits: Floats) -> None:
        """Mask the logits so that text stands between two times, and times never go back."""
        zero = self._zero
        if not tokens:
            times, without = logits[zero:], logits[self._without]
            uses_times = len(times) and log_sum_exp(times) - without > _LEAST_LEANING
            first, stop = (zero, zero + _LATEST_START + 1) if uses_times else (self._without, zero)
            logits[:first] = logits[stop:] = -np.inf
            return
        logits[self._never] = -np.inf
        if tokens[0] == self._without:
            logits[zero:] = -np.inf
            if len(tokens) == 1:
                logits[self._never_first] = -np.inf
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
