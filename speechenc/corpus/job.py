"""One input of a run, and how it went."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

from speechenc.audio.open_files import OpenFile
from speechenc.audio.pipes import is_pipe
from speechenc.errors import AudioError
from speechenc.options import Task
from speechenc.output.annotated import Annotations
from speechenc.output.sink import Sink
from speechenc.results import Result, Transcript, layers_of
from speechenc.spacing import joined
from speechenc.system import status_of

Stamp = tuple[int, int]
"""A file's size, and when it was last changed."""


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    return (status.st_size, status.st_mtime_ns) if (status := status_of(path)) else None


@dataclass(frozen=True, slots=True)
class Job:
    path: str
    id: str = ""
    offset: float | None = None
    duration: float | None = None
    """Set for a segment."""
    channel: int | None = None
    """Set when each channel gives a result, or a segment names one."""
    reference: str | None = None
    """What is said in it."""
    refusal: str | None = None
    """Why it fails without being opened."""
    recording: str | None = None
    side: str | None = None
    """What CTM calls the recording that a segment is cut from, and its channel."""
    voices: int = 0
    """How many channels are read as one dialogue."""
    columns: dict[str, Any] | None = None
    """What else its manifest says of it."""
    member: tuple[int, int] | None = None
    """The offset and size in bytes of a recording that is stored within the file."""

    @property
    def is_live(self) -> bool:
        """Whether it can be read only once."""
        return self.path == "-" or is_pipe(self.path)

    def on_channel(self, number: int) -> Job:
        return replace(self, id=f"{self.id}.ch{number}", channel=number)

    def audio(self, path: str) -> str | OpenFile:
        """Its recording, given where its file is to be found."""
        if not self.member:
            return path
        offset, size = self.member
        label = f"{path}:{offset}:{size}"
        try:
            with Path(path).open("rb") as file:
                if offset + size > file.seek(0, os.SEEK_END):
                    raise AudioError(f"{label}: the file ends before that")
                file.seek(offset)
                data = file.read(size)
        except OSError as error:
            raise AudioError(f"{path}: cannot read: {error.strerror}") from error
        if data.startswith(b"\x93NUMPY"):
            raise AudioError(f"{label}: it holds features; prepare the data with --use-audio-input")
        return OpenFile.of_bytes(data, label)

    def sink(self, file: IO[bytes], spool_folder: Path | None, is_shared: bool) -> Sink:
        return Sink(file, self.id, self.path, spool_folder, is_shared, self.recording, self.side)

    def narrow(self, task: Task) -> Task:
        """The task for just this segment and channel."""
        own = {name: getattr(self, name) for name in ("offset", "duration", "channel")}
        return replace(task, **{name: value for name, value in own.items() if value is not None})


@dataclass(slots=True)
class Outcome:
    """How one input went."""

    error: str | None = None
    input_stamp: Stamp | None = None
    """From before it was read."""
    frames: int | None = None
    duration: float = 0
    seconds: float = 0
    text: str | None = None
    layers: tuple[int | str, ...] = ()
    annotations: Annotations | None = None
    """Those that were saved with its result."""

    def add(self, piece: Result) -> None:
        if not piece.final:
            return
        self.duration, self.layers = round(self.duration + piece.duration, 7), layers_of(piece)
        if (times := getattr(piece, "times", None)) is not None:
            self.frames = (self.frames or 0) + len(times)
        if isinstance(piece, Transcript):
            self.text = joined([self.text or "", piece.text])
