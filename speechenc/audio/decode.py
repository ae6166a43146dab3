"""Decoding a file or a pipe with FFmpeg, into blocks on the recording's own timeline."""

import logging
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

from speechenc.audio.blocks import BLOCK_SECONDS, Block, Blocks, check_scale, name_of
from speechenc.audio.file_pipe import FilePipe
from speechenc.audio.headers import HEAD_BYTES, Mp3Joins, id3_size, mp3_frames, stated_size
from speechenc.audio.open_files import OpenFile
from speechenc.audio.pipes import Pipe, is_pipe
from speechenc.audio.timeline import Restamper, on_timeline
from speechenc.audio.tracks import choose_track, listed, tracks_of
from speechenc.errors import AudioError, UsageError
from speechenc.options import RATES, AudioOptions
from speechenc.system import is_terminal, open_at_once

_SLACK = 0.15
"""Seconds by which timestamps and stated lengths may be off, with nothing amiss."""
_MP3_SLACK = 0.001
"""The same for MP3, whose timestamps count frames, so that any gap is a frame that was lost."""
_SPIKES = 0.01
"""The share of a float recording that may be far past full scale, as when a microphone is hit."""
_STREAMS = ("aac", "loas", "ac3", "eac3", "dts", "amr", "mpeg", "mpegts")
"""Formats for which FFmpeg guesses the length, and some or all of the timestamps."""
_ONE_LENGTH = ("matroska,webm", "asf", "avi", "flv", "nut")
"""Formats in which the length that FFmpeg gives for a track may be that of the whole file."""
_QUAD = ("FL", "FR", "BL", "BR")
"""What FLAC calls any four channels, which are nearly always microphones."""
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


def decode(
    path: str | os.PathLike[str] | OpenFile,
    options: AudioOptions | None = None,
    quiet: bool = False,
) -> Blocks:
    """The blocks of a file, or of standard input for `-`. Those before the offset may be left out.

    If `quiet`, no note tells which track is read.
    """
    name, is_standard, options = name_of(path), path == "-", options or AudioOptions()
    if isinstance(path, OpenFile):
        # Even one that can seek is read on the pipe's thread, where no Ctrl-C is swallowed.
        reader = FilePipe(path, options.stop)
        decoder = _Decoder(name, path if path.seekable() else reader, options, quiet)
        with path.borrowed():
            yield from reader.read_ahead(decoder.blocks)
        return
    try:
        # FFmpeg gets an open file, never a name that it could take for a protocol.
        with open(
            0 if is_standard else path, "rb", 0, closefd=not is_standard, opener=open_at_once
        ) as file:
            if is_terminal(file.fileno()):
                raise UsageError(f"{name}: it is a terminal; give a file, or pipe audio in")
            if is_pipe(file.fileno()):
                pipe = Pipe(file.fileno(), options.stop)
                yield from pipe.read_ahead(lambda: _Decoder(name, pipe, options, quiet).blocks())
            else:
                yield from _Decoder(name, file, options, quiet).blocks()
    except OSError as error:
        raise AudioError(f"{name}: cannot read: {error.strerror}") from error


