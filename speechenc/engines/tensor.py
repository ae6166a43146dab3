"""Tensors: symbolic float32 rows, each remembering the step that makes it.

A model's forward pass only records these steps. A form (`stock`, `tuned`) then turns them into a
ggml graph, so the same model code serves every backend.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from speechenc.arrays import Floats, Indices
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.weights import Matrix, Table

Segments = tuple[int, ...]
"""The lengths of the runs of rows that belong together: the clips of a batch, or windows."""

PADDING = -1
"""In a table of row numbers, a row of zeros."""


class Activation(Enum):
    GELU = auto()
    RELU = auto()
    SIGMOID = auto()
    SILU = auto()
    TANH = auto()


class Step:
    """How a tensor is made from its sources."""


@dataclass
class Input(Step):
    """Values given at each run."""


@dataclass
class Constant(Step):
    values: Floats


@dataclass
class Product(Step):
    """Rows times a matrix. With a `[rows, taps]` table, each row is first joined from those."""

    matrix: Matrix
    table: Indices | None = None


@dataclass
class WeightedSum(Step):
    """For each row of a `[rows, taps]` table, its source rows times `[taps, width]` weights."""

    table: Indices
    weights: Floats


@dataclass
class Lookup(Step):
    """For each row of a `[rows, taps]` table, its source rows side by side."""

    table: Indices


@dataclass
class EmbedLevels(Step):
    """The sum of one table row per column, picked by how many of the edges its value is above."""

    edges: Floats
    table: Table


@dataclass
class Reshape(Step):
    """The same values in rows of another width."""


@dataclass
class Columns(Step):
    start: int


@dataclass
class Join(Step):
    """The sources side by side."""


@dataclass
class Regroup(Step):
    """The same rows in other segments."""


@dataclass
class Activate(Step):
    function: Activation


@dataclass
class Add(Step):
    """Plus a second source or, if given, one value per column."""

    operand: Floats | None = None


@dataclass
class Multiply(Step):
    """Times a second source or, if given, a number or one value per column."""

    operand: Floats | float | None = None


@dataclass
class NormaliseRows(Step):
    epsilon: float
    centred: bool
    groups: int = 1
    """Equal runs of columns, each normalised by itself."""


@dataclass
class NormaliseSegments(Step):
    epsilon: float
    per_column: bool


@dataclass
class Softmax(Step):
    """Along each row."""


class Rotary(NamedTuple):
    """Rotary positions: pairs among the first `turned` values of each head turn with position."""

    head_size: int
    turned: int
    base: float
    halves: bool = False
    """Whether partners are half a head apart, rather than neighbours."""


@dataclass
class Rotate(Step):
    rotary: Rotary
    places: CacheIndex | None


@dataclass
class Attend(Step):
    """Sources: queries, keys, values and, with an `origin`, relative keys and their queries."""

    head_size: int
    scale: float
    origin: int | None = None
    causal: bool = False
    coarse: bool = False


@dataclass
class Remember(Step):
    """Write keys and values to a cache. The result holds nothing, but can be waited for."""

    memory: KVCache
    places: CacheIndex


@dataclass
class Recall(Step):
    """Queries attend to a cache, after any `Remember` that is their second source."""

    memory: KVCache
    places: CacheIndex
    scale: float


_serials = itertools.count()


@dataclass(eq=False, slots=True)
class Tensor:
    """A `[rows, width]` array whose rows fall into segments that never see each other."""

    step: Step
    sources: tuple[Tensor, ...]
    segments: Segments
    width: int
    serial: int = field(default_factory=_serials.__next__)

    def __post_init__(self) -> None:
        if self.width < 1 or not self.segments or min(self.segments) < 1:
            raise ValueError(f"an empty tensor: segments {self.segments}, width {self.width}")

    @property
    def rows(self) -> int:
        return sum(self.segments)

    @property
    def has_values(self) -> bool:
        return not isinstance(self.step, Remember)

    def then(self, step: Step, *others: Tensor) -> Tensor:
        """The result of a step that keeps the shape."""
        return Tensor(step, (self, *others), self.segments, self.width)

    def __add__(self, other: Tensor | Floats) -> Tensor:
        self._check_operand(other)
        return self.then(Add(), other) if isinstance(other, Tensor) else self.then(Add(other))

    def __mul__(self, other: Tensor | Floats | float) -> Tensor:
        if isinstance(other, int | float):
            return self.then(Multiply(float(other)))
        self._check_operand(other)
        if isinstance(other, Tensor):
            return self.then(Multiply(), other)
        return self.then(Multiply(other))

    def __rmul__(self, other: float) -> Tensor:
        return self * other

    def split(self, *widths: int) -> list[Tensor]:
        """Cut into runs of columns."""
        if sum(widths) != self.width:
            raise ValueError(f"cannot split {self.width} columns into {widths}")
        starts = itertools.accumulate(widths, initial=0)
        return [
            Tensor(Columns(start), (self,), self.segments, width)
            for start, width in zip(starts, widths, strict=False)
        ]

    def regrouped(self, segments: Iterable[int]) -> Tensor:
        segments = tuple(segments)
        if sum(segments) != self.rows:
            raise ValueError(f"cannot group {self.rows} rows as {segments}")
        return (
            self if segments == self.segments else Tensor(Regroup(), (self,), segments, self.width)
        )

    def reshaped(self, width: int) -> Tensor:
        if any(rows * self.width % width for rows in self.segments):
            raise ValueError(f"segments {self.segments} of {self.width} make no rows of {width}")
        segments = tuple(rows * self.width // width for rows in self.segments)
        return Tensor(Reshape(), (self,), segments, width)

    def _check_operand(self, other: Tensor | Floats) -> None:
        if isinstance(other, Tensor):
            if (other.rows, other.width) != (self.rows, self.width):
                raise ValueError(
                    f"shapes differ: {self.rows} x {self.width} and {other.rows} x {other.width}"
                )
        elif other.shape != (self.width,) or other.dtype != "float32":
            raise ValueError(f"{other.dtype} {other.shape} does not fit {self.width} columns")


def ancestry(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs and all that they are made from, sources first."""
    found = set(outputs)
    unvisited = list(found)
    while unvisited:
        for source in unvisited.pop().sources:
            if source not in found:
                found.add(source)
                unvisited.append(source)
    return sorted(found, key=lambda tensor: tensor.serial)
