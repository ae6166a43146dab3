"""Tracing: variables that stand for whatever differs between two passes of one network.

A lowering gets them in place of segments, tables and caches, and derives its kernels' arguments
from them. A trace remembers how, and so can derive the arguments of any later pass. A variable
hides its value: code that would branch on it fails at once, and not at the next length.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import wraps
from typing import Any, NoReturn


class Variable:
    """A parameter of a trace, or what is derived from some. It is typed as its value would be."""

    __slots__ = ("_trace",)
    __hash__ = object.__hash__

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Protocols are not its value's to answer.
            raise AttributeError(name)
        return derive(getattr, self, name)

    def __getitem__(self, index: object) -> Any:
        return derive(operator.getitem, self, index)

    def __add__(self, other: object) -> Any:
        return derive(operator.add, self, other)

    def __sub__(self, other: object) -> Any:
        return derive(operator.sub, self, other)

    def __mul__(self, other: object) -> Any:
        return derive(operator.mul, self, other)

    def __rfloordiv__(self, other: object) -> Any:
        return derive(operator.floordiv, other, self)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this differs from pass to pass, so only a `traced` function may read it")

    __rmul__ = __mul__
    __array__ = __bool__ = __eq__ = __iter__ = __len__ = _refuse


Values = dict[Variable, Any]


class Trace:
    """How each variable follows from the parameters."""

    def __init__(self, parameters: Sequence[object]) -> None:
        self.parameters = [Variable(self) for _ in parameters]
        self.values: Values = dict(zip(self.parameters, parameters, strict=True))
        """Those of the pass that is being traced."""
        self._derived: dict[tuple[Callable[..., Any], tuple[Hashable, ...]], Variable] = {}

    def variable(self, function: Callable[..., Any], arguments: tuple[Hashable, ...]) -> Variable:
        """The result of a call. All blocks of a network ask for the same few, and share them."""
        if (variable := self._derived.get((function, arguments))) is None:
            value = function(*values_of(arguments, self.values))
            self._derived[function, arguments] = variable = Variable(self)
            self.values[variable] = value
        return variable

    def evaluate(self, parameters: Sequence[object]) -> Values:
        """Every variable's value in another pass."""
        values = dict(zip(self.parameters, parameters, strict=True))
        for (function, arguments), variable in self._derived.items():
            values[variable] = function(*values_of(arguments, values))
        return values


def values_of(arguments: Sequence[Any], values: Values) -> list[Any]:
    return [values[each] if type(each) is Variable else each for each in arguments]


def _gather(*items: object) -> tuple[object, ...]:
    return items


def derive[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a pure function or, if a variable is among its arguments, make a variable of that."""
    if function is not _gather and tuple in map(type, arguments):  # They may hold variables.
        arguments = tuple([derive(_gather, *a) if type(a) is tuple else a for a in arguments])
    for each in arguments:
        if type(each) is Variable:
            variable: Any = each._trace.variable(function, arguments)
            return variable  # type: ignore[no-any-return]
    return function(*arguments)


def traced[**P, Result](function: Callable[P, Result]) -> Callable[P, Result]:
    """Let a pure function take variables, by position. Its other arguments must be hashable."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> Result:
        assert not keywords
        return derive(function, *arguments)

    return call


length = traced(len)
