"""The nodes of a lowered pass, kept so that they can be bound to the shapes of the next.

A kernel reads its shapes at run time, so binding only writes new sizes into the nodes, and new
numbers and addresses into their arguments. Between passes a plan holds no activations or caches.
"""

import ctypes
from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines.graph import Arena, Graph
from speechenc.engines.kernels.compiler import Call, Kernel, Rows, encode_arguments
from speechenc.engines.kernels.instruction_sets import InstructionSet
from speechenc.engines.native import Node, ggml
from speechenc.engines.tensor import Tensor
from speechenc.engines.tuned.outline import Outline
from speechenc.engines.tuned.tracing import Trace, Values, Variable, derive, values_of

FLOAT = 4

_NODE_TYPE: Any = ctypes.POINTER(ggml.ggml_tensor)
_WORD = 8
_NODE_WORDS = ctypes.c_char * ctypes.sizeof(ggml.ggml_tensor)
_BUFFER, _SHAPE, _DATA = (
    getattr(ggml.ggml_tensor, name).offset // _WORD for name in ("buffer", "ne", "data")
)


def _shape(rows: int, stride: int) -> array[int]:
    """A node's `ne` and `nb`, which follow each other."""
    return array("q", (stride // FLOAT, rows, 1, 1, FLOAT, stride, rows * stride, rows * stride))


def _own_rows(stride: int, element: str, offset: int) -> Rows:
    return Rows(None, stride, element, offset)


class Plan:
    """A `Launcher` fills one as it lowers the stand-ins of a pass, and then calls `finish`."""

    def __init__(self, isa: InstructionSet, outline: Outline) -> None:
        self._isa, self._arena, self._trace = isa, Arena(), Trace(outline.parameters)
        self.tensors = outline.stand_ins(self._trace.parameters)
        """The outputs. Through them the weights stay alive, whose identities are in the key."""
        self._outputs: list[Node] = []
        self._inputs: list[Node] = []
        self._constants: list[tuple[Node, Any]] = []
        self._refreshers: set[tuple[Callable[..., None], tuple[object, ...]]] = set()
        self._calls: list[Call] = []
        self._shaped: dict[Any, list[memoryview]] = defaultdict(list)
        """The words of the nodes that have each shape."""
        self._readers: dict[Variable, list[tuple[array[int], int]]] = defaultdict(list)
        """Where each argument lies among the words of the calls."""
        self._compiled_in: dict[Variable, Hashable] = {}

    def input(self, tensor: Tensor) -> Node:
        self._inputs.append(node := self._leaf(tensor))
        return node

    def constant(self, tensor: Tensor, values: Floats) -> Node:
        node = self._leaf(tensor)
        ggml.ggml_set_output(node)  # The allocator recycles inputs that are not also outputs.
        self._constants.append((node, values))
        return node

    def _leaf(self, tensor: Tensor) -> Node:
        node = self._arena.leaf(ggml.GGML_TYPE_F32, (1,))
        ggml.ggml_set_input(node)
        return self._with_shape(node, tensor.rows, tensor.width * FLOAT)

    def before_each_run(self, function: Callable[..., None], *arguments: object) -> None:
        """Have a function called with the arguments' values: once, however many ask for it."""
        self._refreshers.add((function, arguments))

    def launch(self, kernel: Kernel, rows: int, stride: int, arguments: dict[str, object]) -> Node:
        """A node that a kernel fills, with `rows` rows of `stride` bytes."""
        runs: list[list[Any]] = [[]]
        examples = dict(zip(arguments, self._examples(arguments.values(), runs), strict=True))
        self._calls.append(call := Call(self._isa, kernel, examples))
        words: list[int] = []
        for variable, *run in reversed(runs[1:]):  # A call's words end with its arguments'.
            encode_arguments(run, words, [])
            self._readers[variable].append((call.words, len(call.words) - len(words)))
        sources = (_NODE_TYPE * len(call.sources))(*call.sources)
        node = self._arena.make(
            ggml.ggml_custom_4d,
            *(ggml.GGML_TYPE_F32, 1, 1, 1, 1, sources, len(sources)),
            *(call.function, ggml.GGML_N_TASKS_MAX, call.userdata),
        )
        node[0].name = call.name.encode()
        return self._with_shape(node, rows, stride)

    def _examples(self, arguments: Iterable[Any], runs: list[list[Any]]) -> list[Any]:
        """Arguments of the same kinds without variables.

        Each variable begins a run, which then gets its example and all up to the next variable.
        """
        examples = []
        for argument in arguments:
            if type(argument) is Variable:
                runs.append([argument])
                argument = self._example(argument)
            elif type(argument) is Rows and isinstance(cast(object, argument.stride), Variable):
                runs.append([derive(_own_rows, argument.stride, argument.element, argument.offset)])
                self._example(runs[-1][0])
                argument = replace(argument, stride=0)
            elif isinstance(argument, tuple):
                examples.append(getattr(argument, "_make", tuple)(self._examples(argument, runs)))
                continue
            examples.append(argument)
            runs[-1].append(argument)
        return examples

    def _example(self, variable: Variable) -> object:
        """Its value, but no array that a call would keep alive. Notes what is compiled in of it."""
        value = self._trace.values[variable]
        if variable not in self._compiled_in:
            self._compiled_in[variable] = encode_arguments([value], [], [])
        return np.empty(0, value.dtype) if type(value) is np.ndarray else value

    def _with_shape(self, node: Node, rows: int, stride: int) -> Node:
        words = memoryview(_NODE_WORDS.from_address(ctypes.addressof(node[0]))).cast("B").cast("q")
        self._shaped[rows, stride].append(words)
        return node

    def finish(self, outputs: Sequence[Node]) -> None:
        self._outputs = list(outputs)
        self._trace.values.clear()

    def bind(self, graph: Graph, outline: Outline) -> list[Node] | None:
        """Make the nodes those of a pass with the same outline, and give its outputs.

        Gives `None` if its shapes call for other kernels. Any earlier graph is spoilt.
        """
        values = self._trace.evaluate(outline.parameters)
        if not self._write_arguments(values):
            return None
        for sizes, nodes in self._shaped.items():
            shape = _shape(*values_of(sizes, values))
            stop = _SHAPE + len(shape)
            for node in nodes:
                node[_SHAPE:stop] = shape
                node[_BUFFER] = node[_DATA] = 0  # For the allocator to place it anew.
        graph.adopt(self._arena, values)
        graph.inputs.update(zip(outline.inputs, self._inputs, strict=True))
        graph.constants += [(node, values[variable]) for node, variable in self._constants]
        for function, arguments in self._refreshers:
            graph.before_each_run.append(partial(function, *values_of(arguments, values)))
        return self._outputs

    def _write_arguments(self, values: Values) -> bool:
        for variable, readers in self._readers.items():
            words: list[int] = []
            if encode_arguments([values[variable]], words, []) != self._compiled_in[variable]:
                return False
            for offset, word in enumerate(words):
                for target, place in readers:
                    target[place + offset] = word
        return True

    def close(self) -> None:
        self._arena.close()
