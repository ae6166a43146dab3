"""Reading a little-endian binary file front to back, trusting none of its counts."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from speechenc.engines.storage import StorageType, Stored, release_pages
from speechenc.errors import ModelError
from speechenc.mapping import mapped

MOST_ENTRIES = 65_536
"""The most keys, and the most tensors. Real models have at most a few thousand."""


class Cursor:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.position = 0
        try:
            self.mapping = mapped(path)
        except OSError as error:
            raise ModelError(f"{path}: cannot read: {error.strerror}") from error
        self.data = self.mapping.data

    @property
    def left(self) -> int:
        return len(self.data) - self.position

    def damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self.path}: damaged file: {cause}; download or convert it again")

    def take(self, size: int) -> memoryview:
        if not 0 <= size <= self.left:
            raise self.damaged("it is cut short")
        self.position += size
        if self.position % 2**26 < size:  # Reading a header maps megabytes of the tensor after it.
            release_pages(self.data)
        return self.data[self.position - size : self.position]

    def numbers(self, layout: str) -> tuple[Any, ...]:
        """Unpack a `struct` format."""
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def number(self, layout: str) -> Any:
        return self.numbers(layout)[0]

    def count(self, layout: str, what: str, most: int = MOST_ENTRIES) -> int:
        count: int = self.number(layout)
        if not 0 <= count <= most:
            raise self.damaged(f"it claims {count} {what}, and the limit is {most}")
        return count

    def text(self, length_layout: str) -> str:
        return str(self.take(self.number(length_layout)), "utf-8", "replace")

    def shape(self, axes_layout: str, size_layout: str) -> tuple[int, ...]:
        """A count of axes and their sizes, turned from ggml's order into NumPy's."""
        return self.numbers(size_layout * self.count(axes_layout, "axes", 4))[::-1] or (1,)

    def tensor(self, name: str, kind: StorageType | None, shape: tuple[int, ...]) -> Stored:
        if kind is None:
            raise self.damaged(f"tensor {name!r} has a type that this ggml does not know")
        if min(shape) < 1 or not kind.holds(shape):
            raise self.damaged(f"tensor {name!r} has the impossible shape {list(shape)}")
        return Stored(kind, shape, np.frombuffer(self.take(kind.size(shape)), np.uint8))