class _Decoder:
    def __init__(self, name: str, file: Any, asked: AudioOptions, quiet: bool) -> None:
        self._name, self._file, self._asked, self._quiet = name, file, asked, quiet
        self._is_pipe = isinstance(file, Pipe)
        # With no protocol allowed, a playlist can open nothing.
        self._options = {"protocol_whitelist": "none"}
        self._is_cut = self._is_unsized = False
        self._fault: av.FFmpegError | None = None

    def blocks(self) -> Blocks:
        if raw := self._asked.raw:
            rate, channels = int(self._asked.sample_rate or 0), self._asked.channels or 1
            self._options |= {"sample_rate": str(rate), "ch_layout": f"{channels}C"}
        else:
            self._check_header()
        try:
            with av.open(self._file, "r", raw, self._options, **_LENIENT_TAGS) as file:
                yield from self._track_blocks(file)
        except av.FFmpegError as error:
            raise self._error(f"not audio that can be decoded ({error.strerror})") from error

    def _error(self, cause: str) -> AudioError:
        return AudioError(f"{self._name}: {cause}")

    def _head(self, position: int = 0) -> bytes:
        here = self._file.tell()
        self._file.seek(position)
        head: bytes = self._file.read(HEAD_BYTES)
        self._file.seek(here)
        return head

    def _size(self) -> int:
        here, size = self._file.tell(), self._file.seek(0, os.SEEK_END)
        self._file.seek(here)
        return int(size)

    def _check_header(self) -> None:
        """Note a file's true size, and refuse RIFX: FFmpeg hides a cut, and reads RIFX as noise."""
        head = self._file.peek(8) if self._is_pipe else self._head()
        if not head:
            raise self._error("it is empty")
        if head.startswith(b"RIFX"):
            raise self._error("big-endian WAV (RIFX) is not supported; convert it with sox")
        size = math.inf if self._is_pipe else self._size()
        stated = stated_size(head)
        self._is_cut = size < (stated or 0)
        if head.startswith(b"RIFF"):
            # Searching all of a short clip for a codec hidden in its PCM takes 3 ms.
            self._options["max_probe_packets"] = "1"
            self._is_unsized = not stated
            if not stated and size > int.from_bytes(head[4:8], "little") + 8:
                self._options["ignore_length"] = "1"

    def _track(self, container: InputContainer) -> av.AudioStream:
        tracks, asked = tracks_of(container), self._asked
        chosen, is_open = choose_track(self._name, tracks, asked.track, asked.track_language)
        if is_open and not self._quiet:
            others = listed([track for track in tracks if track is not chosen])
            _log.info("%s: using audio track %s; --track picks from %s", self._name, chosen, others)
        return container.streams.audio[chosen.number]

    def _layout(self, block: Block, track: Any) -> tuple[str, ...]:
        is_array = block.layout == _QUAD and track.codec_context.name == "flac"
        return () if self._asked.raw or is_array else block.layout

    def _track_blocks(self, container: InputContainer) -> Iterator[Block]:
        track = self._track(container)
        if track.codec_context is None:
            raise self._error(f"FFmpeg has no decoder for its {container.format.name} audio")
        origin, stated_end = _origin(container, track), self._stated_end(container, track)
        has_sought = self._seek(container, track, stated_end)
        slack = _MP3_SLACK if container.format.name == "mp3" else _SLACK
        end = None
        frames, is_dry = self._frames(container, track), lambda: self._is_pipe and self._file.is_dry
        for block in on_timeline(frames, origin, slack, has_sought, is_dry):
            if block.rate not in RATES:
                raise self._error(f"its sample rate, {block.rate} Hz, cannot be right")
            if track.codec_context.name.startswith("pcm_f"):
                check_scale(self._name, block.samples, _SPIKES)
            end = block.end
            yield replace(block, recording_end=stated_end, layout=self._layout(block, track))
        if end is not None:
            # An Ogg's length is the time of its last page, which a cut leaves as true as before.
            self._note_damage(end, None if container.format.name == "ogg" else stated_end)
        elif self._is_pipe and "mp4" in container.format.name:
            raise self._error("an MP4 with its index at the end cannot be piped; give its path")
        elif self._fault:
            raise self._fault

    def _seek(self, container: InputContainer, track: Any, length: float | None) -> bool:
        """Skip to just before the offset, if that gives the same samples. Return whether it did."""
        kind, codec = container.format.name, track.codec_context.codec.canonical_name
        lead_in = _LEAD_INS.get((kind, codec.partition("_")[0]))
        offset = 0 if self._is_pipe else self._asked.offset
        if lead_in is None or not lead_in + BLOCK_SECONDS < offset < (length or math.inf):
            return False
        # An Ogg with no length is a chain of recordings, each with a clock of its own.
        if not (length or kind == "mp3") or _start(track) != _origin(container, track):
            return False
        time = _start(track) + offset - lead_in
        try:
            container.seek(int(time / track.time_base) - 1, stream=track)
            if kind == "mp3" and not _has_arrived(next(container.demux(track)), time):
                container.seek(0, stream=track)
                return False
        except av.FFmpegError:
            return False
        return True

    def _stated_end(self, container: InputContainer, track: Any) -> float | None:
        """Where on the timeline the header says that the track ends, if it says."""
        kind, origin = container.format.name, _origin(container, track)
        if kind in _STREAMS or (self._is_unsized and self._is_pipe):
            return None
        if track.duration and track.time_base and kind not in _ONE_LENGTH:
            length = float(track.duration * track.time_base)
            is_guess = kind == "mp3" and self._is_mp3_guess(track, length)
            return None if is_guess else _start(track) - origin + length
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", track.metadata.get("DURATION", "")):
            # Matroska gives where each track ends.
            return 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3]) - origin
        timed = [s for s in container.streams if not s.disposition & Disposition.attached_pic]
        if container.duration and len(timed) == 1:
            return container.duration / av.time_base - origin
        return None

    def _is_mp3_guess(self, track: Any, length: float) -> bool:
        """FFmpeg goes by the bit rate if there is no header, or far more file than it covers."""
        frames = None if self._is_pipe else mp3_frames(self._head(id3_size(self._head())))
        rate = track.codec_context.sample_rate
        if frames and rate:
            return bool(length > frames * (1152 if rate >= 32000 else 576) / rate + _SLACK)
        return not track.start_time

    def _frames(self, container: InputContainer, track: Any) -> Iterator[av.AudioFrame]:
        joins = Mp3Joins() if container.format.name == "mp3" else None
        restamp = Restamper() if container.format.name in _STREAMS else None
        try:
            for packet in container.demux(track):
                frames, is_tag = [], joins and joins.is_tag(bytes(packet))
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    self._fault = self._fault if is_tag else error
                if restamp:
                    restamp(packet, frames)
                yield from frames
        except av.FFmpegError as error:
            self._fault = error
        if joins and joins.is_cut:
            self._is_cut = True

    def _note_damage(self, end: float, stated_end: float | None) -> None:
        if self._is_pipe and (self._file.is_abandoned or self._file.stop.is_set()):
            return
        if self._is_cut or (stated_end and end < stated_end - _SLACK):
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
