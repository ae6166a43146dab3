"""Inputs that cannot seek and may never end: pipes, FIFOs and sockets."""

import os
import queue
import stat
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from speechenc import forks
from speechenc.audio.blocks import Block, Blocks
from speechenc.errors import thread_refused
from speechenc.system import is_pipe_by_name, is_readable, next_in, status_of

_POLL_SECONDS = 0.05
_PATIENCE = 0.2
"""Seconds in all that a writer may need for its next bytes, before they are not waited for."""
_BLOCKS_AHEAD = 8
_LAST_BYTES = 2**16
"""The bytes that a pipe holds. That much is still read after a stop, being recorded before."""


def is_pipe(path: str | int) -> bool:
    if status := status_of(0 if path == "-" else path):
        return stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)
    return is_pipe_by_name(path)


class Pipe:
    """A file for FFmpeg that can be made to end while its writer is silent, or carries on."""

    def __init__(self, descriptor: int, stop: threading.Event | None) -> None:
        self._descriptor, self.stop = descriptor, stop or threading.Event()
        self._unread, self._last_bytes = b"", _LAST_BYTES
        self._patience = _PATIENCE
        self.is_abandoned = False
        self.is_dry = False
        """Whether the last read took all that the writer has for now."""

    def peek(self, size: int) -> bytes:
        while len(self._unread) < size and (data := self._wait_for(size - len(self._unread))):
            self._unread += data
        return self._unread

    def read(self, size: int) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        return data or self._wait_for(size)

    def _has_more(self) -> bool:
        began = time.perf_counter()
        has_more = is_readable(self._descriptor, self._patience)
        self._patience = max(self._patience - (time.perf_counter() - began), 0)
        return has_more

    def _wait_for(self, size: int) -> bytes:
        while not self.is_abandoned and self._last_bytes > 0:
            is_stopping = self.stop.is_set()
            if is_readable(self._descriptor, _POLL_SECONDS):
                data = os.read(self._descriptor, size)
                self._last_bytes -= len(data) if is_stopping else 0
                self.is_dry = not self._has_more()
                return data
            if is_stopping:
                self._last_bytes = 0
        return b""

    def read_ahead(self, decode: Callable[[], Blocks]) -> Blocks:
        """Decode on a thread, to keep Ctrl-C out of FFmpeg's `read`, which would swallow it."""
        ready: queue.Queue[Block | Exception | None] = queue.Queue(_BLOCKS_AHEAD)

        def fill() -> None:
            try:
                with closing(decode()) as blocks:
                    for block in blocks:
                        if self.is_abandoned:
                            break
                        ready.put(block)
                ready.put(None)
            except Exception as error:
                ready.put(error)

        def take() -> Block | Exception | None:
            with forks.allowed():
                return next_in(ready)

        thread = threading.Thread(target=fill, name="speechenc-input", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            raise thread_refused(error) from error
        try:
            while (item := take()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.is_abandoned = True
            with suppress(queue.Empty):
                while True:
                    ready.get_nowait()
            thread.join(1)
