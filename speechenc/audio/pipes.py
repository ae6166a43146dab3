"""Inputs that cannot seek and may never end: pipes, FIFOs and sockets."""

import os
import queue
import select
import stat
import threading
from collections.abc import Callable
from contextlib import closing, suppress

from speechenc import forks
from speechenc.audio.blocks import Block, Blocks
from speechenc.errors import thread_refused

_POLL_SECONDS = 0.05
_BLOCKS_AHEAD = 8
_LAST_BYTES = 2**16
"""The bytes that a pipe holds. That much is still read after a stop, being recorded before."""


def is_pipe(path: str | int) -> bool:
    try:
        mode = os.stat(0 if path == "-" else path).st_mode  # noqa: PTH116 (a descriptor too)
    except (OSError, ValueError):
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _is_readable(descriptor: int) -> bool:
    """Whether data or the end comes within a moment."""
    try:
        return bool(select.select([descriptor], [], [], _POLL_SECONDS)[0])
    except ValueError:  # It ends at descriptor 1023. Only `select` is dependable on macOS's FIFOs.
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        return bool(poll.poll(1000 * _POLL_SECONDS))


class Pipe:
    """A file for FFmpeg that can be made to end while its writer is silent, or carries on."""

    def __init__(self, descriptor: int, stop: threading.Event | None) -> None:
        self._descriptor, self.stop = descriptor, stop or threading.Event()
        self._unread, self._last_bytes = b"", _LAST_BYTES
        self.is_abandoned = False

    def peek(self, size: int) -> bytes:
        while len(self._unread) < size and (data := self._wait_for(size - len(self._unread))):
            self._unread += data
        return self._unread

    def read(self, size: int) -> bytes:
        data, self._unread = self._unread[:size], self._unread[size:]
        return data or self._wait_for(size)

    def _wait_for(self, size: int) -> bytes:
        while not self.is_abandoned and self._last_bytes > 0:
            is_stopping = self.stop.is_set()
            if _is_readable(self._descriptor):
                data = os.read(self._descriptor, size)
                self._last_bytes -= len(data) if is_stopping else 0
                return data
            if is_stopping:
                self._last_bytes = 0
        return b""

    def read_ahead(self, decode: Callable[[], Blocks]) -> Blocks:
        """Decode on a thread, so that a recorder is never kept waiting while the model runs.

        It also keeps Ctrl-C out of FFmpeg's call to `read`, which would swallow it.
        """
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
                return ready.get()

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
