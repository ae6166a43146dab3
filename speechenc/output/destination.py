"""Where results go. A file appears whole or not at all."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from speechenc.errors import OutputError, UsageError
from speechenc.files import replacing


def _identity(place: Path | str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(place)  # noqa: PTH116 (a descriptor too)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def check_not_inputs(outputs: Iterable[Path | str], read: Iterable[Path | str]) -> None:
    existing = {identity: output for output in outputs if (identity := _identity(output))}
    for place in read if existing else ():
        if (identity := _identity(0 if place == "-" else place)) in existing:
            raise UsageError(
                f"{existing[identity]}: the output would overwrite an input or the model"
            )


def check_files(outputs: Iterable[Path | None], read: Iterable[Path | str]) -> None:
    """Refuse, before any work, what cannot be written or would replace something that is read."""
    files = [path for path in outputs if path and not is_stream(path)]
    check_not_inputs(files, read)
    for path in files:
        if path.is_dir():
            raise OutputError(f"{path}: cannot write: it is a folder")
        check_folder(target(path).parent, path)


def check_folder(folder: Path, output: Path) -> None:
    """It need not be there yet."""
    nearest = next(each for each in (folder, *folder.parents) if _identity(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise OutputError(f"{output}: cannot write: {nearest} is not a writable folder")


def format_of(file: Path, format: str | None, formats: Collection[str]) -> str:
    """The one that is asked for, or else that of the suffix."""
    suffix = file.suffix.lower().removeprefix(".")
    if format and suffix in formats and suffix != format:
        raise UsageError(f"{file}: its suffix contradicts --format {format}")
    if (format := format or suffix) not in formats:
        choices = ", ".join(f".{each}" for each in formats)
        raise UsageError(f"{file}: end the name in {choices}, or give one as --format")
    return format


def is_stream(path: Path) -> bool:
    """A FIFO or a device, such as `/dev/null`, is written to and never replaced."""
    return bool(_identity(path)) and not path.is_file() and not path.is_dir()


def target(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    if is_stream(path):
        with writing(path), path.open("wb") as file:
            yield file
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
