"""Weights of 4 bits as panels, with the levels that their file holds."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Bytes, Floats
from speechenc.engines.kernels.layout import MIDDLE_LEVEL, Layout
from speechenc.engines.storage import Stored
from speechenc.engines.weights import Matrix

_RUNS = {"q4_0": 16, "q4_1": 16, "q4_k": 32}
"""The bytes of each run of levels that ends a block. A run's low halves precede its high ones."""


def is_q4(matrix: Matrix) -> bool:
    return not matrix.kernel and all(part.type.name in _RUNS for part in matrix.parts)


def _unpacked(stored: Stored, block: int) -> tuple[Bytes, Floats, Floats]:
    """`[rows, width]` levels from 0 to 15, and each block's scale and middle level's value."""
    kind, rows = stored.type, stored.shape[0]
    blocks, level_bytes = stored.data.reshape(-1, kind.block_bytes).copy(), kind.block_values // 2
    runs = blocks[:, -level_bytes:].reshape(-1, _RUNS[kind.name])
    levels = np.stack([runs & 15, runs >> 4], 1).reshape(rows, -1)

    def value_of(level: int) -> Floats:
        """What a level stands for in each block. Only ggml knows how each type stores scales."""
        blocks[:, -level_bytes:] = level * 0x11
        return replace(stored, data=blocks.reshape(-1)).floats()[:, ::block].copy()

    middles = value_of(MIDDLE_LEVEL)
    return levels, value_of(MIDDLE_LEVEL + 1) - middles, middles


@np.errstate(all="ignore")  # Damaged scales give results that are refused as not finite.
def q4_panels(matrix: Matrix, layout: Layout) -> Bytes:
    def in_panels(parts: tuple[NDArray[Any], ...], *shape: int) -> NDArray[Any]:
        """The stacked parts as `[panels, blocks, *shape[:-1], columns, shape[-1]]`."""
        rows = np.pad(np.concatenate(parts), ((0, -matrix.outputs % layout.panel), (0, 0)))
        return np.moveaxis(rows.reshape(-1, layout.panel, blocks, *shape), 1, -2)

    blocks, per_lane = layout.blocks(matrix.inputs), layout.arithmetic.per_lane
    levels, *factors = zip(*(_unpacked(part, layout.block) for part in matrix.parts), strict=True)
    steps = in_panels(levels, layout.block // per_lane, per_lane)
    pieces = [
        steps[:, :, ::2] + 16 * steps[:, :, 1::2],
        *(in_panels(each, 1).astype(np.float16, order="C").view(np.uint8) for each in factors),
    ]
    joined: Bytes = np.concatenate([piece.reshape(len(steps), blocks, -1) for piece in pieces], 2)
    return joined.reshape(len(steps), -1)
