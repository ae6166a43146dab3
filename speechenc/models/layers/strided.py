"""The geometry of a stack of unpadded convolutions over raw samples."""

from collections.abc import Sequence


def receptive_field(kernels: Sequence[int], strides: Sequence[int]) -> int:
    """The samples that one output frame sees, which is also the shortest input."""
    field = 1
    for kernel, stride in zip(reversed(kernels), reversed(strides), strict=True):
        field = (field - 1) * stride + kernel
    return field
