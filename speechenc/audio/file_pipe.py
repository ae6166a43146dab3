"""A caller's open file in the part of a pipe."""

import threading

from speechenc.audio.open_files import OpenFile
from speechenc.audio.pipes import Pipe


class FilePipe(Pipe):
    """Reads through the object, which may hold a buffer or speak HTTP over its descriptor."""

    def __init__(self, file: OpenFile, stop: threading.Event | None) -> None:
        super().__init__(-1, stop)
        self._file = file

    def _wait_for(self, size: int) -> bytes:
        data = b"" if self.is_abandoned or self.stop.is_set() else self._file.read(size)
        self.is_dry = len(data) < size
        return data
