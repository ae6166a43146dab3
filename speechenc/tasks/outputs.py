"""Where results go. A file appears whole or not at all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from speechenc.errors import OutputError, UsageError
from speechenc.files import replacing
from speechenc.tasks.jobs import Plan, is_stream


def _identity(place: Path | str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(place)  # noqa: PTH116 (a descriptor too)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def check_not_inputs(outputs: Sequence[Path | str], plan: Plan, read: Sequence[Path]) -> None:
    """`read` are the model's files and the manifest."""
    existing = {identity: output for output in outputs if (identity := _identity(output))}
    if not existing:
        return
    for place in (*{0 if job.path == "-" else job.path for job in plan.jobs}, *read):
        if (identity := _identity(place)) in existing:
            raise UsageError(
                f"{existing[identity]}: the output would overwrite an input or the model"
            )


def check_outputs(plan: Plan, others: Sequence[Path], read: Sequence[Path]) -> None:
    """Refuse, before any work, what cannot be written or would replace an input or the model."""
    files = [path for path in (plan.file, *others) if path and not is_stream(path)]
    check_not_inputs(files, plan, read)
    for output in [*files, plan.folder / "*"] if plan.folder else files:
        folder = next(each for each in target(output).parents if _identity(each))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise OutputError(f"{output}: cannot write: {folder} is not a writable folder")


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
