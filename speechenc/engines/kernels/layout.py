"""How the operands of a product lie in memory.

An input row is a run of blocks: the values, a float32 scale, and an int32 that starts the
accumulators. Weights are panels of output columns, each a run of blocks: for each step a 32-bit
lane's worth of values per column, and at the end a float32 scale per column.
"""

from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from speechenc.engines.kernels.processors import Arithmetic, Precision, Processor
from speechenc.engines.kernels.vectors import Value

BLOCK_MULTIPLE = 8


Count = TypeVar("Count", int, Value)


def divide_up(count: Count, size: Count | int) -> Count:
    return (count + size - 1) // size


def round_up(count: Count, size: int) -> Count:
    return divide_up(count, size) * size


@dataclass(frozen=True, eq=False)
class Layout:
    """Fixed when a kernel is compiled."""

    arithmetic: Arithmetic
    panel: int
    block: int
    padded: bool
    """Whether a row's last block reaches past its end."""

    @property
    def input_values_bytes(self) -> int:
        return self.block * self.arithmetic.input_bytes

    @property
    def input_block_bytes(self) -> int:
        return self.input_values_bytes + 8

    @property
    def weight_values_bytes(self) -> int:
        return self.panel * self.block * self.arithmetic.weight_bytes

    @property
    def weight_block_bytes(self) -> int:
        return self.weight_values_bytes + 4 * self.panel

    def blocks(self, width: int) -> int:
        return divide_up(width, self.block)


_layout = cache(Layout)  # Equal layouts are one object, which is quick to hash.


@cache
def layout_for(processor: Processor, precision: Precision, width: int) -> Layout:
    """The blocks that cover `width` values with the least padding."""
    arithmetic = processor.arithmetic(precision)
    block = arithmetic.longest_block
    if precision is not Precision.BITS_8:  # Q8_0's own blocks are kept, and so are its values.
        block = round_up(divide_up(width, divide_up(width, block)), BLOCK_MULTIPLE)
    return _layout(arithmetic, processor.panel, block, width % block != 0)
