"""Running one kernel for 64-bit Arm under qemu. Its arrays travel through standard input."""

import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from llvmlite import binding

from speechenc.engines.kernels import compiler

_QEMU, _ASSEMBLER, _LINKER = "qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld"
_MEMORY, _SIZE, _WORDS_SIZE = 0x10000000, 1 << 20, 4096
_START = f"""
.global _start, memset
.macro transfer file, call
    mov x0, \\file; mov x1, {_MEMORY}; mov x2, {_SIZE}; mov x8, \\call; svc 0
.endm
_start:
    transfer 0, 63
    mov x2, 1; mov x3, {_MEMORY}; bl kernel
    transfer 1, 64
    mov x0, 0; mov x8, 93; svc 0
memset:
    cbz x2, 1f; sub x2, x2, 1; strb w1, [x0, x2]; b memset
1:  ret
.bss
.space {_SIZE}
"""


def is_available():
    return all(map(shutil.which, (_QEMU, _ASSEMBLER, _LINKER)))


def object_code(isa, kernel, signature):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    with mock.patch.object(binding, "get_process_triple", lambda: "aarch64-linux-gnu"):
        return compiler._object_code(isa, compiler._write(isa, kernel, signature, "kernel"))


@cache
def _program(isa, kernel, signature):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(object_code(isa, kernel, signature))
        subprocess.run([_ASSEMBLER], input=_START, text=True, cwd=folder, check=True)
        link = [_LINKER, f"-Tbss={_MEMORY:x}", "a.out", "kernel.o", "-o", "program"]
        subprocess.run(link, cwd=folder, check=True)
        return Path(folder, "program").read_bytes()


def _arrays(arguments):
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _arrays(argument)
        elif isinstance(argument, np.ndarray):
            yield argument


def run(isa, kernel, arguments):
    """Like `compiler.Call(isa, kernel, arguments)()`, for contiguous arrays."""
    words, memory, places = [0] * compiler._HEADER_WORDS, bytearray(_WORDS_SIZE), {}
    signature = (tuple(arguments), compiler.encode_arguments(arguments.values(), words, []))
    for array in _arrays(arguments.values()):
        places[array.ctypes.data] = _MEMORY + len(memory)
        memory += array.tobytes()
    struct.pack_into(f"{len(words)}q", memory, 0, *(places.get(word, word) for word in words))
    with tempfile.TemporaryDirectory() as folder:
        program, before, after = (Path(folder, name) for name in ("program", "before", "after"))
        program.write_bytes(_program(isa, kernel, signature))
        program.chmod(0o700)
        before.write_bytes(memory)
        with before.open("rb") as stdin, after.open("wb") as stdout:
            subprocess.run([_QEMU, "-cpu", "max", program], stdin=stdin, stdout=stdout, check=True)
        out = arguments["out"]
        start = places[out.ctypes.data] - _MEMORY
        out.flat = np.frombuffer(after.read_bytes(), out.dtype, out.size, start)
