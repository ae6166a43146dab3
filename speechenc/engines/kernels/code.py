"""A thin layer over llvmlite in which kernels read as loops.

Calling a kernel function does not compute anything: it writes the instructions that will. A `for`
over `Code.range` is a loop at run time, and a `for` over Python's `range` is unrolled.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from speechenc.engines.kernels.instruction_sets import InstructionSet
from speechenc.engines.kernels.values import (
    ADDRESS,
    F32,
    FLOAT_BITS,
    I8,
    I32,
    I64,
    Index,
    Operand,
    Type,
    Value,
    bits,
    suffix,
)

CACHE_LINE = 64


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
        return Pointer(condition.select(other.address, self.address), self.element, self.stride)

    def of(self, element: Type) -> Pointer:
        return Pointer(self.address, element, self.stride)

    def load(self, lanes: int = 0, mask: Value | None = None) -> Value:
        """A scalar, or a vector of `lanes`. Lanes outside the mask are not read, and are zero."""
        code = self.address.code
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        if mask is None:
            return Value(code, code.builder.load(self.address.raw, typ=kind, align=1))
        name, zeros = f"llvm.masked.load.{suffix(kind)}.p0", Value(code, ir.Constant(kind, None))
        return code.call(name, kind, self.address, code.value(1, I32), mask, zeros)

    def store(self, value: Value, mask: Value | None = None) -> None:
        code = self.address.code
        if mask is None:
            code.builder.store(value.raw, self.address.raw, align=1)
        else:
            name = f"llvm.masked.store.{suffix(value.raw.type)}.p0"
            code.call(name, ir.VoidType(), value, self.address, code.value(1, I32), mask)

    def __getitem__(self, index: Index) -> Value:
        """One element; an integer comes widened, ready to be an index."""
        value = (self + index).load()
        return value if value.is_float else value.to(I64)

    def prefetch(self, count: Index = 1) -> None:
        """Ask for that many elements from here on to be brought into the cache."""
        code, line = self.address.code, CACHE_LINE * 8 // bits(self.element)
        read, nearest, data = (code.value(flag, I32) for flag in (0, 3, 1))
        offsets = range(0, count, line) if isinstance(count, int) else code.range(0, count, line)
        for offset in offsets:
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

    def masked(self, value: Value, elsewhere: float = 0.0) -> Value:
        return value if self.mask is None else self.mask.select(value, elsewhere)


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

    def __init__(self, builder: Any, isa: InstructionSet, counter: Any, threads: Any) -> None:
        self.builder = builder
        self.lanes, self.is_arm = isa.lanes, "neon" in isa.features
        self._counter = counter
        self.threads = Value(self, threads).to(I64)

    def value(self, number: Operand, element: Type = I64) -> Value:
        if isinstance(number, Value):
            return number
        return Value(self, element(float(number) if element in FLOAT_BITS else number))

    def filled(self, number: float, element: Type = F32) -> Value:
        return self.value(number, element).splat(self.lanes)

    def vector(self, numbers: Sequence[float], element: Type) -> Value:
        return Value(self, ir.Constant(ir.VectorType(element, len(numbers)), list(numbers)))

    def call(self, name: str, result: Type, *arguments: Value) -> Value:
        module, raw = self.builder.module, [argument.raw for argument in arguments]
        function = module.globals.get(name) or ir.Function(
            module, ir.FunctionType(result, [each.type for each in raw]), name
        )
        return Value(self, self.builder.call(function, raw))

    def assembly(self, text: str, constraints: str, *arguments: Value) -> list[Value]:
        """The results of inline assembly, which all have the type of the first argument."""
        raw, results = [argument.raw for argument in arguments], constraints.count("=")
        kinds = ir.LiteralStructType([raw[0].type] * results) if results > 1 else raw[0].type
        signature = ir.FunctionType(kinds, [each.type for each in raw])
        outputs = self.builder.asm(signature, text, constraints, raw, side_effect=True)
        if results == 1:
            return [Value(self, outputs)]
        return [Value(self, self.builder.extract_value(outputs, n)) for n in range(results)]

    def scratch(self, element: Type, width: int, rows: int = 1) -> Pointer:
        """`[rows, width]` elements on this thread's stack."""
        with self.builder.goto_entry_block():
            slot = self.builder.alloca(ir.ArrayType(element, rows * width))
        slot.align, slot.type = 64, ADDRESS
        return Pointer(Value(self, slot), element, width * bits(element) // 8)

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

    def first_lanes(self, count: Index) -> Value:
        """A mask of the first `count` lanes."""
        return self.vector(range(self.lanes), I32) < self.value(count).to(I32)

    def vectors(self, start: Index, stop: Index) -> Iterator[Lanes]:
        """Cover the columns from `start` to `stop`: whole vectors, then a masked rest."""
        rest = (self.value(stop) - start) % self.lanes
        for column in self.range(start, stop - rest, self.lanes):
            yield Lanes(column)
        with self.when(rest > 0):
            yield Lanes(stop - rest, self.first_lanes(rest))
