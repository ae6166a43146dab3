"""Audio files that come as Python objects: their bytes, or a binary file that is open."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from speechenc.errors import AudioError


class OpenFile:
    """A caller's binary file, from where it stood. One that stood at its end is read whole.

    FFmpeg gets this in its place. It has no `name`, so only the content says what it is.
    """

    def __init__(self, file: Any, label: str | None = None) -> None:
        name = getattr(file, "name", None)
        is_named = isinstance(name, str | os.PathLike) and name
        self.label = label or (f"{name}" if is_named else "the open file")
        """For messages."""
        self._file, self._start, self._home, self._can_seek = file, 0, 0, False
        with self._reading():
            if isinstance(nothing := file.read(0), str):
                raise AudioError(f"{self.label}: it is open as text; open it with 'rb'")
            if not isinstance(nothing, bytes):
                raise AudioError(f"a {type(file).__name__} does not read bytes; give a binary file")
            with suppress(AttributeError):  # As the members of a streamed tar raise.
                self._can_seek = file.seekable()
            if self._can_seek and (position := file.tell()):
                self._home, self._start = position, position if file.read(1) else 0
                file.seek(position)
        if self._start:
            self.label += f" from byte {self._start}"

    @classmethod
    def of_bytes(cls, data: bytes | bytearray | memoryview, label: str | None = None) -> OpenFile:
        return cls(io.BytesIO(bytes(data)), label or "the bytes")

    def in_memory(self) -> OpenFile:
        """A copy, after which the caller's file may be closed or moved on."""
        with self.borrowed():
            return self.of_bytes(b"".join(iter(lambda: self.read(2**20), b"")), self.label)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Go to the start of the audio, and afterwards back to where the file stood."""
        if self._can_seek:
            self.seek(0)
        try:
            yield
        finally:
            if self._can_seek:
                with suppress(OSError, ValueError):  # Closed in the meantime.
                    self._file.seek(self._home)

    def seekable(self) -> bool:
        return self._can_seek

    def read(self, size: int) -> bytes:
        """Up to `size` bytes. A pipe gives those that have come, without waiting for more."""
        is_buffered_pipe = not self._can_seek and isinstance(self._file, io.BufferedReader)
        with self._reading():
            return bytes(self._file.read1(size) if is_buffered_pipe else self._file.read(size))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            with self._reading():
                self._file.seek(0, os.SEEK_END)
        if (position := offset if whence == os.SEEK_SET else self.tell() + offset) < 0:
            return -1  # FFmpeg looks for tags before the start of a short file.
        with self._reading():
            self._file.seek(self._start + position)
        return self.tell()

    def tell(self) -> int:
        with self._reading():
            return int(self._file.tell()) - self._start

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except AudioError:
            raise
        except Exception as error:  # Each kind of file has errors of its own.
            cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            raise AudioError(f"{self.label}: cannot read: {cause}") from error
