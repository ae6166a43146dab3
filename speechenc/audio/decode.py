"""Decoding a file or a pipe with FFmpeg, into blocks on the recording's own timeline."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from av.container import InputContainer

from speechenc.arrays import Floats
from speechenc.audio.blocks import BLOCK_SECONDS, RATES, Block, Blocks, full_scale, name_of
from speechenc.audio.pipes import Pipe, is_pipe
from speechenc.errors import AudioError, UsageError

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_UNKNOWN_SIZE = 0x7FFF0000
"""A program that cannot go back to fill in a WAV's size leaves 0, or at least this."""
_SLACK = 0.15
"""Seconds by which timestamps and stated lengths may be off, with nothing amiss."""
_LONGEST_GAP = 600
"""A longer jump in the timestamps is a clock that was reset, not a silence."""
_LENGTH_IS_GUESSED = ("aac", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts")
_SEEKS_EXACTLY = ("wav", "flac", "aiff", "nistsphere")
"""With PCM or FLAC in them, these give each frame the number of its first sample."""
_PYAV = int(av.__version__.partition(".")[0])
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _PYAV < 19 else {}
"""Before PyAV 19, which dropped this option, a tag that is not UTF-8 would stop the opening."""

_log = logging.getLogger("speechenc")


@dataclass(frozen=True)
class RawFormat:
    """Headerless PCM."""

    encoding: str
    rate: int
    channels: int


def decode(
    path: str | os.PathLike[str],
    raw: RawFormat | None = None,
    stop: threading.Event | None = None,
    offset: float = 0,
) -> Blocks:
    """Setting `stop` ends a pipe as if its writer had closed it.

    Blocks before `offset` may be left out.
    """
    name, is_standard = name_of(path), path == "-"
    try:
        # FFmpeg gets an open file, never a name that it could take for a protocol.
        with open(
            0 if is_standard else path, "rb", 0, closefd=not is_standard, opener=_open
        ) as file:
            if file.isatty():
                raise UsageError(f"{name}: it is a terminal; give a file, or pipe audio in")
            if is_pipe(file.fileno()):
                pipe = Pipe(file.fileno(), stop)
                yield from pipe.read_ahead(lambda: _Decoder(name, pipe, raw).blocks())
            else:
                yield from _Decoder(name, file, raw, offset).blocks()
    except OSError as error:
        raise AudioError(f"{name}: cannot read: {error.strerror}") from error


def _open(path: str, flags: int) -> int:
    """Opening a FIFO would wait for its writer, with no way to stop."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    os.set_blocking(descriptor, True)
    return descriptor


class _Decoder:
    def __init__(self, name: str, file: Any, raw: RawFormat | None, offset: float = 0) -> None:
        self._name, self._file, self._raw, self._offset = name, file, raw, offset
        self._is_pipe = isinstance(file, Pipe)
        # With no protocol allowed, a playlist can open nothing.
        self._options = {"protocol_whitelist": "none"}
        self._is_cut = self._is_unsized = False
        self._fault: av.FFmpegError | None = None

    def blocks(self) -> Blocks:
        if raw := self._raw:
            self._options |= {"sample_rate": str(raw.rate), "ch_layout": f"{raw.channels}C"}
        else:
            self._check_wav_header()
        try:
            encoding = raw.encoding if raw else None
            with av.open(self._file, "r", encoding, self._options, **_LENIENT_TAGS) as file:
                yield from self._track_blocks(file)
        except av.FFmpegError as error:
            raise AudioError(
                f"{self._name}: not audio that can be decoded ({error.strerror})"
            ) from error

    def _check_wav_header(self) -> None:
        """FFmpeg reads RIFX as noise, and does not tell when a WAV is shorter than it says."""
        head = self._file.peek(8) if self._is_pipe else os.pread(self._file.fileno(), 8, 0)
        if not head:
            raise AudioError(f"{self._name}: it is empty")
        if head.startswith(b"RIFX"):
            raise AudioError(
                f"{self._name}: big-endian WAV (RIFX) is not supported; convert it with sox"
            )
        if head.startswith(b"RIFF"):
            # Searching all of a short clip for a codec hidden in its PCM takes 3 ms.
            self._options["max_probe_packets"] = "1"
            stated, size = (
                int.from_bytes(head[4:], "little"),
                os.fstat(self._file.fileno()).st_size if not self._is_pipe else None,
            )
            self._is_unsized = not 0 < stated < _UNKNOWN_SIZE
            self._is_cut = size is not None and not self._is_unsized and size < stated
            if self._is_unsized and (size is None or size > stated + 8):
                self._options["ignore_length"] = "1"

    def _track_blocks(self, container: InputContainer) -> Iterator[Block]:
        track = container.streams.best("audio") or next(iter(container.streams.audio), None)
        if track is None:
            raise AudioError(f"{self._name}: it has no audio track")
        if track.codec_context is None:
            raise AudioError(
                f"{self._name}: FFmpeg has no decoder for its {container.format.name} audio"
            )
        origin, length = (container.start_time or 0) / av.time_base, self._length(container, track)
        has_sought = self._seek(container, track, length)
        start, end = 0.0 if has_sought else None, None
        for samples, rate, time in _gathered(self._frames(container, track), origin, has_sought):
            if rate not in RATES:
                raise AudioError(f"{self._name}: its sample rate, {rate} Hz, cannot be right")
            start, end = time if start is None else start, time + len(samples) / rate
            yield Block(samples, rate, time, length and start + length)
        if start is not None and end is not None:
            self._note_damage(start, end, length)
        elif self._is_pipe and "mp4" in container.format.name:
            raise AudioError(
                f"{self._name}: an MP4 with its index at the end cannot be piped; give its path"
            )
        elif self._fault:
            raise self._fault

    def _seek(self, container: InputContainer, track: Any, length: float | None) -> bool:
        """Else each segment of a long recording would cost all that comes before it."""
        is_exact = container.format.name in _SEEKS_EXACTLY and not container.start_time
        is_plain = track.codec_context.name.startswith(("pcm_", "flac"))
        if not (is_exact and is_plain and length and BLOCK_SECONDS < self._offset < length):
            return False
        try:
            container.seek(int(self._offset / track.time_base) - 1, stream=track)
        except av.FFmpegError:
            return False
        return True

    def _length(self, container: InputContainer, track: av.stream.Stream) -> float | None:
        """The seconds that the header promises, where it does."""
        kind = container.format.name
        lacks_header = kind == "mp3" and not track.start_time
        if kind in _LENGTH_IS_GUESSED or lacks_header or (self._is_unsized and self._is_pipe):
            return None
        if track.duration and track.time_base:
            return float(track.duration * track.time_base)
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", track.metadata.get("DURATION", "")):
            # Matroska gives where each track ends.
            end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
            return end - float((track.start_time or 0) * (track.time_base or 0))
        if container.duration and len(container.streams) == 1:
            return (container.duration - (container.start_time or 0)) / av.time_base
        return None

    def _frames(self, container: InputContainer, track: Any) -> Iterator[av.AudioFrame]:
        try:
            for packet in container.demux(track):
                try:
                    yield from packet.decode()
                except av.FFmpegError as error:
                    self._fault = error
        except av.FFmpegError as error:
            self._fault = error

    def _note_damage(self, start: float, end: float, length: float | None) -> None:
        if self._is_pipe and (self._file.is_abandoned or self._file.stop.is_set()):
            return
        if self._is_cut or (length and end - start < length - _SLACK):
            _log.warning("%s: cut off at %.2f s; using what is there", self._name, end)
        elif self._fault:
            _log.warning("%s: damaged or cut off; using what could be decoded", self._name)


def _gathered(
    frames: Iterator[av.AudioFrame], origin: float, is_exact: bool
) -> Iterator[tuple[Floats, int, float]]:
    """Large runs of samples with their rate and start. Gaps in the timeline become silence.

    A codec's frames are some 20 ms long, so they meet in FFmpeg's own queue, not in NumPy.
    """
    queue, now, shift = av.AudioFifo(), None, origin

    def drained() -> Iterator[tuple[Floats, int, float]]:
        if (run := queue.read()) is not None and now is not None:
            yield _samples(run), run.sample_rate, max(now - run.samples / run.sample_rate, 0)

    for frame in frames:
        stamp, rate = frame.time, frame.sample_rate
        if now is None:
            now = (stamp or 0) if is_exact else max(round((stamp or 0) - origin, 3), 0)
        gap = 0 if stamp is None else stamp - shift - now
        if _SLACK < gap <= _LONGEST_GAP:
            yield from drained()
            missing, size = round(gap * rate), BLOCK_SECONDS * rate
            for done in range(0, missing, size):
                silence = np.zeros((min(size, missing - done), frame.layout.nb_channels), "f4")
                yield silence, rate, now
                now += len(silence) / rate
        elif abs(gap) > _SLACK:
            shift += gap
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:  # The rate or the channels have changed, as in a broadcast.
            yield from drained()
            queue = av.AudioFifo()
            queue.write(frame)
        now += frame.samples / rate
        if queue.samples >= BLOCK_SECONDS * rate:
            yield from drained()
    yield from drained()


def _samples(frame: Any) -> Floats:
    kind, channels = _SAMPLE_TYPES[frame.format.packed.name], frame.layout.nb_channels
    count = frame.samples * channels // len(frame.planes)
    planes = [np.frombuffer(plane, kind, count) for plane in frame.planes]
    return full_scale(np.stack(planes, 1).reshape(-1, channels))
