"""Running a plan's jobs, each into its place, where it appears whole or not at all."""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from speechenc.errors import AudioError, OutputError, UsageError
from speechenc.files import replacing
from speechenc.tasks.jobs import Job, Plan
from speechenc.tasks.results import Result
from speechenc.tasks.writers import Sink, Writer, json_bytes

Task = Callable[[Job], Generator[Result, None, None]]


def _identity(place: Path | int) -> tuple[int, int] | None:
    try:
        status = os.stat(place)  # noqa: PTH116 (a descriptor too)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_stream(path: Path) -> bool:
    """A FIFO or a device, such as `/dev/null`, is written to and never replaced."""
    return os.path.exists(path) and not path.is_file() and not path.is_dir()  # noqa: PTH110


def check_outputs(plan: Plan, others: Sequence[Path], model_files: Sequence[Path]) -> None:
    """Refuse, before any work, what cannot be written or would replace an input or the model."""
    inputs = [0 if job.path == "-" else Path(job.path) for job in plan.jobs]
    kept = {_identity(place) for place in (*inputs, *model_files)} - {None}
    for output in filter(None, (plan.file, *(job.output for job in plan.jobs), *others)):
        if _is_stream(output):
            continue
        if _identity(output) in kept:
            raise UsageError(f"{output}: the output would overwrite an input or the model")
        folder = next(each for each in _target(output).parents if _identity(each))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise OutputError(f"{output}: cannot write: {folder} is not a writable folder")


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    if _is_stream(path):
        with _writing(path), path.open("wb") as file:
            yield file
        return
    with replacing(_target(path) if os.path.islink(path) else path) as draft:  # noqa: PTH114
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file


@contextmanager
def _writing(place: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"{place}: cannot write: {error.strerror}") from error


def _run_job(plan: Plan, job: Job, shared: IO[bytes], task: Task, write: Writer) -> None:
    place = job.output or plan.file
    folder = _target(place).parent if place and not _is_stream(place) else None
    is_shared = len(plan.jobs) > 1 and not job.output
    with whole_file(job.output) if job.output else nullcontext(shared) as file:
        start = file.tell() if folder else None
        try:
            with closing(task(job)) as results:
                write(Sink(file, job.id, job.path, folder, is_shared), results)
        except AudioError as error:
            if start is not None:  # A file keeps nothing of an input that failed part way.
                file.seek(start)
                file.truncate()
            if plan.format == "jsonl" and not job.output:
                file.write(
                    json_bytes({"id": job.id, "path": job.path, "error": str(error)}) + b"\n"
                )
            raise


class _NothingDoneError(Exception):
    """Leaves a shared output as it was."""


def run_jobs(
    plan: Plan,
    task: Task,
    write: Writer,
    report: Callable[[AudioError], None],
    stop: threading.Event,
) -> int:
    """Return how many inputs failed. A bad input is reported, and the run goes on until `stop`."""
    failures = successes = 0
    with (
        _writing("standard output"),
        suppress(_NothingDoneError),
        whole_file(plan.file) if plan.file else nullcontext(sys.stdout.buffer) as shared,
    ):
        for job in plan.jobs:
            try:
                _run_job(plan, job, shared, task, write)
                successes += 1
            except AudioError as error:
                failures += 1
                report(error)
            shared.flush()
            if stop.is_set():
                break
        if not successes:
            raise _NothingDoneError
    return failures
