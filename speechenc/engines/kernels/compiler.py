"""From a kernel function and its arguments to machine code that ggml can call.

An argument's type decides when it is known. Arrays, `Rows`, `int` and `float` are read at run time,
so one compiled kernel serves every shape. Tuples are followed inward. Anything else (flags, enums,
layouts, a `range`) is compiled in.
"""

import ctypes
import hashlib
import struct
import threading
from array import array
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding, ir

from speechenc.engines.kernels.code import Code, Pointer
from speechenc.engines.kernels.instruction_sets import InstructionSet
from speechenc.engines.kernels.values import ADDRESS, F16, F32, F64, I8, I32, I64, Value
from speechenc.engines.native import Node, ggml
from speechenc.files import cache_folder, cached, digest

Kernel = Callable[..., None]

_ELEMENTS = {"e": F16, "f": F32, "i": I32, np.dtype(np.int32).char: I32, "B": I8}
"""By NumPy's letter for the type. That of `int32` is `l` on Windows."""
_HEADER_WORDS = 8  # The task counter has a cache line to itself.
_OWN_OUTPUT = -1


@dataclass(slots=True)
class Rows:
    """Rows in a graph node, whose address is only known when the graph runs."""

    node: Node | None
    """The node that holds them, or `None` for the one being made."""
    stride: int
    element: str = "f"
    offset: int = 0


def encode_arguments(
    arguments: Iterable[Any], words: list[int], sources: list[Node]
) -> tuple[Hashable, ...]:
    """Append the arguments' words and nodes, and return their compile-time signature.

    This runs for every node of every new graph, so it is written for speed.
    """
    kinds: list[Hashable] = []
    for argument in arguments:
        kind: Any = type(argument)
        if kind is int:
            words.append(argument)
        elif kind is Rows:
            words += argument.offset, argument.stride
            kind = (Rows, argument.element, _OWN_OUTPUT if argument.node is None else len(sources))
            if argument.node is not None:
                sources.append(argument.node)
        elif kind is np.ndarray:
            # C's `PyArray_DATA`. Each of Python's ways to it takes ten times as long.
            address = ctypes.c_int64.from_address(id(argument) + object.__basicsize__).value
            words += address, argument.strides[0] if argument.ndim > 1 else 0
            kind = (kind, argument.dtype.char)
        elif kind is float:
            words += struct.unpack("q", struct.pack("d", argument))
        elif isinstance(argument, tuple):
            kind = (kind, *encode_arguments(argument, words, sources))
        else:
            kind = argument
        kinds.append(kind)
    return tuple(kinds)


class Call:
    """A compiled kernel with its arguments, laid out as words for ggml's `userdata`."""

    def __init__(self, isa: InstructionSet, kernel: Kernel, arguments: dict[str, object]) -> None:
        self.name = kernel.__name__
        self.sources: list[Node] = []
        self._arguments = arguments  # The words point into its arrays.
        words = [0] * _HEADER_WORDS
        kinds = encode_arguments(arguments.values(), words, self.sources)
        self.function = _compiled(isa, kernel, (tuple(arguments), kinds))
        self.words = array("q", words)
        self.userdata = self.words.buffer_info()[0]

    def __call__(self) -> None:
        """Run on this thread, outside any graph. Only arrays may be arguments then."""
        self.function(None, 0, 1, self.userdata)


def _decode(signature: Any, words: Iterator[Pointer], output: Pointer) -> object:
    """The inverse of `encode_arguments`, in the kernel's code."""
    if signature is int:
        return next(words).load()
    if signature is float:
        return next(words).of(F64).load().to(F32)
    if not isinstance(signature, tuple):
        return signature
    kind, *details = signature
    if kind is np.ndarray:
        return Pointer(next(words).of(ADDRESS).load(), _ELEMENTS[details[0]], next(words).load())
    if kind is Rows:
        element, source = details
        node = output
        if source != _OWN_OUTPUT:
            node = Pointer(((node + ggml.ggml_tensor.src.offset).of(ADDRESS) + source).load(), I8)
        data = Pointer((node + ggml.ggml_tensor.data.offset).of(ADDRESS).load(), I8)
        return Pointer((data + next(words).load()).address, _ELEMENTS[element], next(words).load())
    items = [_decode(item, words, output) for item in details]
    return tuple(items) if kind is tuple else kind(*items)


def _write(isa: InstructionSet, kernel: Kernel, signature: Any, name: str) -> str:
    module = ir.Module()
    function = ir.Function(
        module, ir.FunctionType(ir.VoidType(), [ADDRESS, I32, I32, ADDRESS]), name
    )
    function.attributes.add("nounwind")
    node, _, threads, userdata = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    body = function.append_basic_block()
    builder.branch(body)  # The entry block is kept for `Code.scratch`.
    builder.position_at_end(body)
    code = Code(builder, isa, userdata, threads)
    first = Pointer(Value(code, userdata), I64) + _HEADER_WORDS
    words = (first + index for index in range(2**31))
    output = Pointer(Value(code, node), I8)
    arguments = {key: _decode(item, words, output) for key, item in zip(*signature, strict=True)}
    kernel(code, **arguments)
    builder.ret_void()
    return str(module)


def _machine(isa: InstructionSet) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    target = binding.Target.from_triple(binding.get_process_triple())
    # The default code model for a JIT lets constants lie gigabytes from their code, as they may.
    return target.create_target_machine(features=isa.llvm_features, opt=2, jit=True)


def _object_code(isa: InstructionSet, source: str) -> bytes:
    machine, module = _machine(isa), binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


@cache
def version() -> str:
    """A digest of what shapes machine code and panels: all of `engines`, and its libraries."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [hashlib.sha256(path.read_bytes()).digest() for path in paths]
    libraries = [library.__version__ for library in (llvmlite, ggml, np)]  # NumPy fits `exp2`.
    return digest(binding.get_process_triple(), libraries, sources)


@cache
def _linker(isa: InstructionSet) -> Any:
    """The JIT that holds an instruction set's kernels for as long as the process lives."""
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(isa))


_linking = threading.Lock()


@cache
def _compiled(isa: InstructionSet, kernel: Kernel, signature: Hashable) -> Any:
    name = f"{kernel.__name__}_{digest(kernel.__module__, isa.name, signature)}"

    def compile_to(path: Path) -> None:
        path.write_bytes(_object_code(isa, _write(isa, kernel, signature, name)))

    path = cached(cache_folder() / "kernels" / version() / f"{name}.o", compile_to)
    with _linking:
        linker = _linker(isa)
        # Another engine's thread may have come first, and LLVM aborts on a second copy.
        if not linker.get_function_address(name):
            linker.add_object_file(binding.ObjectFileRef.from_data(path.read_bytes()))
            linker.finalize_object()
        return ctypes.cast(linker.get_function_address(name), ggml.ggml_custom_op_t)
