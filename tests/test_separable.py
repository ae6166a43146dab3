"""Convolutions in two dimensions whose kernels run time first, on every kernel set."""

import numpy as np
import pytest

from speechenc.engines import ops
from tests.test_operations import check, clips_of, every_kernel_set, matrix_of, noise

ROWS = (35, 7, 42)


def windows(x):
    """`[time, height, channels, 3, 3]`, with a stride of two over grids of height seven."""
    grid = np.pad(x.reshape(-1, 7, x.shape[1]), ((1, 1), (1, 1), (0, 0)))
    return np.lib.stride_tricks.sliding_window_view(grid, (3, 3), (0, 1))[::2, ::2]


@every_kernel_set
def test_full_convolution(kernels):
    matrix = matrix_of(10, 1, 3, 3)

    def reference(x):
        result = np.einsum("thiab,oiab->tho", windows(x), matrix.parts[0].floats())
        return result.reshape(-1, 10) + matrix.bias

    def forward(x):
        return ops.convolve_2d(x, matrix, 7, 2, 1, time_first=True)

    check(kernels, forward, reference, clips_of(1, ROWS), [matrix])


@every_kernel_set
@pytest.mark.parametrize("width", [21, 256])
def test_depthwise_convolution(kernels, width):
    weights = noise(9, width)

    def reference(x):
        return np.einsum("thiab,abi->thi", windows(x), weights.reshape(3, 3, -1)).reshape(-1, width)

    def forward(x):
        return ops.convolve_depthwise_2d(x, weights, 7, 2, 1)

    check(kernels, forward, reference, clips_of(width, ROWS))
