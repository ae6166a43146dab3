"""Memory-mapped files, and noticing when one is written to while it is in use.

A mapping follows its file, so `cp` over a model changes the weights of every process that runs it.
"""

import mmap
import os
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from speechenc.errors import ModelError
from speechenc.system import read_at, stamp

_SPOTS, _SPOT_BYTES = 16, 4096
_BLOCK_BYTES = 2**20


def sample_checksum(descriptor: int, size: int) -> int:
    """The CRC-32 of a small file, or of spots spread from a large one's start to its end."""
    if size <= _SPOTS * _SPOT_BYTES:
        return zlib.crc32(read_at(descriptor, size, 0))
    starts = (number * (size - _SPOT_BYTES) // (_SPOTS - 1) for number in range(_SPOTS))
    return zlib.crc32(b"".join(read_at(descriptor, _SPOT_BYTES, start) for start in starts))


def blocks_of(descriptor: int) -> Iterator[bytes]:
    """All of a file, whatever its position."""
    position = 0
    while block := read_at(descriptor, _BLOCK_BYTES, position):
        position += len(block)
        yield block


class MappedFile:
    """A file's bytes, read only where they are touched. On Unix it may be replaced or deleted."""

    def __init__(self, path: Path, descriptor: int, stamp: tuple[int, int, int]) -> None:
        self.path, self.stamp, self.descriptor = path, stamp, os.dup(descriptor)
        weakref.finalize(self, os.close, self.descriptor).atexit = False
        size, _, self._ctime = stamp
        self.data = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if size else b"")
        self._sample = sample_checksum(descriptor, size)
        self._has_changed = False

    def has_changed(self) -> bool:
        """Whether it has been written to since it was mapped."""
        size, mtime, ctime = stamp(self.descriptor)
        if (size, mtime) != self.stamp[:2]:
            self._has_changed = True
        elif ctime != self._ctime:
            # A new name, link or mode does this, but so does `cp -p` of a file of the same age.
            self._has_changed |= sample_checksum(self.descriptor, size) != self._sample
            self._ctime = ctime
        return self._has_changed


class Watch:
    """The mapped files that some work depends on."""

    def __init__(self, *files: MappedFile | None) -> None:
        self.files = tuple(filter(None, files))

    def add(self, file: MappedFile) -> None:
        self.files = tuple(dict.fromkeys([*self.files, file]))

    def check(self) -> None:
        for file in self.files:
            if file.has_changed():
                raise ModelError(
                    f"{file.path}: it was written to while in use; start again "
                    "(to replace a model safely, rename the new file over it)"
                )

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Check before and after a block. A change also explains any error within it."""
        self.check()
        try:
            yield
        except Exception:
            self.check()
            raise
        self.check()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Guard a block, and from then on watch whatever it maps."""
        token = _collector.set(self)
        try:
            with self.guarding():
                yield
        finally:
            _collector.reset(token)


_collector: ContextVar[Watch | None] = ContextVar("collector", default=None)
_open_files: weakref.WeakValueDictionary[object, MappedFile] = weakref.WeakValueDictionary()


def mapped(path: Path) -> MappedFile:
    """A file as it is now. Workers share one mapping, which spares descriptors and addresses."""
    with path.open("rb", 0) as opened:
        status, now = os.fstat(opened.fileno()), stamp(opened.fileno())
        state = path, status.st_dev, status.st_ino, now
        if not (file := _open_files.get(state)):
            file = _open_files[state] = MappedFile(path, opened.fileno(), now)
    if watch := _collector.get():
        watch.add(file)
    return file


def changed_files() -> list[MappedFile]:
    files = (reference() for reference in _open_files.valuerefs())
    return [file for file in files if file and file.has_changed()]


@contextmanager
def sources_unchanged() -> Iterator[None]:
    """Raise if a file changes that the block maps, or that the work around it depends on."""
    outer = _collector.get() or Watch()
    with Watch(*outer.files).collecting():
        yield
