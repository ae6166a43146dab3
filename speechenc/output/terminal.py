"""Keeping what a terminal would obey out of the results that it shows."""

import codecs
import io
import re
from typing import IO, Any, cast

_CONTROLS = re.compile("[\0-\b\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""All but the tab and the line feed, and those that reorder the text around them."""


def escaped(text: str) -> str:
    """Text with its controls spelled as JSON does, so that JSON keeps its meaning."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _Escaping(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def write(self, data: Any) -> int:
        self._file.write(escaped(self._decoder.decode(whole := bytes(data))).encode())
        self._file.flush()
        return len(whole)

    def isatty(self) -> bool:
        return True


def guarded(file: IO[bytes]) -> IO[bytes]:
    """The file itself or, for a terminal, one that escapes what is written to it."""
    return cast(IO[bytes], _Escaping(file)) if file.isatty() else file
