"""Arrays that grow along their frames axis, held on disk until their length is known."""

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


def waiting_file(folder: Path | None, in_memory: int = _IN_MEMORY) -> IO[bytes]:
    """A nameless file that only goes to disk once it is large."""
    return tempfile.SpooledTemporaryFile(in_memory, dir=str(folder) if folder else None)


def copy_whole(file: IO[bytes], target: IO[bytes]) -> None:
    file.seek(0)
    shutil.copyfileobj(file, target, _COPY_BYTES)


class Spool(ExitStack):
    """Files put all of one layer before the next, so each layer waits in a file of its own."""

    def __init__(self, folder: Path | None, frames_axis: int) -> None:
        super().__init__()
        self._folder, self._axis = folder, frames_axis
        self._layers: list[IO[bytes]] = []
        self.shape: tuple[int, ...] = ()
        self.dtype: np.dtype[Any] = np.dtype(np.float32)

    def append(self, values: NDArray[Any]) -> None:
        shape, layers = list(values.shape), values if values.ndim + self._axis else [values]
        if self.shape:
            shape[self._axis] += self.shape[self._axis]
        self.shape, self.dtype = tuple(shape), values.dtype
        self._layers = self._layers or [self._new_file(_IN_MEMORY // len(layers)) for _ in layers]
        for file, layer in zip(self._layers, layers, strict=True):
            file.write(np.ascontiguousarray(layer).ravel().data)

    def _new_file(self, in_memory: int) -> IO[bytes]:
        return self.enter_context(waiting_file(self._folder, in_memory))

    def copy_to(self, target: IO[bytes]) -> None:
        for file in self._layers:
            copy_whole(file, target)

    def layers(self) -> Iterator[Iterator[NDArray[Any]]]:
        """For each layer, runs of its frames."""
        frame_shape = self.shape[self._axis :][1:]
        frame_bytes = int(np.prod(frame_shape)) * self.dtype.itemsize

        def runs(file: IO[bytes]) -> Iterator[NDArray[Any]]:
            file.seek(0)
            while data := file.read((_COPY_BYTES // frame_bytes + 1) * frame_bytes):
                yield np.frombuffer(data, self.dtype).reshape(-1, *frame_shape)

        return map(runs, self._layers)
