"""Running a task over several inputs, each into its place."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from speechenc.errors import AudioError, OutputError, UsageError
from speechenc.files import replacing
from speechenc.tasks.results import Result
from speechenc.tasks.writers import Sink, Writer, json_bytes

_SHAREABLE = ("jsonl", "txt", "ctm")


@dataclass(frozen=True)
class Job:
    path: str
    id: str
    output: Path | None = None
    """Its own file, in an output folder."""


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    format: str
    file: Path | None
    """The one file that all results go to."""

    @property
    def uses_standard_output(self) -> bool:
        return self.file is None and self.jobs[0].output is None

    def check_spares(self, *others: Path) -> None:
        """Refuse to write over an input, or over any of the `others`."""
        kept = {_identity(path) for path in (*others, *(Path(job.path) for job in self.jobs))} - {
            None
        }
        for output in filter(None, (self.file, *(job.output for job in self.jobs))):
            if _identity(output) in kept:
                raise UsageError(f"{output}: the output would overwrite an input or the model")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _ids(paths: Sequence[str]) -> list[str]:
    """Each input's path below the folder that they all share, without its suffix."""
    absolute = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    shared = os.path.commonpath([path.parent for path in absolute])
    ids = [(path.parent / path.stem).relative_to(shared).as_posix() for path in absolute]
    first: dict[str, int] = {}
    for number, name in enumerate(ids):
        if (other := first.setdefault(name, number)) != number:
            raise UsageError(
                f"{paths[other]} and {paths[number]} would both be called {name!r}; run them apart"
            )
    return ids


def plan_jobs(
    inputs: Sequence[str],
    output: str | None,
    format: str | None,
    formats: Collection[str],
    defaults: tuple[str, str],
) -> Plan:
    """`defaults` are the formats for a folder and for standard output."""
    named = list(zip(inputs, _ids(inputs), strict=True))
    if output and (output.endswith(("/", os.sep)) or Path(output).is_dir()):
        format = format or defaults[0]
        return Plan(
            [Job(*each, Path(output, f"{each[1]}.{format}")) for each in named], format, None
        )
    file = Path(output) if output and output != "-" else None
    suffix = file.suffix.lower().removeprefix(".") if file else ""
    if format and suffix in formats and suffix != format:
        raise UsageError(f"{file}: its suffix contradicts --format {format}")
    format = format or (suffix if file else defaults[1])
    if format not in formats:
        choices = ", ".join(f".{each}" for each in formats)
        raise UsageError(
            f"{file}: end the name in {choices}, or in / for a folder, or give --format"
        )
    if len(inputs) > 1 and format not in _SHAREABLE:
        raise UsageError(f"a {format} file holds one result; give `-o FOLDER/`, or use jsonl")
    return Plan([Job(*each) for each in named], format, file)


@contextmanager
def _whole_file(path: Path) -> Iterator[IO[bytes]]:
    with replacing(path) as draft:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file


class _NothingDoneError(Exception):
    """Leaves a shared output as it was."""


def run_jobs(
    plan: Plan,
    task: Callable[[str], Iterator[Result]],
    write: Writer,
    report: Callable[[AudioError], None],
) -> int:
    """Return how many inputs failed. A bad input is reported, and the run goes on."""
    failures = 0
    try:
        with _whole_file(plan.file) if plan.file else nullcontext(sys.stdout.buffer) as shared:
            for job in plan.jobs:
                place = job.output or plan.file
                try:
                    with _whole_file(job.output) if job.output else nullcontext(shared) as file:
                        is_shared = len(plan.jobs) > 1 and not job.output
                        write(
                            Sink(file, job.id, job.path, place and place.parent, is_shared),
                            task(job.path),
                        )
                except AudioError as error:
                    failures += 1
                    report(error)
                    if plan.format == "jsonl" and not job.output:
                        shared.write(
                            json_bytes({"id": job.id, "path": job.path, "error": str(error)})
                            + b"\n"
                        )
                shared.flush()
            if failures == len(plan.jobs):
                raise _NothingDoneError
    except _NothingDoneError:
        pass
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"standard output: cannot write: {error.strerror}") from error
    return failures
