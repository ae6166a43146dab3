"""Arrays in ggml's storage types: their sizes, and conversion to and from float32."""

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from speechenc.arrays import Bytes, Floats
from speechenc.engines.native import ggml

_FLOAT_POINTER = ctypes.POINTER(ctypes.c_float)

PIECE = 2**20
"""Values that are converted at a time, few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class StorageType:
    code: int
    name: str
    block_values: int
    block_bytes: int

    @property
    def is_quantised(self) -> bool:
        return self.block_values > 1

    def holds(self, shape: tuple[int, ...]) -> bool:
        """Whether rows of this shape are whole blocks."""
        return shape[-1] % self.block_values == 0

    def size(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape) // self.block_values * self.block_bytes


@cache
def storage_types() -> dict[int, StorageType]:
    """Every type that this ggml knows, by its code in GGUF files."""
    traits = {code: ggml.ggml_get_type_traits(code)[0] for code in range(ggml.GGML_TYPE_COUNT)}
    return {
        code: StorageType(code, trait.type_name.decode().lower(), trait.blck_size, trait.type_size)
        for code, trait in traits.items()
        if trait.blck_size
    }


@cache
def storage_type(name: str) -> StorageType:
    return next(kind for kind in storage_types().values() if kind.name == name)


F32, F16, Q8_0 = map(storage_type, ("f32", "f16", "q8_0"))


def release_pages(view: object) -> None:
    """Take the file that an array or memoryview maps out of resident memory. It stays readable."""
    while isinstance(view, np.ndarray | memoryview):
        view = view.base if isinstance(view, np.ndarray) else view.obj
    if sys.platform != "win32" and isinstance(view, mmap.mmap) and memoryview(view).readonly:
        view.madvise(mmap.MADV_DONTNEED)


def row_ranges(shape: tuple[int, ...], pieces: int = 1, unit: int = 1) -> list[tuple[int, int]]:
    """Ranges that cover the first axis, each of whole `unit`s and about so many `PIECE`s."""
    step = unit * max(1, pieces * PIECE // (unit * math.prod(shape[1:])))
    return [(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]


@dataclass(frozen=True)
class Stored:
    """An array as a file holds it. `data` is usually a view of a memory map."""

    type: StorageType
    shape: tuple[int, ...]
    data: Bytes

    @classmethod
    def of(cls, values: Floats, kind: StorageType = F32) -> Self:
        values = np.ascontiguousarray(values, np.float32)
        if kind == F32:
            return cls(kind, values.shape, values.reshape(-1).view(np.uint8))
        if not kind.holds(values.shape):
            raise ValueError(f"rows of {values.shape[-1]} are not whole {kind.name} blocks")
        data = np.empty(kind.size(values.shape), np.uint8)
        width = values.shape[-1]
        source = values.ctypes.data_as(_FLOAT_POINTER)
        ggml.ggml_quantize_chunk(
            kind.code, source, data.ctypes.data, 0, values.size // width, width, None
        )
        return cls(kind, values.shape, data)

    @property
    def is_readable(self) -> bool:
        """Whether this holds real numbers that ggml can turn into float32."""
        return self.type == F32 or bool(ggml.ggml_get_type_traits(self.type.code)[0].to_float)

    def floats(self) -> Floats:
        if self.type == F32:
            return np.require(self.data.view(np.float32), requirements="A").reshape(self.shape)
        if not self.is_readable:
            raise ValueError(f"{self.type.name} does not hold real numbers")
        values = np.empty(self.shape, np.float32)
        to_float = ggml.ggml_get_type_traits(self.type.code)[0].to_float
        to_float(self.data.ctypes.data, values.ctypes.data_as(_FLOAT_POINTER), values.size)
        return values

    def retyped(self, kind: StorageType) -> Stored:
        return self if kind == self.type else Stored.of(self.floats(), kind)

    def reshaped(self, *shape: int) -> Stored:
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        return replace(self, shape=shape)

    def rows(self, numbers: Sequence[int]) -> Floats:
        """Some rows of a matrix, such as the embeddings of tokens."""
        data = self.data.reshape(self.shape[0], -1).take(numbers, 0).reshape(-1)
        return Stored(self.type, (len(numbers), self.shape[1]), data).floats()

    def part(self, start: int, stop: int) -> Stored:
        """A range of the first axis."""
        step = self.type.size(self.shape[1:])
        shape = (stop - start, *self.shape[1:])
        return replace(self, shape=shape, data=self.data[start * step : stop * step])

    def pieces(self) -> Iterator[Stored]:
        """All the rows, a few at a time. Those that have gone by take no memory."""
        rows = self.reshaped(math.prod(self.shape[:-1]), self.shape[-1])
        for start, stop in row_ranges(rows.shape):
            yield rows.part(start, stop)
            self.release()

    def release(self) -> None:
        release_pages(self.data)


class Derived(Stored):
    """An array that is worked out from others each time it is read, and is not kept.

    `part` makes a range of its first axis.
    """

    _part: Callable[[int, int], Stored]

    def __init__(
        self, kind: StorageType, shape: tuple[int, ...], part: Callable[[int, int], Stored]
    ) -> None:
        vars(self).update(type=kind, shape=shape, _part=part)

    @property
    def data(self) -> Bytes:
        return self.part(0, self.shape[0]).data

    def floats(self) -> Floats:
        return self.part(0, self.shape[0]).floats()

    def reshaped(self, *shape: int) -> Stored:
        if shape[0] != self.shape[0]:
            return self.part(0, self.shape[0]).reshaped(*shape)
        return Derived(self.type, shape, lambda a, b: self.part(a, b).reshaped(b - a, *shape[1:]))

    def part(self, start: int, stop: int) -> Stored:
        return self._part(start, stop).retyped(self.type)

    def pieces(self) -> Iterator[Stored]:
        # A layer's matrix is made whole: how BLAS rounds a product may depend on its size.
        for start, stop in row_ranges(self.shape, pieces=16):
            yield from self.part(start, stop).pieces()

    def release(self) -> None:
        """Nothing: `part` releases what it reads."""
