"""Decoding a file or a pipe with FFmpeg, into blocks on the recording's own timeline."""

import logging
import math
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import av
from av.container import InputContainer

from speechenc.audio.blocks import BLOCK_SECONDS, Block, Blocks, name_of
from speechenc.audio.pipes import Pipe, is_pipe
from speechenc.audio.timeline import on_timeline
from speechenc.errors import AudioError, UsageError
from speechenc.options import RATES

_UNKNOWN_SIZE = 0x7FFF0000
"""The least WAV size that, like 0, was left by a program that could not go back to fill it in."""
_SLACK = 0.15
"""Seconds by which timestamps and stated lengths may be off, with nothing amiss."""
_MP3_SLACK = 0.001
"""The same for MP3, whose timestamps count frames, so that any gap is a frame that was lost."""
_LENGTH_IS_GUESSED = ("aac", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts")
_LEAD_INS = {
    ("wav", "pcm"): 0,
    ("aiff", "pcm"): 0,
    ("nistsphere", "pcm"): 0,
    ("flac", "flac"): 0,
    ("mp3", "mp3"): 3,
    ("ogg", "opus"): 3,
}
"""By container and codec, the seconds after which a seek gives the samples of a whole decode.

It never does for AAC (unseeded noise), Vorbis (loose timestamps) or WebM (whole milliseconds).
"""
_PYAV = int(av.__version__.partition(".")[0])
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _PYAV < 19 else {}
"""The option that lets a tag be other than UTF-8, which PyAV needs before version 19."""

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
    """The blocks of a file, or of standard input for `-`. Those before `offset` may be left out.

    Setting `stop` ends a pipe as if its writer had closed it.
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
    """A descriptor, opened without waiting for a FIFO's writer, which could not be stopped."""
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
            raise self._error(f"not audio that can be decoded ({error.strerror})") from error

    def _error(self, cause: str) -> AudioError:
        return AudioError(f"{self._name}: {cause}")

    def _check_wav_header(self) -> None:
        """Note a WAV's true size, and refuse RIFX: FFmpeg hides a cut, and reads RIFX as noise."""
        head = self._file.peek(8) if self._is_pipe else os.pread(self._file.fileno(), 8, 0)
        if not head:
            raise self._error("it is empty")
        if head.startswith(b"RIFX"):
            raise self._error("big-endian WAV (RIFX) is not supported; convert it with sox")
        if head.startswith(b"RIFF"):
            # Searching all of a short clip for a codec hidden in its PCM takes 3 ms.
            self._options["max_probe_packets"] = "1"
            stated = int.from_bytes(head[4:], "little")
            size = None if self._is_pipe else os.fstat(self._file.fileno()).st_size
            self._is_unsized = not 0 < stated < _UNKNOWN_SIZE
            self._is_cut = size is not None and not self._is_unsized and size < stated
            if self._is_unsized and (size is None or size > stated + 8):
                self._options["ignore_length"] = "1"

    def _track_blocks(self, container: InputContainer) -> Iterator[Block]:
        track = container.streams.best("audio") or next(iter(container.streams.audio), None)
        if track is None:
            raise self._error("it has no audio track")
        if track.codec_context is None:
            raise self._error(f"FFmpeg has no decoder for its {container.format.name} audio")
        origin, length = _origin(container, track), self._length(container, track)
        has_sought = self._seek(container, track, length)
        slack = _MP3_SLACK if container.format.name == "mp3" else _SLACK
        start = 0.0 if has_sought else None
        end = None
        for block in on_timeline(self._frames(container, track), origin, slack, has_sought):
            if block.rate not in RATES:
                raise self._error(f"its sample rate, {block.rate} Hz, cannot be right")
            start, end = block.start if start is None else start, block.end
            yield replace(block, recording_end=length and start + length)
        if start is not None and end is not None:
            # An Ogg's length is the time of its last page, which a cut leaves as true as before.
            self._note_damage(start, end, None if container.format.name == "ogg" else length)
        elif self._is_pipe and "mp4" in container.format.name:
            raise self._error("an MP4 with its index at the end cannot be piped; give its path")
        elif self._fault:
            raise self._fault

    def _seek(self, container: InputContainer, track: Any, length: float | None) -> bool:
        """Skip to just before the offset, if that gives the same samples. Return whether it did."""
        kind, codec = container.format.name, track.codec_context.codec.canonical_name
        lead_in = _LEAD_INS.get((kind, codec.partition("_")[0]))
        if lead_in is None or not lead_in + BLOCK_SECONDS < self._offset < (length or math.inf):
            return False
        # An Ogg with no length is a chain of recordings, each with a clock of its own.
        if not (length or kind == "mp3") or _start(track) != _origin(container, track):
            return False
        time = _start(track) + self._offset - lead_in
        try:
            container.seek(int(time / track.time_base) - 1, stream=track)
            if kind == "mp3" and not _has_arrived(next(container.demux(track)), time):
                container.seek(0, stream=track)
                return False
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
            return end - _start(track)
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


def _start(track: Any) -> float:
    return float((track.start_time or 0) * (track.time_base or 0))


def _origin(container: InputContainer, track: Any) -> float:
    """The timestamp at which the recording begins. FFmpeg's is rounded, more with cover art."""
    rounded = (container.start_time or 0) / av.time_base
    return _start(track) if abs(_start(track) - rounded) < 1e-5 else rounded


def _has_arrived(packet: Any, time: float) -> bool:
    """Whether a seek in an MP3 got there.

    FFmpeg miscounts past a change of the sample rate, which leaves no whole number of frames.
    """
    is_on_grid = packet.duration and packet.pts % packet.duration == 0
    return bool(is_on_grid and packet.pts * packet.time_base > time - BLOCK_SECONDS)
