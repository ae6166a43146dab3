"""How the operands of a product lie in memory.

An input row is a run of blocks: the values, a float32 scale, and an int32 that starts the
accumulators (or an int16 for each of their halves). Weights are panels of output columns, each a
run of blocks: for each step the values that one instruction takes of each column, and at the end a
float32 scale per column.

Weights of 4 bits differ. A byte holds an even step below an odd one, and a block ends with float16
scales and then the float16 values of `MIDDLE_LEVEL`, which are small and so round finely. In place
of the int32, their input has the sum of its block.
"""

from dataclasses import dataclass
from functools import cache

from speechenc.engines.kernels.instruction_sets import Arithmetic, InstructionSet, Precision
from speechenc.engines.kernels.values import Value

BLOCK_MULTIPLE = 4
_ROTATED_MULTIPLE = 16
MIDDLE_LEVEL = 8


def divide_up[Count: (int, Value)](count: Count, size: Count | int) -> Count:
    return (count + size - 1) // size


def round_up[Count: (int, Value)](count: Count, size: int) -> Count:
    return divide_up(count, size) * size


@dataclass(frozen=True, eq=False)
class Layout:
    """The sizes of a product's blocks and panels, which are fixed when a kernel is compiled."""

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
        size = self.panel * self.block * self.arithmetic.weight_bytes
        return size // 2 if self.arithmetic.is_4_bit else size

    @property
    def weight_block_bytes(self) -> int:
        return self.weight_values_bytes + 4 * self.panel

    @property
    def rotation(self) -> int:
        """How many values a Hadamard transform mixes: a power of two that divides the block."""
        return self.block & -self.block

    def blocks(self, width: int) -> int:
        return divide_up(width, self.block)


# Equal ones are then one object, which is quick to hash.
_layout, _arithmetic = cache(Layout), cache(InstructionSet.arithmetic)


@cache
def layout_for(isa: InstructionSet, precision: Precision, width: int) -> Layout:
    """The blocks that cover `width` values with the least padding."""
    arithmetic = _arithmetic(isa, precision)
    block = arithmetic.longest_block
    if arithmetic.rotates:
        block = min(range(block, 0, -_ROTATED_MULTIPLE), key=lambda size: -width % size)
    elif precision in (Precision.FLOAT, Precision.BITS_16):  # Others keep their file's blocks.
        block = round_up(divide_up(width, divide_up(width, block)), BLOCK_MULTIPLE)
    return _layout(arithmetic, isa.panel, block, width % block != 0)
