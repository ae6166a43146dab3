"""Inkling's image tower: linear layers over ever larger squares, until each patch is one row.

Touvron et al., "Three things everyone should know about Vision Transformers", 2022 (hMLP).
"""

import math
from collections.abc import Sequence

import numpy as np

from speechenc.arrays import Bytes, Floats
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.parameters import Parameters

FOLDS = (5, 2, 4)
PATCH, COLOURS, COPIES = math.prod(FOLDS), 3, 2
"""A still image is `COPIES` equal frames of a video."""
MEAN = np.array([0.48145466, 0.4578275, 0.40821073], np.float32)
DEVIATION = np.array([0.26862954, 0.26130258, 0.27577711], np.float32)
EPSILON = 1e-6

_OUTSIDE = -1


def _folded(x: Tensor, side: int, fold: int) -> Tensor:
    """In each grid of `side` by `side` rows, join every square of `fold` by `fold` into one."""
    rows = np.arange(x.rows, dtype=np.int32).reshape(-1, fold, side // fold, fold)
    return ops.lookup(x, rows.swapaxes(1, 2), tuple(n // fold**2 for n in x.segments))


class ImageTower:
    def __init__(
        self, widths: Sequence[int], scale: float, longest_scaled_edge: int, parameters: Parameters
    ) -> None:
        self.scale, self.longest_scaled_edge = scale, longest_scaled_edge
        *inner, width = widths
        inputs, self.layers = COLOURS, []
        for number, (fold, outputs) in enumerate(zip(FOLDS, inner, strict=True)):
            layer = parameters / number
            matrix = layer.linear("linear", outputs, fold**2 * inputs, bias=False)
            self.layers.append((fold, matrix, layer.norm("norm", outputs, EPSILON, bias=False)))
            inputs = outputs
        self.out = (parameters / len(FOLDS)).linear("linear", width, COPIES * inputs, bias=False)
        self.final_norm = parameters.norm("final_norm", width, EPSILON, bias=False)

    def scaled(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size that an image is resampled to before it is cut into patches."""
        edge = max(size)
        ratio = min(edge * self.scale, max(self.longest_scaled_edge, edge)) / edge
        width, height = (max(1, math.floor(side * ratio + 0.5)) for side in size)
        return width, height

    def features(self, pixels: Bytes) -> Floats:
        """From `[height, width, colours]` to a row per patch, in reading order."""
        height, width, _ = pixels.shape
        # A width of whole patches gets a column of padding all the same.
        rows, columns = -(-height // PATCH), width // PATCH + 1
        padded = np.full((rows * PATCH, columns * PATCH, COLOURS), _OUTSIDE, np.float32)
        padded[:height, :width] = pixels
        padded -= 255 * MEAN
        padded /= 255 * DEVIATION
        return padded.reshape(rows, PATCH, columns, -1).swapaxes(1, 2).reshape(rows * columns, -1)

    def forward(self, x: Tensor) -> Tensor:
        x, side = x.reshaped(COLOURS), PATCH
        for fold, matrix, norm in self.layers:
            x = ops.gelu(ops.rms_norm(ops.linear(_folded(x, side, fold), matrix), norm))
            side //= fold
        # The frames only meet here, so one has stood for all.
        return ops.rms_norm(ops.linear(ops.join([x] * COPIES), self.out), self.final_norm)
