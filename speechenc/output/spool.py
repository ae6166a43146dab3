"""Arrays that grow along their frames axis, held on disk until their length is known."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_IN_MEMORY = 2**21
_COPY_BYTES = 2**20


def waiting_file(folder: Path | None) -> IO[bytes]:
    """A nameless file that only goes to disk once it is large."""
    return tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder) if folder else None)


def copy_whole(file: IO[bytes], target: IO[bytes]) -> None:
    file.seek(0)
    shutil.copyfileobj(file, target, _COPY_BYTES)


class Spool(ExitStack):
    """An array that is appended to piece by piece, and read back layer by layer."""

    def __init__(self, folder: Path | None, frames_axis: int) -> None:
        super().__init__()
        self._file, self._axis = self.enter_context(waiting_file(folder)), frames_axis
        self._piece_sizes: list[int] = []
        self.shape: tuple[int, ...] = ()
        self.dtype: np.dtype[Any] = np.dtype(np.float32)

    def append(self, values: NDArray[Any]) -> None:
        shape = list(values.shape)
        if self.shape:
            shape[self._axis] += self.shape[self._axis]
        self.shape, self.dtype = tuple(shape), values.dtype
        if values.size:
            self._piece_sizes.append(self._file.write(np.ascontiguousarray(values).ravel().data))

    def copy_to(self, target: IO[bytes]) -> None:
        for runs in self.layers():
            for run in runs:
                target.write(run.ravel().data)

    def layers(self) -> Iterator[Iterator[NDArray[Any]]]:
        """For each layer, runs of its frames."""
        count, frame_shape = math.prod(self.shape[: self._axis]), self.shape[self._axis :][1:]
        frame_bytes = math.prod(frame_shape) * self.dtype.itemsize
        most = (_COPY_BYTES // frame_bytes + 1) * frame_bytes

        def runs(layer: int) -> Iterator[NDArray[Any]]:
            piece_start = 0
            for piece_size in self._piece_sizes:
                size = piece_size // count
                for done in range(0, size, most):
                    self._file.seek(piece_start + layer * size + done)
                    data = self._file.read(min(most, size - done))
                    yield np.frombuffer(data, self.dtype).reshape(-1, *frame_shape)
                piece_start += piece_size

        return map(runs, range(count))
