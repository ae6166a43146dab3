"""How a network asks for its weights: by our own name and expected shape, whatever the dialect.

What it asks for is recorded, and that record is also the list of what `convert` writes.
"""

import copy
import mmap
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self
from weakref import WeakValueDictionary

import numpy as np

from speechenc.arrays import Bytes, Floats
from speechenc.engines.storage import F32, Stored
from speechenc.engines.weights import Matrix, Norm
from speechenc.models.dialect import Names
from speechenc.store.model_file import ModelFile


class Role(Enum):
    """Decides a tensor's type in a converted file, and its values in a random one."""

    MATRIX = auto()
    KERNEL = auto()
    """A convolution's weights, which are never quantised in a file."""
    GAIN = auto()
    """Positive values near one."""
    ARRAY = auto()


@dataclass(frozen=True)
class Parameter:
    role: Role
    stored: Stored
    stored_name: str


def _significant(shape: tuple[int, ...]) -> list[int]:
    """A shape without its axes of size one, about which writers disagree."""
    return [size for size in shape if size != 1]


_blanks: WeakValueDictionary[int, mmap.mmap] = WeakValueDictionary()


def _zeros(size: int) -> Bytes:
    """Zeros that take no memory. Windows sets room aside for each mapping, so layers share them."""
    blank = _blanks.setdefault(size, mmap.mmap(-1, size, access=mmap.ACCESS_COPY))
    zeros = np.frombuffer(blank, np.uint8)
    zeros.flags.writeable = False
    return zeros


class Parameters:
    """The tensors of a file or, without one, zeros that only stand for shapes."""

    def __init__(self, names: Names, file: ModelFile | None) -> None:
        self._names, self._file, self._prefix = names, file, ""
        self._has_biases = True
        self.used: dict[str, Parameter] = {}
        self.matrices: list[Matrix] = []

    def __truediv__(self, scope: str | int) -> Self:
        """The parameters whose names begin with `scope`."""
        inner = copy.copy(self)
        inner._prefix = f"{self._prefix}{scope}."
        return inner

    def unbiased(self) -> Self:
        """The same parameters, of layers whose products and convolutions all lack a bias."""
        inner = copy.copy(self)
        inner._has_biases = False
        return inner

    def has(self, name: str) -> bool:
        stored_names = self._names.stored_names(self._prefix + name)
        return self._file is None or any(each in self._file.tensors for each in stored_names)

    def stored(self, name: str, shape: tuple[int, ...], role: Role) -> Stored:
        file, names = self._file, self._names.stored_names(self._prefix + name)
        if file is None:
            found, stored = names[0], Stored(F32, shape, _zeros(F32.size(shape)))
        else:
            found = next((each for each in names if each in file.tensors), "")
            if not found:
                raise file.error(f"the tensor {names[0]} is missing; download or convert it again")
            stored = file.tensors[found]
            if _significant(stored.shape) != _significant(shape):
                shapes = f"has shape {list(stored.shape)}, but its settings call for {list(shape)}"
                raise file.error(f"the tensor {found} {shapes}")
            if not stored.is_readable:
                raise file.error(f"the tensor {found} has the unusable type {stored.type.name}")
            if len(self.used) % 64 == 63:
                stored.release()  # Reading a bias maps megabytes of the matrix beside it.
        self.used[self._prefix + name] = Parameter(role, stored, found)
        return stored.reshaped(*shape)

    def array(self, name: str, *shape: int, role: Role = Role.ARRAY) -> Floats:
        return self.stored(name, shape, role).floats()

    def stack(self, outputs: dict[str, int], inputs: int, biased: bool | set[str] = True) -> Matrix:
        """Linear layers with the same input as one product. `biased` may name those with a bias."""
        parts = [
            self.stored(f"{n}.weight", (size, inputs), Role.MATRIX) for n, size in outputs.items()
        ]
        if not (biased and self._has_biases):
            return self._kept(Matrix(tuple(parts)))
        with_bias = set(outputs) if biased is True else biased
        biases = [
            self.array(f"{name}.bias", size) if name in with_bias else np.zeros(size, np.float32)
            for name, size in outputs.items()
        ]
        return self._kept(Matrix(tuple(parts), np.concatenate(biases)))

    def linear(self, name: str, outputs: int, inputs: int, bias: bool = True) -> Matrix:
        return self.stack({name: outputs}, inputs, bias)

    def convolution(
        self, name: str, outputs: int, inputs: int, *kernel: int, bias: bool = True, groups: int = 1
    ) -> Matrix:
        stored = self.stored(f"{name}.weight", (outputs, inputs // groups, *kernel), Role.KERNEL)
        biases = self.array(f"{name}.bias", outputs) if bias and self._has_biases else None
        return self._kept(Matrix((stored,), biases, groups))

    def depthwise(self, name: str, width: int, *kernel: int) -> Floats:
        """The `[taps, width]` weights of a convolution that keeps each channel to itself."""
        stored = self.stored(f"{name}.weight", (width, 1, *kernel), Role.KERNEL)
        return np.ascontiguousarray(stored.floats().reshape(width, -1).T)

    def flat_convolution(self, name: str, outputs: int, inputs: int, taps: int) -> Matrix:
        """A kernel with no bias, which files hold as a matrix of `[outputs, inputs * taps]`."""
        stored = self.stored(f"{name}.weight", (outputs, inputs * taps), Role.KERNEL)
        return self._kept(Matrix((stored.reshaped(outputs, inputs, taps),)))

    def norm(self, name: str, width: int, epsilon: float = 1e-5, bias: bool = True) -> Norm:
        gain = self.array(f"{name}.weight", width, role=Role.GAIN)
        return Norm(gain, self.array(f"{name}.bias", width) if bias else None, epsilon)

    def _kept(self, matrix: Matrix) -> Matrix:
        self.matrices.append(matrix)
        return matrix
