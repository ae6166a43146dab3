"""Scalars and vectors in a kernel. Their operators write LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from llvmlite import ir

if TYPE_CHECKING:
    from speechenc.engines.kernels.code import Code

type Type = Any

F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
ADDRESS = ir.PointerType()
TYPE_OF_SIZE = {1: I8, 2: I16, 4: F32}
FLOAT_BITS = {F16: 16, F32: 32, F64: 64}


def bits(element: Type) -> int:
    return int(FLOAT_BITS.get(element) or element.width)


def suffix(kind: Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


class Value:
    """A scalar or a vector. Operators splat scalars and Python numbers across vectors."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self.raw = code, raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element: Type = raw.type.element if self.lanes else raw.type
        self.is_float = self.element in FLOAT_BITS

    def _pair(self, other: Operand) -> tuple[Value, Value]:
        other = self.code.value(other, self.element)
        return self.splat(other.lanes), other.splat(self.lanes)

    def _apply(self, on_integers: str, on_floats: str, other: Operand) -> Value:
        left, right = self._pair(other)
        emit = getattr(self.code.builder, on_floats if self.is_float else on_integers)
        return Value(self.code, emit(left.raw, right.raw))

    def _compare(self, operator: str, other: Operand) -> Value:
        left, right = self._pair(other)
        builder = self.code.builder
        emit = builder.fcmp_ordered if self.is_float else builder.icmp_signed
        return Value(self.code, emit(operator, left.raw, right.raw))

    def _intrinsic(self, name: str, *others: Value) -> Value:
        return self.code.call(f"llvm.{name}.{suffix(self.raw.type)}", self.raw.type, self, *others)

    def __add__(self, other: Operand) -> Value:
        return self._apply("add", "fadd", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("sub", "fsub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self.code.value(other, self.element) - self

    def __mul__(self, other: Operand) -> Value:
        return self._apply("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("", "fdiv", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self.code.value(other, self.element) / self

    def __floordiv__(self, other: Index) -> Value:
        """Unsigned division: like `%`, it is only for numbers that are not negative."""
        return self._apply("udiv", "", other)

    def __mod__(self, other: Index) -> Value:
        return self._apply("urem", "", other)

    def __lshift__(self, other: Index) -> Value:
        return self._apply("shl", "", other)

    def __rshift__(self, other: Index) -> Value:
        return self._apply("lshr", "", other)

    def __and__(self, other: Index) -> Value:
        return self._apply("and_", "", other)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def equals(self, other: Operand) -> Value:
        return self._compare("==", other)

    __radd__, __rmul__ = __add__, __mul__

    def __abs__(self) -> Value:
        return self._intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use `Code.when` or `select`")

    def sqrt(self) -> Value:
        return self._intrinsic("sqrt")

    def fma(self, factor: Operand, term: Operand) -> Value:
        """`self * factor + term`, rounded once. Nothing else is ever fused or reordered."""
        first, second = self._pair(factor)
        first, third = first._pair(term)
        return first._intrinsic("fma", second.splat(first.lanes), third)

    def select(self, if_true: Value, if_false: Operand) -> Value:
        first, second = if_true.splat(self.lanes)._pair(if_false)
        return Value(self.code, self.code.builder.select(self.raw, first.raw, second.raw))

    def max(self, other: Operand) -> Value:
        """The maximum; a NaN in `self` stays."""
        mine, bound = self._pair(other)
        return (mine < bound).select(bound, mine)

    def min(self, other: Operand) -> Value:
        mine, bound = self._pair(other)
        return (mine > bound).select(bound, mine)

    def to(self, element: Type) -> Value:
        """Convert each lane: between integers or floats of any width, or integer to float."""
        if element == self.element:
            return self
        widens = bits(element) > bits(self.element)
        if self.is_float:
            name = "fpext" if widens else "fptrunc"
        else:
            name = "sitofp" if element in FLOAT_BITS else "sext" if widens else "trunc"
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        return Value(self.code, getattr(self.code.builder, name)(self.raw, kind))

    def bitcast(self, element: Type, lanes: int | None = None) -> Value:
        lanes = self.lanes if lanes is None else lanes
        kind = ir.VectorType(element, lanes) if lanes else element
        return Value(self.code, self.code.builder.bitcast(self.raw, kind))

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane. A vector stays as it is."""
        if self.lanes or not lanes:
            return self
        empty = ir.Constant(ir.VectorType(self.element, 1), ir.Undefined)
        single = Value(self.code, self.code.builder.insert_element(empty, self.raw, I32(0)))
        return single.shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes by number; those of `other` follow ours."""
        mask = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        second = self if other is None else other
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, second.raw, mask))

    def swapped(self, distance: int) -> Value:
        """Each lane exchanged with its partner at that distance, a power of two."""
        return self.shuffle([lane ^ distance for lane in range(self.lanes)])

    def interleave(self, other: Value) -> Value:
        """Our lanes and those of `other` in turn."""
        order = [lane + side for lane in range(self.lanes) for side in (0, self.lanes)]
        return self.shuffle(order, other)

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine all lanes into a scalar, always in the same order."""
        value = self
        while value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value.lane(0)

    def lane(self, number: int) -> Value:
        return Value(self.code, self.code.builder.extract_element(self.raw, I32(number)))

    def reduce_sum(self) -> Value:
        return self.fold(Value.__add__)

    def reduce_max(self) -> Value:
        return self.fold(Value.max)


def joined(vectors: Sequence[Value]) -> Value:
    """A power of two of vectors as one."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [first.shuffle(range(2 * first.lanes), second) for first, second in pairs]
    return vectors[0]


def in_step(function: Callable[[Value], Value], vectors: Sequence[Value]) -> list[Value]:
    """`function` of each vector. Several advance together, which hides each one's latency."""
    lanes, results = vectors[0].lanes, []
    while vectors:
        count = min(4, 1 << len(vectors).bit_length() - 1)
        wide, vectors = function(joined(vectors[:count])), vectors[count:]
        results += [wide.shuffle(range(n * lanes, (n + 1) * lanes)) for n in range(count)]
    return results


def fold_each(vectors: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Lane `i` of the result combines the lanes of `vectors[i]`.

    This takes far fewer instructions than folding each by itself.
    """
    lanes = vectors[0].lanes
    evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [combine(a.shuffle(evens, b), a.shuffle(odds, b)) for a, b in pairs]
    return vectors[0]


type Operand = Value | float
type Index = Value | int
