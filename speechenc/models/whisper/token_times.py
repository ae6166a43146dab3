"""When each token is said, read off the cross-attention heads that follow the audio."""

from collections.abc import Iterable

import numpy as np

from speechenc.arrays import Floats, Indices

_SMOOTHING = 7


def _evidence(queries: Floats, keys: Floats) -> Floats:
    """`[tokens, frames]`: how much more than the other tokens each one attends to a frame."""
    scores = queries @ keys.T * np.float32(queries.shape[1] ** -0.5)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    standard: Floats = (weights - weights.mean(0)) / (weights.std(0) + np.float32(1e-12))
    return standard


def _smoothed(values: Floats) -> Floats:
    padded = np.pad(values, ((0, 0), (_SMOOTHING // 2,) * 2), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _SMOOTHING, 1)
    return np.sort(windows, -1)[..., _SMOOTHING // 2]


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


def token_frames(heads: Iterable[tuple[Floats, Floats]], skipped: int) -> Indices:
    """The first frame of each token after the `skipped` ones, from each head's queries and keys."""
    total = sum(_smoothed(_evidence(queries, keys)[skipped:-1]) for queries, keys in heads)
    return first_frames(np.asarray(total))
