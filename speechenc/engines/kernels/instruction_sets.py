"""The instruction sets that kernels are compiled for, and the arithmetic each one uses."""

import platform
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

from llvmlite import binding

from speechenc.engines.host import has_arm_feature
from speechenc.errors import DeviceError

BYTE_LIMIT = 90
"""Two products of this by twice this, for the unsigned side, do not saturate 16 bits."""

HALF_NORM = 181
"""The most L2 norm, on either side, of a block's values that meet in one half of a lane.

By Cauchy-Schwarz their sum then fits in 16 bits. It may wrap around on the way there.
"""


class Precision(Enum):
    FLOAT = auto()
    BITS_16 = auto()
    BITS_8 = auto()
    """In the blocks of Q8_0, whose weights then keep their values."""
    ROTATED_8 = auto()
    """Rounded again, in longer blocks. That pays where a product has many rows."""
    BITS_4 = auto()


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """How a product holds its operands, and multiplies them into 32-bit lanes.

    Both sides are cut into blocks with one scale each. A value of 4 bytes is a float; smaller ones
    are integers up to `limit`. Weights narrower than the inputs are widened as they are loaded.

    `vpmaddubsw` multiplies bytes into the two 16-bit halves of a lane. The scales keep that exact
    for any values: see `BYTE_LIMIT` and `HALF_NORM`.
    """

    weight_bytes: int
    input_bytes: int
    longest_block: int
    instruction: str = "fma"
    addition: str = ""
    """For an x86 instruction that only multiplies, the one that adds its result to the sums."""
    weight_offset: int = 0
    """What is added to weights for an instruction that wants them unsigned."""
    unsigned_inputs: bool = False
    """Whether inputs, being never negative, take the unsigned side and gain a bit."""
    is_4_bit: bool = False
    """Whether a byte holds two weights from 0 to 15."""
    rotates: bool = False
    """Whether both sides' blocks go through a Hadamard transform, which spreads outliers."""

    @property
    def per_lane(self) -> int:
        return 4 // self.input_bytes

    @property
    def per_step(self) -> int:
        """The values of one row, and of one column, that an instruction takes."""
        return self.per_lane * (2 if "smmla" in self.instruction else 1)

    @property
    def sums_in_halves(self) -> bool:
        return self.instruction == "vpmaddubsw"

    @property
    def is_bounded(self) -> bool:
        """Whether `BYTE_LIMIT` and `HALF_NORM` apply. 16 products of 15 by 127 need neither."""
        return self.sums_in_halves and not self.is_4_bit

    def limit(self, value_bytes: int) -> int:
        # 128 products of 4095 by 4095 just fit in a 32-bit sum.
        return {1: BYTE_LIMIT if self.is_bounded else 127, 2: 4095}[value_bytes]

    @property
    def input_limit(self) -> int:
        return 255 if self.unsigned_inputs else self.limit(self.input_bytes)


@dataclass(frozen=True, eq=False)
class InstructionSet:
    name: str
    features: tuple[str, ...]
    lanes: int
    tile_vectors: int
    bits_16: Arithmetic
    bits_8: Arithmetic
    rotated_8: Arithmetic

    @property
    def panel(self) -> int:
        """The output columns of one tile."""
        return self.lanes * self.tile_vectors

    def arithmetic(self, precision: Precision) -> Arithmetic:
        match precision:
            case Precision.FLOAT:
                return _FLOAT
            case Precision.BITS_16:
                return self.bits_16
            case Precision.BITS_8:
                return self.bits_8
            case Precision.ROTATED_8:
                return self.rotated_8
            case Precision.BITS_4:
                bytes_ = self.rotated_8 if self.rotated_8.sums_in_halves else self.bits_8
                return replace(
                    bytes_, longest_block=32, weight_offset=0, is_4_bit=True, rotates=False
                )

    def value_arithmetic(self, precision: Precision) -> Arithmetic:
        """How attention's weights meet its values. They need all of an unsigned byte, or more."""
        if precision is not Precision.BITS_8:
            return self.arithmetic(precision)
        if self.bits_8.weight_offset:
            return replace(self.bits_8, weight_offset=0, unsigned_inputs=True)
        return self.bits_16

    @property
    def llvm_features(self) -> str:
        # Left to itself, LLVM splits VNNI's 16-bit instruction in two to shorten its latency.
        tuning = ["fast-dpwssd"] if "vpdpwssd" in self.bits_16.instruction else []
        return ",".join(f"+{feature}" for feature in (*self.features, *tuning))


