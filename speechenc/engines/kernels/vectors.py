"""A small vocabulary over llvmlite in which kernels read as loops.

Calling a kernel function does not compute anything: it writes the instructions that will. A `for`
over `Code.range` is a loop at run time, and a `for` over Python's `range` is unrolled.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

from llvmlite import ir

from speechenc.engines.kernels.processors import Processor

Type: TypeAlias = Any

F16, F32, F64 = ir.HalfType(), ir.FloatType(), ir.DoubleType()
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
ADDRESS = ir.PointerType()
CACHE_LINE = 64
TYPE_OF_SIZE = {1: I8, 2: I16, 4: F32}
_FLOAT_BITS = {F16: 16, F32: 32, F64: 64}


def _bits(element: Type) -> int:
    return int(_FLOAT_BITS.get(element) or element.width)


def _suffix(kind: Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


class Value:
    """A scalar or a vector. Operators spread scalars and Python numbers across vectors."""

    def __init__(self, code: Code, raw: Any) -> None:
        self.code, self.raw = code, raw
        self.lanes: int = getattr(raw.type, "count", 0)
        self.element: Type = raw.type.element if self.lanes else raw.type
        self.is_float = self.element in _FLOAT_BITS

    def _pair(self, other: Operand) -> tuple[Value, Value]:
        other = self.code.value(other, self.element)
        return self.spread(other.lanes), other.spread(self.lanes)

    def _apply(self, on_integers: str, on_floats: str, other: Operand, swap: bool = False) -> Value:
        left, right = self._pair(other)[:: -1 if swap else 1]
        emit = getattr(self.code.builder, on_floats if self.is_float else on_integers)
        return Value(self.code, emit(left.raw, right.raw))

    def _compare(self, operator: str, other: Operand) -> Value:
        left, right = self._pair(other)
        builder = self.code.builder
        emit = builder.fcmp_ordered if self.is_float else builder.icmp_signed
        return Value(self.code, emit(operator, left.raw, right.raw))

    def __add__(self, other: Operand) -> Value:
        return self._apply("add", "fadd", other)

    def __sub__(self, other: Operand) -> Value:
        return self._apply("sub", "fsub", other)

    def __rsub__(self, other: Operand) -> Value:
        return self._apply("sub", "fsub", other, swap=True)

    def __mul__(self, other: Operand) -> Value:
        return self._apply("mul", "fmul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self._apply("", "fdiv", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._apply("", "fdiv", other, swap=True)

    def __floordiv__(self, other: Index) -> Value:
        """For numbers that are not negative, as is `%`."""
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
        return self.code.call(f"llvm.fabs.{_suffix(self.raw.type)}", self.raw.type, self)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python; use `Code.when` or `choose`")

    def sqrt(self) -> Value:
        return self.code.call(f"llvm.sqrt.{_suffix(self.raw.type)}", self.raw.type, self)

    def fma(self, factor: Operand, term: Operand) -> Value:
        """`self * factor + term`, rounded once. Nothing else is ever fused or reordered."""
        first, second = self._pair(factor)
        first, third = first._pair(term)
        kind = first.raw.type
        return self.code.call(
            f"llvm.fma.{_suffix(kind)}", kind, first, second.spread(first.lanes), third
        )

    def choose(self, if_true: Value, if_false: Operand) -> Value:
        first, second = if_true.spread(self.lanes)._pair(if_false)
        return Value(self.code, self.code.builder.select(self.raw, first.raw, second.raw))

    def at_least(self, other: Operand) -> Value:
        """The maximum; a NaN in `self` stays."""
        mine, bound = self._pair(other)
        return (mine < bound).choose(bound, mine)

    def at_most(self, other: Operand) -> Value:
        mine, bound = self._pair(other)
        return (mine > bound).choose(bound, mine)

    def to(self, element: Type) -> Value:
        """Convert each lane: between integers or floats of any width, or integer to float."""
        if element == self.element:
            return self
        widens = _bits(element) > _bits(self.element)
        if self.is_float:
            name = "fpext" if widens else "fptrunc"
        else:
            name = "sitofp" if element in _FLOAT_BITS else "sext" if widens else "trunc"
        kind = ir.VectorType(element, self.lanes) if self.lanes else element
        return Value(self.code, getattr(self.code.builder, name)(self.raw, kind))

    def bits_as(self, element: Type, lanes: int | None = None) -> Value:
        lanes = self.lanes if lanes is None else lanes
        kind = ir.VectorType(element, lanes) if lanes else element
        return Value(self.code, self.code.builder.bitcast(self.raw, kind))

    def spread(self, lanes: int) -> Value:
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

    def zip(self, other: Value) -> Value:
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

    def sum(self) -> Value:
        return self.fold(Value.__add__)

    def max(self) -> Value:
        return self.fold(Value.at_least)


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


Operand: TypeAlias = Value | float
Index: TypeAlias = Value | int


@dataclass(frozen=True)
class Pointer:
    """An address of elements of one type, and the bytes from one row of them to the next."""

    address: Value
    element: Type
    stride: Index = 0

    def _moved(self, count: Index, element: Type) -> Pointer:
        code = self.address.code
        raw = code.builder.gep(self.address.raw, [code.value(count).raw], source_etype=element)
        return Pointer(Value(code, raw), self.element, self.stride)

    def __add__(self, elements: Index) -> Pointer:
        return self._moved(elements, self.element)

    def row(self, number: Index) -> Pointer:
        return self._moved(self.address.code.value(number) * self.stride, I8)

    def row_or(self, number: Value, padding: Pointer) -> Pointer:
        """That row, or `padding` for a negative number."""
        return self.row(number).unless(number < 0, padding)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        return Pointer(condition.choose(other.address, self.address), self.element, self.stride)

    def of(self, element: Type) -> Pointer:
        return Pointer(self.address, element, self.stride)

    def load(self, lanes: int = 0, mask: Value | None = None) -> Value:
        """Lanes outside the mask are not touched, and read as zero."""
        code = self.address.code
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        if mask is None:
            return Value(code, code.builder.load(self.address.raw, typ=kind, align=1))
        name, zeros = f"llvm.masked.load.{_suffix(kind)}.p0", Value(code, ir.Constant(kind, None))
        return code.call(name, kind, self.address, code.value(1, I32), mask, zeros)

    def store(self, value: Value, mask: Value | None = None) -> None:
        code = self.address.code
        if mask is None:
            code.builder.store(value.raw, self.address.raw, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(value.raw.type)}.p0"
            code.call(name, ir.VoidType(), value, self.address, code.value(1, I32), mask)

    def __getitem__(self, index: Index) -> Value:
        """One element; an integer comes widened, ready to be an index."""
        value = (self + index).load()
        return value if value.is_float else value.to(I64)

    def prefetch(self, count: Index = 1) -> None:
        """Ask for that many elements from here on to be brought into the cache."""
        code, line = self.address.code, CACHE_LINE * 8 // _bits(self.element)
        read, nearest, data = (code.value(flag, I32) for flag in (0, 3, 1))
        for offset in (
            range(0, count, line) if isinstance(count, int) else code.range(0, count, line)
        ):
            address = (self + offset).address
            code.call("llvm.prefetch.p0", ir.VoidType(), address, read, nearest, data)


@dataclass(frozen=True)
class Lanes:
    """One vector's worth of columns, of which a mask may leave out the last."""

    column: Value
    mask: Value | None = None

    def load(self, row: Pointer) -> Value:
        return (row + self.column).load(self.column.code.lanes, self.mask)

    def store(self, row: Pointer, value: Value) -> None:
        (row + self.column).store(value, self.mask)

    def only(self, value: Value, elsewhere: float = 0.0) -> Value:
        return value if self.mask is None else self.mask.choose(value, elsewhere)


