"""Tensors: symbolic float32 rows, each with the step that makes it.

A model's forward pass only records these steps. A lowering (`stock`, `tuned`) then turns them into
a ggml graph, so the same model code serves every backend.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import ClassVar, NamedTuple

from speechenc.arrays import Floats, Indices
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.weights import Matrix, Table

Segments = tuple[int, ...]
"""The lengths of the runs of rows that belong together: the clips of a batch, or windows."""

PADDING = -1
"""In a table of row numbers, a row of zeros."""


class ShapeError(ValueError):
    """Shapes that do not fit each other in a forward pass, as contradictory settings give."""


class Activation(Enum):
    GELU = auto()
    RELU = auto()
    SIGMOID = auto()
    SILU = auto()
    TANH = auto()


class Step:
    """How a tensor is made from its sources."""

    varying: ClassVar[tuple[str, ...]] = ()
    """The fields that may differ from pass to pass. The others are the model's own."""


@dataclass
class Input(Step):
    """Values given at each run."""


@dataclass
class Constant(Step):
    values: Floats
    varying = ("values",)


@dataclass
class Product(Step):
    """Rows times a matrix. With a `[rows, taps]` table, a `Lookup` makes those rows first."""

    matrix: Matrix
    table: Indices | None = None
    varying = ("table",)


@dataclass
class WeightedSum(Step):
    """For each row of a `[rows, taps]` table, its source rows times `[taps, width]` weights."""

    table: Indices
    weights: Floats
    varying = ("table",)


@dataclass
class Lookup(Step):
    """For each row of a `[rows, taps]` table, its source rows side by side."""

    table: Indices
    varying = ("table",)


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
    """The source plus `operand`, a value per column, or else plus a second source."""

    operand: Floats | None = None


@dataclass
class Multiply(Step):
    """The source times `operand`, a number or a value per column, or else a second source."""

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
    """The softmax of each row."""


class Rotary(NamedTuple):
    """Rotary positions (RoPE), applied to pairs among the first `rotated` values of each head."""

    head_size: int
    rotated: int
    base: float
    halves: bool = False
    """Whether partners are half a head apart, rather than neighbours."""


@dataclass
class Rotate(Step):
    rotary: Rotary
    index: CacheIndex | None
    varying = ("index",)


@dataclass
class Attend(Step):
    """Attention of queries, keys and values.

    An `origin` adds two sources, relative keys and their queries, or with a `bias` one, its gates.
    """

    head_size: int
    scale: float
    origin: int | None = None
    causal: bool = False
    coarse: bool = False
    bias: Floats | None = None
    varying = ("origin", "bias")


@dataclass
class Recur(Step):
    """An LSTM along each segment. Each row of the result is its output and then its cell.

    The sources are each row's share of the gates and, for each segment, the first state's share
    and the first cell. `matrix` makes the share of every later state.
    """

    matrix: Matrix


@dataclass
class CacheWrite(Step):
    """Write keys and values to a cache. The result holds nothing, but can be waited for."""

    cache: KVCache
    index: CacheIndex
    varying = ("cache", "index")


@dataclass
class CachedAttention(Step):
    """Queries attend to a cache, after any `CacheWrite` that is their second source."""

    cache: KVCache
    index: CacheIndex
    scale: float
    varying = ("cache", "index")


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
            raise ShapeError(f"an empty tensor: segments {self.segments}, width {self.width}")

    @property
    def rows(self) -> int:
        return sum(self.segments)

    @property
    def has_values(self) -> bool:
        return not isinstance(self.step, CacheWrite)

    def then(self, step: Step, *others: Tensor) -> Tensor:
        """The result of a step that keeps the shape."""
        return Tensor(step, (self, *others), self.segments, self.width)

    def __add__(self, other: Tensor | Floats) -> Tensor:
        return self._elementwise(Add, other)

    def __mul__(self, other: Tensor | Floats | float) -> Tensor:
        if isinstance(other, int | float):
            return self.then(Multiply(float(other)))
        return self._elementwise(Multiply, other)

    def __rmul__(self, other: float) -> Tensor:
        return self * other

    def split(self, *widths: int) -> list[Tensor]:
        """The runs of columns that have these widths."""
        if sum(widths) != self.width:
            raise ShapeError(f"cannot split {self.width} columns into {widths}")
        starts = itertools.accumulate(widths, initial=0)
        return [
            Tensor(Columns(start), (self,), self.segments, width)
            for start, width in zip(starts, widths, strict=False)
        ]

    def regrouped(self, segments: Iterable[int]) -> Tensor:
        segments = tuple(segments)
        if sum(segments) != self.rows:
            raise ShapeError(f"cannot group {self.rows} rows as {segments}")
        if segments == self.segments:
            return self
        return Tensor(Regroup(), (self,), segments, self.width)

    def reshaped(self, width: int) -> Tensor:
        if not all(divides(width, rows * self.width) for rows in self.segments):
            raise ShapeError(f"segments {self.segments} of {self.width} make no rows of {width}")
        segments = tuple(rows * self.width // width for rows in self.segments)
        return Tensor(Reshape(), (self,), segments, width)

    def _elementwise(self, step: type[Add | Multiply], other: Tensor | Floats) -> Tensor:
        if isinstance(other, Tensor):
            shape, other_shape = (self.rows, self.width), (other.rows, other.width)
            if shape != other_shape:
                raise ShapeError(f"shapes differ: {shape} and {other_shape}")
            return self.then(step(), other)
        if other.dtype.char != "f":
            raise ValueError(f"an operand of {other.dtype}, not float32")
        if other.shape != (self.width,):
            raise ShapeError(f"an operand of shape {other.shape} does not fit {self.width} columns")
        return self.then(step(other))


def divides(part: int, whole: int) -> bool:
    return part > 0 and whole % part == 0


def ancestry(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs and all that they are made from, sources first."""
    found = set(outputs)
    unvisited = list(found)
    while unvisited:
        for source in unvisited.pop().sources:
            if source not in found:
                found.add(source)
                unvisited.append(source)
    return sorted(found, key=attrgetter("serial"))
