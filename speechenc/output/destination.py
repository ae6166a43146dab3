"""Where results go. A file appears whole or not at all."""

import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from speechenc.errors import OutputError, UsageError
from speechenc.files import protection_of, replacing
from speechenc.options import Name, Request
from speechenc.output.terminal import guarded

CONTAINERS = ("parquet", "ark")
"""Formats that are put together once all results are there."""
_SHAREABLE = ("jsonl", "txt", "ctm", "rttm", "segments", *CONTAINERS)
REMEDY = "give --overwrite to replace it"


@dataclass(frozen=True)
class Destination:
    """A file for all results, a folder with a file for each, or else standard output."""

    format: str
    file: Path | None = None
    folder: Path | None = None

    def __str__(self) -> str:
        return str(self.folder or self.file or "standard output")

    @property
    def is_on_screen(self) -> bool:
        return not (self.file or self.folder) and sys.stdout.isatty()

    @property
    def spool_folder(self) -> Path | None:
        """The folder of the file, unless it is a stream."""
        return target(self.file).parent if self.file and not is_stream(self.file) else None

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return whole_file(self.file) if self.file else nullcontext(guarded(sys.stdout.buffer))


def last_given(options: object, name: str) -> str | None:
    return getattr(options, name, None) or [None, *getattr(options, f"{name}s", ())][-1]


def choose_destination(request: Request, is_corpus: bool) -> Destination:
    task, output = request.task, last_given(request.run, "output")
    format = last_given(request.run, "format") or request.formatting.format
    if output and (output.endswith(("/", os.sep)) or os.path.isdir(output)):  # noqa: PTH112
        if format in CONTAINERS:
            raise UsageError(f"{format} holds a whole corpus; give `-o FILE.{format}`")
        return Destination(format or task.folder_format, folder=Path(output))
    file = Path(output) if output and output != "-" else None
    if file and not file.suffix and not format:
        raise UsageError(f"{file}: end the name in / for a folder, or give a suffix or --format")
    format = format_of(file, format, task.formats) if file else format or task.stream_format
    if is_corpus and format not in _SHAREABLE:
        shared = ", ".join(each for each in task.formats if each in _SHAREABLE)
        folder = file.with_suffix("") if file and file.name else "FOLDER"
        raise UsageError(
            f"{format} holds one result; give `-o {folder}/ -f {format}` for a file each, "
            f"or use one of {shared}"
        )
    if format in CONTAINERS and (not file or is_stream(file)):
        raise UsageError(f"{format} cannot be streamed; give `-o FILE.{format}`")
    if file and request.run.shard and not is_stream(file):
        index, count = request.run.shard
        file = file.with_stem(f"{file.stem}.{index:0{len(str(count - 1))}}-of-{count}")
    return Destination(format, file)


def _identity(place: Name | int) -> tuple[int, int] | None:
    try:
        status = os.stat(place)  # noqa: PTH116 (a descriptor too)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def check_not_inputs(outputs: Iterable[Name], read: Iterable[Name]) -> None:
    existing = {identity: output for output in outputs if (identity := _identity(output))}
    for place in read if existing else ():
        if (identity := _identity(0 if place == "-" else place)) in existing:
            raise UsageError(
                f"{existing[identity]}: the output would overwrite an input or the model"
            )


def check_unprotected(paths: Iterable[Path], remedy: str = REMEDY) -> None:
    for path in paths:
        if objection := protection_of(path, remedy):
            raise OutputError(objection)


def check_files(
    outputs: Iterable[Path | None], read: Iterable[Name], heed_protection: bool = True
) -> None:
    """Refuse, before any work, what cannot be written or would replace something that is read."""
    files = [path for path in outputs if path and not is_stream(path)]
    check_not_inputs(files, read)
    for path in files:
        with writing(path):
            if path.is_dir():
                raise OutputError(f"{path}: cannot write: it is a folder")
        check_folder(target(path).parent, path)
    check_unprotected(files if heed_protection else (), "make it writable, or choose another name")


def check_folder(folder: Path, output: Path) -> None:
    """Refuse a folder that cannot be written to or, if it is not there yet, made."""
    nearest = next(each for each in (folder, *folder.parents) if _identity(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise OutputError(f"{output}: cannot write: {nearest} is not a writable folder")


def format_of(file: Path, format: str | None, formats: Collection[str]) -> str:
    """The format that is asked for, or else that of the suffix."""
    suffix = file.suffix.lower().removeprefix(".")
    if format and suffix in formats and suffix != format:
        raise UsageError(f"{file}: its suffix contradicts --format {format}")
    if (format := format or suffix) not in formats:
        choices = ", ".join(f".{each}" for each in formats)
        raise UsageError(f"{file}: end the name in {choices}, or give one as --format")
    return format


def is_stream(path: Path) -> bool:
    """Whether it is a FIFO or a device, which is written to and never replaced."""
    return bool(_identity(path)) and not path.is_file() and not path.is_dir()


def target(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    if is_stream(path):
        with writing(path), path.open("wb") as file:
            yield guarded(file)
        return
    with replacing(target(path) if os.path.islink(path) else path) as draft:  # noqa: PTH114
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file


@contextmanager
def writing(place: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"{place}: cannot write: {error.strerror or error}") from error


@contextmanager
def scratch_folder(within: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=".speechenc-", dir=within) as folder:
        yield Path(folder)
