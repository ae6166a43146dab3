"""CTC forced alignment: the best path through known labels, found as the frames stream by.

Only a band of states around the best one is searched, and only the histories that lead into it are
kept, so time grows linearly and memory by a few bytes a frame.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats, Indices

BEHIND, AHEAD = 1024, 6144
"""States of the band on each side of the best. The search is exact for labels that fit in it."""
_BLOCK = 256
"""Frames between moves of the band."""
_UNFINISHED = 1e5


@dataclass(frozen=True)
class Chain:
    """The states of a text. A path stays in a state, steps to the next, or leaps over a blank."""

    columns: Indices
    """For each state, the column of the scores that it emits."""
    leaps: Indices
    """For each state, how far back a leap to it begins, or 0."""
    step_costs: Floats
    """For each state, the cost of stepping into it, or of landing on it from an exit."""
    slack: int
    """How many states at each end a path need not pass through."""
    exits: Indices
    """States, in order. A move to one may land on any later one, and leave out what is between."""
    exit_cost: float = 0
    cost_per_state_left_out: float = 0


@dataclass
class _Block:
    """The surviving paths through some frames, one to a column."""

    low: int
    states: NDArray[np.int16]
    """`[frames, paths]` of states, counted from `low`."""
    scores: NDArray[np.float16]
    parents: NDArray[np.intp]
    """The column of the block before that each path continues."""


class _Search:
    def __init__(self, chain: Chain) -> None:
        self.chain, self.low = chain, 0
        self.width = min(len(chain.columns), BEHIND + AHEAD)
        self.totals = np.full(self.width, -np.inf, np.float32)
        self.totals[: chain.slack] = 0
        self.blocks: list[_Block] = []

    def exits(self) -> NDArray[np.intp]:
        inside = self.chain.exits.astype(np.intp) - self.low
        return inside[(inside >= 0) & (inside < self.width)]

    def advance(self, scores: Floats) -> None:
        shift = self._move_band()
        band = slice(self.low, self.low + self.width)
        emissions = scores.take(self.chain.columns[band], axis=1)
        origins = self._best_origins(emissions, band)
        states, current = np.empty_like(origins), np.arange(self.width, dtype=np.int16)
        for frame in reversed(range(len(scores))):
            states[frame], current = current, origins[frame].take(current)
        along = np.take_along_axis(emissions, states, 1).astype(np.float16)
        # A state that nothing has reached has no history to keep alive.
        current[np.isinf(self.totals)] = current[self.totals.argmax()]
        self.blocks.append(_Block(self.low, states, along, current.astype(np.intp) + shift))
        self._forget_dead_ends()

    def _move_band(self) -> int:
        best, room = int(self.totals.argmax()), len(self.chain.columns) - self.width - self.low
        shift = min(max(best - BEHIND, 0), room)
        kept = self.totals[shift:] - self.totals[best]
        self.totals = np.pad(kept, (0, shift), constant_values=-np.inf)
        self.low += shift
        return shift

    def _best_origins(self, emissions: Floats, band: slice) -> NDArray[np.int16]:
        """Viterbi's recursion. For each frame and state, the state that the best path came from."""
        padded = np.pad(self.totals, (1, 0), constant_values=-np.inf)
        totals, one_back = padded[1:], padded[:-1]
        origins, own = np.empty(emissions.shape, np.int16), np.arange(self.width, dtype=np.int16)
        leaps = np.where(self.chain.leaps[band] <= own, self.chain.leaps[band], 0).astype(np.int8)
        sources, step_costs = (own - leaps).astype(np.intp), self.chain.step_costs[band]
        exits = self.exits()
        tolls = (exits * self.chain.cost_per_state_left_out).astype(np.float32)
        landing_costs = tolls + step_costs[exits] + self.chain.exit_cost
        for emitted, origin in zip(emissions, origins, strict=True):
            stepped, leaped = one_back - step_costs, totals.take(sources)
            best = np.maximum(totals, stepped)
            moves = np.maximum((stepped > totals).view(np.int8), (leaped > best) * leaps)
            np.subtract(own, moves, out=origin)
            np.maximum(best, leaped, out=best)
            leaving = best[exits] + tolls
            lead = np.maximum.accumulate(leaving)
            arriving = lead - landing_costs
            gains = arriving > best[exits]
            best[exits[gains]] = arriving[gains]
            origin[exits[gains]] = origin[np.maximum.accumulate(exits * (leaving == lead))[gains]]
            np.add(best, emitted, out=totals)
        self.totals = totals
        return origins

    def _forget_dead_ends(self) -> None:
        for number in range(len(self.blocks) - 1, 0, -1):
            earlier, later = self.blocks[number - 1 : number + 1]
            used, later.parents = np.unique(later.parents, return_inverse=True)
            if len(used) == len(earlier.parents):
                break
            earlier.states, earlier.scores = earlier.states[:, used], earlier.scores[:, used]
            earlier.parents = earlier.parents[used]

    def finish(self) -> tuple[Indices, Floats]:
        left = len(self.chain.columns) - 1 - self.low - np.arange(self.width)
        costs, exits = np.full(self.width, _UNFINISHED), self.exits()
        costs[exits] = self.chain.exit_cost + left[exits] * self.chain.cost_per_state_left_out
        costs[left <= self.chain.slack] = 0
        column = int((self.totals - costs).argmax())
        states, scores = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
        for block in reversed(self.blocks):
            states.append(block.states[:, column].astype(np.int32) + block.low)
            scores.append(block.scores[:, column].astype(np.float32))
            column = block.parents[column]
        return np.concatenate(states[::-1]), np.concatenate(scores[::-1])


def best_path(pieces: Iterable[Floats], chain: Chain) -> tuple[Indices, Floats]:
    """The state of each frame and its score, given finite scores `[frames, columns]` in pieces.

    If the frames run out first, the path ends before the chain does.
    """
    search = _Search(chain)
    for scores in pieces:
        for start in range(0, len(scores), _BLOCK):
            search.advance(scores[start : start + _BLOCK])
    return search.finish()
