"""Planning a run: which results there will be, what each is called and where it goes."""

# Links keep their names, and pathlib is slow for 100,000 paths.
# ruff: noqa: PTH100, PTH112, PTH122

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.audio.blocks import name_of
from speechenc.audio.speech import AudioReading, count_channels
from speechenc.corpus.job import Job
from speechenc.errors import AudioError, UsageError
from speechenc.output.destination import format_of, is_stream

_SHAREABLE = ("jsonl", "txt", "ctm")
CONTAINERS = ("parquet", "ark")
"""Formats that are put together once all results are there."""


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]
    format: str
    is_corpus: bool
    """Whether there may be many results, even if this folder, manifest or shard has one."""
    is_live: bool
    """Whether an input is a pipe."""
    file: Path | None = None
    """The one file that all results go to."""
    folder: Path | None = None
    """Where each result gets a file."""

    @property
    def uses_standard_output(self) -> bool:
        return self.file is None and self.folder is None


def _named(jobs: list[Job], folders: list[str]) -> list[Job]:
    """An input with no id gets its path below the folder that all share, without its suffix.

    A segment that starts later than its recording adds that time, in milliseconds.
    """
    unnamed = ["stdin" if job.path == "-" else job.path for job in jobs if not job.id]
    absolute = [os.path.abspath(path) for path in unnamed]
    if not absolute:
        return jobs
    shared = os.path.commonpath({*map(os.path.dirname, absolute), *map(os.path.abspath, folders)})
    names = (os.path.splitext(path[len(shared) :].lstrip("/"))[0] for path in absolute)
    return [job if job.id else replace(job, id=next(names) + _span(job)) for job in jobs]


def _span(job: Job) -> str:
    return f"-{round(1000 * job.offset):08}" if job.offset else ""


def _check_distinct(jobs: list[Job]) -> None:
    first: dict[str, Job] = {}
    for job in jobs:
        if (other := first.setdefault(job.id, job)) is not job:
            raise UsageError(
                f"{other.path} and {job.path} would both be called {job.id!r}; "
                "give them distinct ids in a manifest, or run them apart"
            )


def _by_channel(job: Job, reading: AudioReading) -> list[Job]:
    if job.is_live:
        raise UsageError(
            f"{name_of(job.path)}: --channel each needs a file, to read once per channel"
        )
    try:
        count = (reading.channels or 1) if reading.raw else count_channels(job.path)
    except AudioError:
        return [job]  # It fails again, and is reported, in its turn.
    return [replace(job, id=f"{job.id}.ch{number}", channel=number) for number in range(count)]


def _listed(
    inputs: Sequence[str], folders: list[str], manifest: str | None, reading: AudioReading
) -> list[Job]:
    if bool(inputs) == bool(manifest):
        raise UsageError("give files, folders or - as INPUT, or else --manifest FILE")
    if manifest:
        from speechenc.corpus.manifests import read_manifest

        jobs = read_manifest(manifest)
        if (reading.offset or reading.duration) and any(job.offset is not None for job in jobs):
            raise UsageError(f"{manifest} lists segments; leave out --offset and --duration")
        return jobs
    if folders:
        from speechenc.corpus.folders import media_in

        found = {folder: media_in(folder, bool(reading.raw)) for folder in folders}
        inputs = [path for each in inputs for path in found.get(each, [each])]
    return [Job(path) for path in inputs]


def plan_jobs(
    inputs: Sequence[str],
    manifest: str | None,
    output: str | None,
    format: str | None,
    formats: Collection[str],
    defaults: tuple[str, str],
    reading: AudioReading,
    each_channel: bool = False,
    shard: tuple[int, int] | None = None,
) -> Plan:
    """`defaults` are the formats for a folder and for standard output."""
    folders = [path for path in inputs if os.path.isdir(path)]
    jobs = _named(_listed(inputs, folders, manifest, reading), folders)
    _check_distinct(jobs)
    if shard:
        if not 0 <= shard[0] < shard[1]:
            raise UsageError(f"there is no shard {shard[0]}/{shard[1]}; they count from 0")
        jobs = jobs[shard[0] :: shard[1]]
    if each_channel:
        jobs = [part for job in jobs for part in _by_channel(job, reading)]
        _check_distinct(jobs)
    is_corpus = bool(folders or manifest or shard) or len(jobs) > 1
    is_live = any(Job(path).is_live for path in inputs)
    if output and (output.endswith("/") or os.path.isdir(output)):
        if format in CONTAINERS:
            raise UsageError(f"{format} holds a whole corpus; give `-o FILE.{format}`")
        return Plan(jobs, format or defaults[0], is_corpus, is_live, folder=Path(output))
    file = Path(output) if output and output != "-" else None
    if file and not file.suffix and not format:
        raise UsageError(f"{file}: end the name in / for a folder, or give a suffix or --format")
    format = format_of(file, format, formats) if file else format or defaults[1]
    if is_corpus and format not in _SHAREABLE + CONTAINERS:
        shared = ", ".join(each for each in formats if each in _SHAREABLE + CONTAINERS)
        folder = file.with_suffix("") if file and file.name else "FOLDER"
        raise UsageError(
            f"{format} holds one result; give `-o {folder}/ -f {format}` for a file each, "
            f"or use one of {shared}"
        )
    if format in CONTAINERS and (not file or is_stream(file)):
        raise UsageError(f"{format} cannot be streamed; give `-o FILE.{format}`")
    if file and shard and not is_stream(file):
        index, count = shard
        file = file.with_stem(f"{file.stem}.{index:0{len(str(count - 1))}}-of-{count}")
    return Plan(jobs, format, is_corpus, is_live, file=file)