def _widened(arithmetic: Arithmetic) -> Arithmetic:
    """The same with 8-bit weights, for a CPU that cannot multiply any two bytes exactly."""
    return replace(arithmetic, weight_bytes=1, longest_block=32)


def _rotating(arithmetic: Arithmetic) -> Arithmetic:
    return replace(arithmetic, longest_block=128, rotates=True)


def _vnni(bits: int) -> tuple[Arithmetic, Arithmetic, Arithmetic]:
    bytes_ = Arithmetic(1, 1, 32, f"llvm.x86.avx512.vpdpbusd.{bits}", weight_offset=128)
    return Arithmetic(2, 2, 128, f"llvm.x86.avx512.vpdpwssd.{bits}"), bytes_, _rotating(bytes_)


_FLOAT = Arithmetic(4, 4, 128)
_MADD = Arithmetic(2, 2, 128, "vpmaddwd", "vpaddd")
_HALVES = Arithmetic(1, 1, 64, "vpmaddubsw", "vpaddw", weight_offset=BYTE_LIMIT, rotates=True)
_SDOT = Arithmetic(1, 1, 32, "llvm.aarch64.neon.sdot.v4i32.v16i8")
_SMMLA = Arithmetic(1, 1, 32, "llvm.aarch64.neon.smmla.v4i32.v16i8")
_SHORTS_AS_FLOATS = Arithmetic(2, 4, 128)
_AVX2 = ("avx2", "f16c", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

_X86: tuple[InstructionSet, ...] = (
    InstructionSet("avx512-vnni", (*_AVX512, "avx512vnni"), 16, 2, *_vnni(512)),
    InstructionSet("avx512", _AVX512, 16, 2, _MADD, _widened(_MADD), _HALVES),
    InstructionSet("avx2-vnni", (*_AVX2, "avxvnni"), 8, 2, *_vnni(256)),
    InstructionSet("avx2", _AVX2, 8, 2, _MADD, _widened(_MADD), _HALVES),
)
_ARM = tuple(
    InstructionSet(name, ("neon", *features), 4, 4, _SHORTS_AS_FLOATS, bits_8, rotated_8)
    for name, features, bits_8, rotated_8 in (
        ("neon-i8mm", ("dotprod", "i8mm"), _SDOT, _rotating(_SMMLA)),
        ("neon-dotprod", ("dotprod",), _SDOT, _rotating(_SDOT)),
        ("neon", (), _widened(_SHORTS_AS_FLOATS), _widened(_SHORTS_AS_FLOATS)),
    )
)


@cache
def usable_instruction_sets() -> list[InstructionSet]:
    """The instruction sets that this machine has, fastest first."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        candidates, present = _X86, dict(binding.get_host_cpu_features())
    elif machine in ("aarch64", "arm64"):
        # LLVM reports too few of Arm's features.
        present = {name: has_arm_feature(name) for name in ("dotprod", "i8mm")}
        candidates, present = _ARM, present | {"neon": True}
    else:
        return []
    return [each for each in candidates if all(map(present.get, each.features))]


def find_instruction_set(name: str | None) -> InstructionSet | None:
    usable = usable_instruction_sets()
    if not name:
        return usable[0] if usable else None
    for isa in usable:
        if isa.name == name:
            return isa
    names = ", ".join([*(each.name for each in usable), "stock"])
    raise DeviceError(f"no kernels named {name!r} for this processor; choose from: {names}")
