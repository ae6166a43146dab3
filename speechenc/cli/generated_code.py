"""Bytecode for the methods that `dataclasses` writes, kept beside that of the modules.

Python compiles them anew in every process, which is an eighth of a short command.
"""

import dataclasses
import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path
from types import CodeType
from typing import Any

from speechenc.errors import OutputError

_BESIDE_OURS = Path(cache_from_source(__file__)).with_suffix(".dataclasses")


def _read(path: Path) -> dict[str, CodeType]:
    with suppress(OSError, EOFError, ValueError, TypeError):
        if (data := path.read_bytes()).startswith(MAGIC_NUMBER):
            return dict(marshal.loads(data[len(MAGIC_NUMBER) :]))
    return {}


def _write(path: Path, codes: dict[str, CodeType]) -> None:
    from speechenc.files import replacing

    with suppress(OutputError), replacing(path) as draft:
        draft.write_bytes(MAGIC_NUMBER + marshal.dumps(codes))


@contextmanager
def dataclasses_precompiled(path: Path = _BESIDE_OURS) -> Iterator[None]:
    """Look each text up before it is compiled. This is for a process that is wholly ours."""
    codes = _read(path)
    known = len(codes)

    def run(text: str, *namespaces: Any) -> None:
        if text not in codes:
            codes[text] = compile(text, "<string>", "exec")
        exec(codes[text], *namespaces)

    vars(dataclasses)["exec"] = run
    try:
        yield
    finally:
        del vars(dataclasses)["exec"]
        if len(codes) > known and not sys.dont_write_bytecode:
            _write(path, codes)
