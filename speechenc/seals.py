"""Telling whether a cache entry is still as it was written, without reading all of it.

A seal is a hidden file beside the entry, with its stamp and two checksums. While the stamp holds, a
sample is compared. Once anything has touched the entry, all of it is, and the seal is renewed.
"""

import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from speechenc.mapping import blocks_of, sample_checksum
from speechenc.system import stamp

MODEL_NAME = r"[\w-]{0,60}-[0-9a-f]{8}\.\w+"
"""How the entries of a model begin: its name, a digest of its source, and its type."""

_DIGEST = "[0-9a-f]{16}"
_ENTRY = (
    rf"models/{MODEL_NAME}\.v\d+\.({_DIGEST}|seeded)\.gguf"
    rf"|panels/{MODEL_NAME}(\.decoder)?\.[\w-]+\.{_DIGEST}\.bin"
    rf"|{_DIGEST}/\w+_{_DIGEST}\.o"
    rf"|filters/{_DIGEST}\.npy"
    rf"|digests/{_DIGEST}\.txt"
)


def seal_path(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.seal")


def _read_seal(entry: Path) -> list[int] | None:
    """The size, the two times, and the checksums of a sample and of the whole."""
    try:
        with open(seal_path(entry), "rb", 0) as file:  # noqa: PTH123 (unbuffered, for speed)
            line = file.read(256)
    except OSError:
        return None
    return [*map(int, line.split())] if re.fullmatch(rb"(-?\d+ ){4}\d+\n", line) else None


def is_entry(path: Path) -> bool:
    """Whether we wrote it, or would have. The cache may be a folder that has other uses."""
    has_our_name = re.fullmatch(_ENTRY, f"{path.parent.name}/{path.name}", re.ASCII)
    return bool(has_our_name or _read_seal(path)) and not path.is_dir()


def _checksum(descriptor: int) -> int:
    checksum = 0
    for block in blocks_of(descriptor):
        checksum = zlib.crc32(block, checksum)
    return checksum


def _write_seal(entry: Path, *numbers: int) -> None:
    """Half a seal counts as none, and an entry can do without one in a cache that is read-only."""
    with suppress(OSError):
        seal_path(entry).unlink(missing_ok=True)  # It may be another user's.
        with seal_path(entry).open("x", newline="\n") as file:
            print(*numbers, file=file)


def seal(entry: Path) -> None:
    """Vouch for an entry as it is now."""
    with entry.open("rb", 0) as file:
        now = stamp(descriptor := file.fileno())
        _write_seal(entry, *now, sample_checksum(descriptor, now[0]), _checksum(descriptor))


def is_intact(entry: Path, adopts: Callable[[Path], bool] | None = None) -> bool:
    """Whether an entry is there and as it was sealed. `adopts` judges one that has no seal."""
    try:
        if sealed := _read_seal(entry):
            return _matches(entry, *sealed)
        if not (adopts and entry.is_file() and adopts(entry)):
            return False
        if os.access(entry.parent, os.W_OK):
            seal(entry)
    except OSError:
        return False
    return True


def _matches(entry: Path, size: int, mtime: int, ctime: int, sample: int, checksum: int) -> bool:
    with entry.open("rb", 0) as file:
        now = stamp(descriptor := file.fileno())
        if now[0] != size or sample_checksum(descriptor, size) != sample:
            return False
        if now == (size, mtime, ctime):
            return True
        # A container's image keeps only whole seconds, and its seals may be beyond renewing.
        if now[1] // 10**9 == mtime // 10**9 and not os.access(entry.parent, os.W_OK):
            return True
        if _checksum(descriptor) != checksum:
            return False
    _write_seal(entry, *now, sample, checksum)
    return True
