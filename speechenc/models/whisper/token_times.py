"""When each token is said, read off the cross-attention heads that follow the audio."""

from collections.abc import Iterable

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.audio.pauses import smoothed

_SMOOTHING = 3
_BEFORE_PEAK, _AFTER_PEAK = 12, 25
"""The frames by which a token may reach beyond the one that it attends to most."""


def _weights(queries: Floats, keys: Floats) -> Floats:
    """`[tokens, frames]` attention."""
    scores = queries * np.float32(queries.shape[1] ** -0.5) @ keys.T
    scores -= scores.max(1, keepdims=True)
    weights: Floats = np.exp(scores, out=scores)
    weights /= weights.sum(1, keepdims=True)
    return weights


def first_frames(gains: Floats) -> Indices:
    """Where each row begins on the monotonic path, corner to corner, that gains the most."""
    rows, frames = gains.shape
    before = np.cumsum(gains, 1, np.float64) - gains
    entries, best = np.zeros((rows, frames), np.int32), before[0] + gains[0]
    for row in range(1, rows):
        # A row is entered from above or diagonally; a running maximum picks the best entry.
        diagonal = np.append(-np.inf, best[:-1])
        offers = np.maximum(best, diagonal) - before[row]
        running = np.maximum.accumulate(offers)
        entered = np.maximum.accumulate(np.where(offers == running, np.arange(frames), 0))
        entries[row] = 2 * entered + (diagonal > best)[entered]
        best = running + before[row] + gains[row]
    firsts, frame = np.zeros(rows, np.int32), frames - 1
    for row in range(rows - 1, 0, -1):
        firsts[row], is_diagonal = divmod(entries[row, frame], 2)
        frame = firsts[row] - is_diagonal
    return firsts


def token_frames(heads: Iterable[Iterable[Floats]]) -> list[tuple[int, int]]:
    """The first frame of each token and that after its last, from each head's queries and keys.

    The path gives every frame to some token. Music or unread speech is taken off again, since no
    token attends to it.
    """
    weights = smoothed(np.asarray(sum(_weights(*head) for head in heads)).T, _SMOOTHING).T
    edges = [*first_frames(weights).tolist(), weights.shape[1]]
    spans = []
    for row, start, stop in zip(weights, edges, edges[1:], strict=False):
        peak = start + int(row[start : max(stop, start + 1)].argmax())
        spans.append((max(start, peak - _BEFORE_PEAK), min(stop, peak + _AFTER_PEAK)))
    return spans
