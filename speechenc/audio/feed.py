"""Samples that come at their own pace: telling whether they are live, and never losing any.

A stream of live samples holds an empty piece, a *lull*, wherever its reader has caught up. That is
the moment to give results. A second lull in a row says that the source has stalled.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from speechenc import forks
from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import BLOCK_SECONDS
from speechenc.errors import AudioError, CancelledError, thread_refused
from speechenc.options import AudioOptions

LULL: Floats = np.zeros(0, np.float32)

_LIVE_SPEED = 8
"""Times real time. A source that is slower than this is live."""
_CATCHING_UP = 2
"""Times real time, at which a live source is still read however much is waiting."""

# In seconds.
_POLL = 0.05
_EVIDENCE, _HICCUP = 0.75, 0.5
_STALL = 1.0
_AHEAD = 16
_BEHIND = 5.0

_BYTES_A_SECOND = 4 * SAMPLE_RATE

_log = logging.getLogger("speechenc")


class _Backlog:
    """A queue of samples that goes to disk once it is long."""

    def __init__(self) -> None:
        self._older, self._newer, self._bytes = self._file(), self._file(), 0

    @staticmethod
    def _file() -> IO[bytes]:
        return SpooledTemporaryFile(2 * _AHEAD * _BYTES_A_SECOND, buffering=0)

    @property
    def seconds(self) -> float:
        return self._bytes / _BYTES_A_SECOND

    def put(self, samples: Floats) -> None:
        data = samples.tobytes()
        while data:
            written = self._newer.write(data)
            data, self._bytes = data[written:], self._bytes + written

    def take(self) -> Floats:
        size = BLOCK_SECONDS * _BYTES_A_SECOND
        if not (data := self._older.read(size)):
            self._older.close()
            self._older, self._newer = self._newer, self._file()
            self._older.seek(0)
            data = self._older.read(size)
        self._bytes -= len(data)
        return np.frombuffer(data, np.float32, len(data) // 4)

    def close(self) -> None:
        self._older.close()
        self._newer.close()


class Pace:
    """Tells a recorder from `cat`, by how long it keeps its reader waiting.

    Audio that came fast is soon forgotten: a recorder also has a backlog at the start.
    """

    def __init__(self) -> None:
        self.is_slow = False
        self.is_sized = False
        """Whether its length is known, as a download's is. One stall then proves nothing."""
        self._owed = self.waited = 0.0

    def wait(self, seconds: float) -> None:
        self.waited += seconds
        if not self.is_sized or self.waited <= _HICCUP:
            self._owed += seconds
        self.is_slow = self.is_slow or self._owed >= _EVIDENCE

    def receive(self, seconds: float) -> None:
        self._owed, self.waited = max(self._owed - seconds / _LIVE_SPEED, 0), 0.0


class NestedEvent(threading.Event):
    """An event that also counts as set when an outer one is."""

    def __init__(self, outer: threading.Event | None) -> None:
        super().__init__()
        self._outer = outer

    def is_set(self) -> bool:
        return super().is_set() or bool(self._outer and self._outer.is_set())


class Feed:
    """Reads a source on a thread of its own, so that a recorder never has to wait for the model."""

    def __init__(self, name: str, options: AudioOptions, live: bool | None) -> None:
        self._name, self._cancel, self._live = name, options.cancel, live
        self.stop, self.pace = NestedEvent(options.stop), Pace()
        self._backlog, self._change = _Backlog(), threading.Condition()
        self._has_ended = self._is_closed = False
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        self._recorded, self._told = 0.0, _BEHIND / 2
        """Seconds that the source took since the last lull, and the backlog last warned of."""

    def is_live(self) -> bool:
        return self.pace.is_slow if self._live is None else self._live

    def start(self, source: Callable[[], Generator[Floats]]) -> None:
        """Returns once there are samples, or none will come. The source must heed `stop`."""
        thread = threading.Thread(target=self._fill, args=[source], name="speechenc-feed")
        thread.daemon = True
        try:
            thread.start()
        except RuntimeError as error:
            raise thread_refused(error) from error
        self._thread, unheeded = thread, 0.0
        while (waited := self._wait()) and unheeded < _STALL:
            unheeded += waited * self.stop.is_set()
        if not self._backlog.seconds:
            self.check()

    def pieces(self) -> Iterator[Floats]:
        """The samples, with lulls once they are live. An error in live ones waits for `check`."""
        unseen, lulls, unheeded = 0.0, 0, 0.0
        while unheeded < _STALL:  # The caller's own iterator or file may not return.
            with self._change:
                piece = self._backlog.take() if self._backlog.seconds else None
                if piece is None and self._has_ended:
                    break
                self._change.notify_all()
            if piece is not None:
                self.pace.receive(seconds := len(piece) / SAMPLE_RATE)
                unseen, lulls = unseen + seconds, 0
                yield piece
            elif self.is_live() and self._is_lull(lulls, unseen):
                unseen, lulls, self._recorded = 0.0, lulls + 1, 0.0
                yield LULL
            else:
                self.pace.wait(waited := self._wait())
                unheeded += waited * self.stop.is_set()
        if not self.is_live():
            self.check()

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        self.stop.set()
        with self._change:
            self._is_closed = True
            self._backlog.close()
            self._change.notify_all()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join(_STALL)

    def _is_lull(self, lulls: int, unseen: float) -> bool:
        if lulls:
            return lulls == 1 and self.pace.waited >= _STALL
        return unseen + self.pace.waited >= _POLL

    def _wait(self) -> float:
        """Wait a moment for samples, and return the seconds; 0 if there is nothing to wait for."""
        if self._cancel and self._cancel.is_set():
            raise CancelledError(f"{self._name}: cancelled")
        began = time.perf_counter()
        with forks.allowed(), self._change:
            if self._backlog.seconds or self._has_ended:
                return 0
            self._change.wait(_POLL)
        # A process that was suspended has not been kept waiting.
        return min(max(time.perf_counter() - began, 1e-9), 2 * _POLL)

    def _fill(self, source: Callable[[], Generator[Floats]]) -> None:
        try:
            with closing(source()) as pieces:
                asked = math.inf
                for piece in pieces:
                    self._recorded += max(time.perf_counter() - asked, 0)
                    if not self._put(piece):
                        break
                    self._warn_if_behind()
                    asked = time.perf_counter()
        except BaseException as error:
            self._error = error
        finally:
            with self._change:
                self._has_ended = True
                self._change.notify_all()

    def _put(self, piece: Floats) -> bool:
        """Add to the backlog, and wait until more may be read. Returns whether more is wanted."""
        with self._change:
            if self._is_closed:
                return False
            try:
                self._backlog.put(piece)
            except OSError as error:
                cause = f"cannot keep the audio that waits for the model: {error.strerror}"
                raise AudioError(f"{self._name}: {cause}") from error
            self._change.notify_all()
            is_urgent = self._live or self.pace.is_slow
            longest = len(piece) / SAMPLE_RATE / _CATCHING_UP if is_urgent else None
            self._change.wait_for(
                lambda: self._is_closed or self._backlog.seconds < _AHEAD, longest
            )
            return not self._is_closed

    def _warn_if_behind(self) -> None:
        """A burst, or a source that is not paced, makes a backlog through no fault of the model."""
        behind = self._backlog.seconds
        if (self._live or self.pace.is_slow) and self._recorded > _BEHIND < behind > 2 * self._told:
            self._told = behind
            remedy = "nothing is dropped, but a smaller model would keep up"
            _log.warning("%s: the model is %.0f s behind; %s", self._name, behind, remedy)
