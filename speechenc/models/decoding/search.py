"""The one decoding loop: greedy or beam search, for one clip."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.batching.jobs import Request, Work

# A phrase must come round this often, and fill this many tokens, before it counts as a loop.
_LEAST_REPEATS, _LEAST_LOOP, _LONGEST_PHRASE = 4, 32, 40


Adjust = Callable[[Sequence[int], Floats], None]
"""Given the tokens so far, changes the next logits in place."""


class Steps(Protocol):
    """What the search needs of `ClipStreams`."""

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> Request: ...


@dataclass(frozen=True)
class Hypothesis:
    tokens: tuple[int, ...] = ()
    """What was written, without the end token and, after a loop, with its phrase only once."""
    log_probabilities: tuple[float, ...] = ()
    """One for each token written, those of a loop and any end token included."""
    score: float = 0.0
    ending: Literal["open", "end", "limit", "loop"] = "open"
    rows: tuple[int, ...] = ()
    """For each log-probability, which of all the rows of logits in the search it came from."""

    @property
    def mean_score(self) -> float:
        return self.score / max(1, len(self.log_probabilities))


def looping_tail(tokens: Sequence[int]) -> int:
    """How many tokens at the end only repeat the phrase before them, or 0 if there is no loop."""
    if len(tokens) < _LEAST_LOOP:
        return 0
    for period in range(1, min(_LONGEST_PHRASE, len(tokens) // _LEAST_REPEATS) + 1):
        if tokens[-1] == tokens[-1 - period]:
            tail = max(_LEAST_REPEATS * period, _LEAST_LOOP) - period
            if tokens[-tail:] == tokens[-tail - period : -period]:
                return tail
    return 0


def log_sum_exp(logits: Floats, peak: float | None = None) -> float:
    """`peak` is the highest of the logits, if that is known."""
    peak = float(logits.max()) if peak is None else peak
    if not peak > -math.inf:
        return peak
    terms = logits - peak
    return peak + math.log(np.exp(terms, out=terms).sum())


class NotFiniteError(ArithmeticError):
    """The decoder gave a NaN or an infinity."""


@dataclass
class Search:
    """Greedy decoding is a beam of one."""

    limit: int
    """The most tokens to make."""
    ends: Collection[int]
    size: int = 1
    adjust: Adjust | None = None

    def __post_init__(self) -> None:
        self.live = [Hypothesis()]
        self.finished: list[Hypothesis] = []

    def _candidates(self, hypothesis: Hypothesis, logits: Floats) -> Iterator[tuple[int, float]]:
        if self.adjust:
            self.adjust(hypothesis.tokens, logits)
        best = [logits.argmax()]
        total = log_sum_exp(logits, float(logits[best[0]]))
        if not math.isfinite(total):
            raise NotFiniteError
        if self.size > 1:
            count = min(len(logits), self.size + len(self.ends))
            best = list(np.argpartition(logits, -count)[-count:])
        for token in best:
            if logits[token] > -math.inf:
                yield int(token), float(logits[token]) - total

    def _extend(self, logits: Floats, first_row: int) -> list[int]:
        """Take a row of logits per live hypothesis; return the parent of each new one."""
        candidates = [
            (hypothesis.score + log_p, parent, token, log_p)
            for parent, hypothesis in enumerate(self.live)
            for token, log_p in self._candidates(hypothesis, logits[parent])
        ]
        old, self.live, parents = self.live, [], []
        for rank, (score, parent, token, log_p) in enumerate(sorted(candidates, reverse=True)):
            tokens, log_ps = (*old[parent].tokens, token), (*old[parent].log_probabilities, log_p)
            rows = (*old[parent].rows, first_row + parent)
            if token in self.ends:
                ended = Hypothesis(tokens[:-1], log_ps, score, "end", rows)
            elif tail := looping_tail(tokens):
                ended = Hypothesis(tokens[:-tail], log_ps, score, "loop", rows)
            elif len(tokens) >= self.limit:
                ended = Hypothesis(tokens, log_ps, score, "limit", rows)
            else:
                if len(self.live) < self.size:
                    self.live.append(Hypothesis(tokens, log_ps, score, "open", rows))
                    parents.append(parent)
                continue
            if rank < self.size:
                self.finished.append(ended)
        if len(self.finished) >= self.size:
            self.live, parents = [], []
        return parents

    def run(self, steps: Steps, logits: Floats) -> Work[Hypothesis]:
        """The best hypothesis, from the `[1, vocabulary]` logits that follow a prompt."""
        rows = 0
        while parents := self._extend(logits, rows):
            rows += len(logits)
            logits = yield steps.advance(parents, [each.tokens[-1] for each in self.live])
        return max(self.finished, key=lambda each: (each.ending == "end", each.mean_score))
