"""Tables that say which rows each output row of a convolution reads.

Strides, padding, two dimensions and segment borders all end here, so that a lowering needs
only one kind of product.
"""

from functools import lru_cache
from itertools import accumulate

import numpy as np

from speechenc.arrays import Indices
from speechenc.engines.tensor import PADDING, Segments, ShapeError

_FAR_BELOW = -(2**31)  # Still negative when the first row of any segment is added.


def convolved_length(length: int, kernel: int, stride: int, padding: tuple[int, int]) -> int:
    return (length + sum(padding) - kernel) // stride + 1


def _taps(first: int, length: int, kernel: int, stride: int, padding: tuple[int, int]) -> Indices:
    if stride < 1 or min(padding) < 0 or not 0 < kernel <= length + sum(padding):
        raise ShapeError(f"{length} rows fit no kernel {kernel}, stride {stride}, pad {padding}")
    rows = np.arange(first - padding[0], first + length + padding[1], dtype=np.int32)
    rows[: padding[0]] = rows[padding[0] + length :] = PADDING
    shape = (convolved_length(length, kernel, stride, padding), kernel)
    return np.ndarray(shape, np.int32, rows, strides=(stride * rows.itemsize, rows.itemsize))


@lru_cache(maxsize=2)  # The blocks of a model ask for the same table one after another.
def sliding(
    segments: Segments, kernel: int, stride: int, padding: tuple[int, int]
) -> tuple[Indices, Segments]:
    """The `[output rows, kernel]` table of a window sliding over each segment, and its segments."""
    if len(segments) > 1 and len(set(segments)) == 1:  # There may be thousands.
        one, firsts = _taps(0, segments[0], kernel, stride, padding), np.arange(len(segments))
        moved = np.where(one == PADDING, PADDING, one + segments[0] * firsts[:, None, None])
        return moved.astype(np.int32).reshape(-1, kernel), (len(one),) * len(segments)
    tables = [
        _taps(first, length, kernel, stride, padding)
        for first, length in zip(accumulate(segments, initial=0), segments, strict=False)
    ]
    # A single segment's table stays a view of overlapping rows, which costs nothing to make.
    table = tables[0] if len(tables) == 1 else np.concatenate(tables)
    return table, tuple(map(len, tables))


@lru_cache(maxsize=8)
def _grid_taps(
    rows: int, height: int, kernel: tuple[int, int], stride: int, padding: int, time_first: bool
) -> Indices:
    across = _taps(0, height, kernel[0], stride, (padding, padding))[None, :, :, None]
    along = _taps(0, rows // height, kernel[1], stride, (padding, padding))[:, None, None, :]
    table = np.where((along == PADDING) | (across == PADDING), _FAR_BELOW, along * height + across)
    return (table.swapaxes(2, 3) if time_first else table).reshape(-1, kernel[0] * kernel[1])


def sliding_2d(
    segments: Segments,
    height: int,
    kernel: tuple[int, int],
    stride: int,
    padding: int,
    time_first: bool = False,
) -> tuple[Indices, Segments]:
    """`sliding` for `[time, height]` grids. The kernel's axes are `(height, time)` by default."""
    if height < 1 or any(rows % height for rows in segments):
        raise ShapeError(f"segments {segments} are not grids of height {height}")
    kernel = kernel[::-1] if time_first else kernel
    tables = [
        _grid_taps(rows, height, kernel, stride, padding, time_first) + first
        for rows, first in zip(segments, accumulate(segments, initial=0), strict=False)
    ]
    return np.concatenate(tables).clip(PADDING), tuple(map(len, tables))


def positions(segments: Segments) -> Indices:
    """Each row's number within its segment."""
    return np.concatenate([np.arange(length, dtype=np.int32) for length in segments])