class Variable:
    """A value that changes inside a run-time loop or branch. It lives in a register."""

    def __init__(self, start: Value) -> None:
        self._slot = start.code.scratch(start.element, start.lanes or 1)
        self._lanes = start.lanes
        self.value = start

    @property
    def value(self) -> Value:
        return self._slot.load(self._lanes)

    @value.setter
    def value(self, value: Value) -> None:
        self._slot.store(value)


class Code:
    """The function being written."""

    def __init__(self, builder: Any, processor: Processor, counter: Any, threads: Any) -> None:
        self.builder = builder
        self.lanes = processor.lanes
        self._counter = counter
        self.threads = Value(self, threads).to(I64)

    def value(self, number: Operand, element: Type = I64) -> Value:
        if isinstance(number, Value):
            return number
        return Value(self, element(float(number) if element in _FLOAT_BITS else number))

    def filled(self, number: float, element: Type = F32) -> Value:
        return self.value(number, element).spread(self.lanes)

    def lane_numbers(self) -> Value:
        return Value(self, ir.Constant(ir.VectorType(I32, self.lanes), list(range(self.lanes))))

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        module, raw = self.builder.module, [argument.raw for argument in arguments]
        function = module.globals.get(name) or ir.Function(
            module, ir.FunctionType(result, [each.type for each in raw]), name
        )
        return Value(self, self.builder.call(function, raw))

    def scratch(self, element: Type, width: int, rows: int = 1) -> Pointer:
        """Memory on this thread's stack."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(ir.ArrayType(element, rows * width))
        slot.align, slot.type = 64, ADDRESS
        return Pointer(Value(self, slot), element, width * _bits(element) // 8)

    def when(self, condition: Value) -> AbstractContextManager[object]:
        branch: AbstractContextManager[object] = self.builder.if_then(condition.raw)
        return branch

    def _while_below(self, counter: Variable, stop: Index) -> Iterator[Value]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch((counter.value < stop).raw, body, after)
        self.builder.position_at_end(body)
        yield counter.value
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        counter = Variable(self.value(start))
        for index in self._while_below(counter, stop):
            yield index
            counter.value = index + step

    def tasks(self, count: Index) -> Iterator[Value]:
        """Share out `range(count)`: each thread takes the next task when it is free."""

        def take() -> Value:
            return Value(self, self.builder.atomic_rmw("add", self._counter, I64(1), "monotonic"))

        task = Variable(take())
        for index in self._while_below(task, count):
            yield index
            task.value = take()
        # Every thread draws one number too many. The last to do so rewinds for the next run.
        with self.when(task.value.equals(self.threads + count - 1)):
            self.builder.store(I64(0), self._counter)

    def first(self, count: Index) -> Value:
        """A mask of the first `count` lanes."""
        return self.lane_numbers() < self.value(count).to(I32)

    def vectors(self, start: Index, stop: Index) -> Iterator[Lanes]:
        """Cover the columns from `start` to `stop`: whole vectors, then a masked rest."""
        rest = (self.value(stop) - start) % self.lanes
        for column in self.range(start, stop - rest, self.lanes):
            yield Lanes(column)
        with self.when(rest > 0):
            yield Lanes(stop - rest, self.first(rest))
