"""Where results go. A file appears whole or not at all."""

import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import IO

from speechenc.errors import OutputError, UsageError
from speechenc.files import protection_of, replacing
from speechenc.options import Name, Request, Task
from speechenc.output.terminal import guarded
from speechenc.system import is_folder, is_pipe_by_name, status_of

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


def choose_destinations(request: Request) -> list[Destination]:
    """Each `-o` with its format, and each only once. Standard output comes first."""
    task, options = request.task, request.run
    chosen: dict[object, Destination] = {}
    for output, format in _paired(options.outputs or ["-"], options.formats, task.formats):
        new = _destination(output, format, task, options.shard)
        place = (target(new.folder), new.format) if new.folder else new.file and target(new.file)
        if (old := chosen.setdefault(place, new)).format != new.format:
            raise UsageError(
                f"{new} cannot take both {old.format} and {new.format}; "
                "give an -o for each, or `-o FOLDER/`"
            )
    return sorted(chosen.values(), key=lambda each: bool(each.file or each.folder))


def _is_folder(output: str) -> bool:
    return output.endswith(("/", os.sep)) or is_folder(output)


def _suffix(file: Name) -> str:
    return Path(file).suffix.lower().removeprefix(".")


def _paired(
    outputs: Sequence[str], formats: Sequence[str], known: Collection[str]
) -> list[tuple[str, str | None]]:
    """The outputs with their `-f`, which is for those that have no known suffix."""
    own = [
        "" if _is_folder(each) or _suffix(each) not in known else _suffix(each) for each in outputs
    ]
    if len(formats) == len(outputs) and all(
        a in ("", b) for a, b in zip(own, formats, strict=True)
    ):
        return [*zip(outputs, formats, strict=True)]
    named = [(output, None) for output, suffix in zip(outputs, own, strict=True) if suffix]
    unnamed = [output for output, suffix in zip(outputs, own, strict=True) if not suffix]
    if not unnamed:  # A format that none has then contradicts the first.
        return [*named, *((outputs[0], each) for each in formats if each not in own)]
    if len(formats) == len(unnamed):
        return [*named, *zip(unnamed, formats, strict=True)]
    if len(formats) > 1 and len(unnamed) > 1:
        raise UsageError(f"give one -f for all of {', '.join(unnamed)}, or one for each")
    choices: Sequence[str | None] = formats or [None]
    return [*named, *product(unnamed, choices)]


def _destination(
    output: str, format: str | None, task: Task, shard: tuple[int, int] | None
) -> Destination:
    if _is_folder(output):
        if format in CONTAINERS:
            raise UsageError(f"{format} holds a whole corpus; give `-o FILE.{format}`")
        return Destination(format or task.folder_format, folder=Path(output))
    file = Path(output) if output != "-" else None
    if file and not file.suffix and not format:
        raise UsageError(f"{file}: end the name in / for a folder, or give a suffix or --format")
    format = format_of(file, format, task.formats) if file else format or task.stream_format
    if format in CONTAINERS and (not file or is_stream(file)):
        raise UsageError(f"{format} cannot be streamed; give `-o FILE.{format}`")
    if file and shard and format in _SHAREABLE and not is_stream(file):
        index, count = shard
        file = file.with_stem(f"{file.stem}.{index:0{len(str(count - 1))}}-of-{count}")
    return Destination(format, file)


def check_shareable(destination: Destination, task: Task) -> None:
    """Refuse a destination that cannot take the results of several inputs."""
    file, format = destination.file, destination.format
    if not destination.folder and format not in _SHAREABLE:
        shared = ", ".join(each for each in task.formats if each in _SHAREABLE)
        folder = file.with_suffix("") if file and file.name else "FOLDER"
        raise UsageError(
            f"{format} holds one result; give `-o {folder}/ -f {format}` for a file each, "
            f"or use one of {shared}"
        )


def _identity(place: Name | int) -> tuple[int, int] | None:
    return (status.st_dev, status.st_ino) if (status := status_of(place)) else None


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
    suffix = _suffix(file)
    if format and suffix in formats and suffix != format:
        raise UsageError(f"{file}: its suffix contradicts --format {format}")
    if (format := format or suffix) not in formats:
        choices = ", ".join(f".{each}" for each in formats)
        raise UsageError(f"{file}: end the name in {choices}, or give one as --format")
    return format


def is_stream(path: Path) -> bool:
    """Whether it is a FIFO or a device, which is written to and never replaced."""
    return is_pipe_by_name(path) or bool(_identity(path) and not (path.is_file() or path.is_dir()))


def target(path: Path) -> Path:
    return path if is_pipe_by_name(path) else Path(os.path.realpath(path))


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
