"""Planning a run: which results there will be, what each is called and where it goes."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.audio.blocks import name_of
from speechenc.audio.pipes import is_pipe
from speechenc.audio.speech import Reading, count_channels
from speechenc.errors import AudioError, UsageError

_SHAREABLE = ("jsonl", "txt", "ctm")


@dataclass(frozen=True)
class Job:
    path: str
    id: str
    output: Path | None = None
    """Its own file, in an output folder."""
    channel: int | None = None
    """Set when each channel gives a result."""


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    format: str
    file: Path | None
    """The one file that all results go to."""

    @property
    def uses_standard_output(self) -> bool:
        return self.file is None and self.jobs[0].output is None


def _ids(paths: Sequence[str]) -> list[str]:
    """Each input's path below the folder that they all share, without its suffix."""
    names = ["stdin" if path == "-" else path for path in paths]
    absolute = [Path(os.path.abspath(name)) for name in names]  # noqa: PTH100 (links keep their names)
    shared = os.path.commonpath([path.parent for path in absolute])
    ids = [(path.parent / path.stem).relative_to(shared).as_posix() for path in absolute]
    first: dict[str, int] = {}
    for number, name in enumerate(ids):
        if (other := first.setdefault(name, number)) != number:
            raise UsageError(
                f"{paths[other]} and {paths[number]} would both be called {name!r}; run them apart"
            )
    return ids


def _by_channel(job: Job, reading: Reading) -> list[Job]:
    if job.path == "-" or is_pipe(job.path):
        raise UsageError(
            f"{name_of(job.path)}: --channel each needs a file, to read once per channel"
        )
    try:
        count = (reading.channels or 1) if reading.raw else count_channels(job.path)
    except AudioError:
        return [job]  # It fails again, and is reported, in its turn.
    return [replace(job, id=f"{job.id}.ch{number}", channel=number) for number in range(count)]


def plan_jobs(
    inputs: Sequence[str],
    output: str | None,
    format: str | None,
    formats: Collection[str],
    defaults: tuple[str, str],
    each_channel: Reading | None = None,
) -> Plan:
    """`defaults` are the formats for a folder and for standard output."""
    jobs = [Job(*each) for each in zip(inputs, _ids(inputs), strict=True)]
    if each_channel:
        jobs = [part for job in jobs for part in _by_channel(job, each_channel)]
    if output and (output.endswith(("/", os.sep)) or os.path.isdir(output)):  # noqa: PTH112
        format = format or defaults[0]
        jobs = [replace(job, output=Path(output, f"{job.id}.{format}")) for job in jobs]
        return Plan(jobs, format, None)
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
    if len(jobs) > 1 and format not in _SHAREABLE:
        raise UsageError(f"a {format} file holds one result; give `-o FOLDER/`, or use jsonl")
    return Plan(jobs, format, file)
