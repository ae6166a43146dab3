"""The inputs of a run: files, folders or manifests as jobs, each with its id."""

# Links keep their names, and pathlib is slow for 100,000 paths.
# ruff: noqa: PTH122

import os
import posixpath
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.audio.blocks import name_of
from speechenc.audio.speech import count_channels
from speechenc.corpus.job import Job
from speechenc.errors import AudioError, UsageError
from speechenc.options import Request, Task, Transcribe
from speechenc.output.destination import is_stream, target
from speechenc.system import from_root, is_folder


@dataclass(frozen=True)
class Listing:
    jobs: list[Job]
    """Of this shard and, with `--channel each`, one for each channel."""
    listed: list[Job]
    """Of all shards."""
    manifests: list[str]
    """Every file that was read to list them."""
    is_corpus: bool
    """Whether there may be many recordings, even if this folder, manifest or shard has one."""


def list_jobs(request: Request) -> Listing:
    task, options = request.task, request.run
    folders = [path for path in options.inputs if is_folder(path)]
    listed, manifests = _in_manifests(request) if options.manifests else _given(request, folders)
    jobs = _named(listed, folders)
    _check_distinct(jobs)
    if options.shard:
        index, count = options.shard
        jobs = jobs[index::count]
    is_corpus = bool(folders or manifests or options.shard) or len(jobs) > 1
    if options.each_channel:
        jobs = [part for job in jobs for part in _by_channel(job, task, bool(manifests))]
        _check_distinct(jobs)
    return Listing(jobs, listed, manifests, is_corpus)


def _below_shared(paths: list[str], folders: list[str]) -> list[str]:
    """Each path below the folder that all share."""
    absolute = [from_root(path) for path in paths]
    if not absolute:
        return []
    shared = posixpath.commonpath({*map(posixpath.dirname, absolute), *map(from_root, folders)})
    return [path[len(shared) :].lstrip("/") for path in absolute]


def _named(jobs: list[Job], folders: list[str]) -> list[Job]:
    """The jobs with ids: by default the path below the folder that all share, without its suffix.

    A segment that starts later than its recording adds that time, in milliseconds.
    """
    stdin = "stdin" if len(jobs) > 1 else "/stdin"  # Alone, it needs no working directory.
    unnamed = [stdin if job.path == "-" else job.path for job in jobs if not job.id]
    names = (os.path.splitext(path)[0] for path in _below_shared(unnamed, folders))
    return [job if job.id else replace(job, id=next(names) + _span(job)) for job in jobs]


def with_recordings(jobs: list[Job], listed: list[Job]) -> list[Job]:
    """The jobs, with a name for each recording that the manifest cuts and does not name."""
    if not (cut := {job.path for job in listed if job.offset and not job.recording}):
        return jobs
    paths = list({job.path for job in listed})
    below = dict(zip(paths, _below_shared(paths, []), strict=True))
    stems = {path: os.path.splitext(path)[0] for path in below.values()}
    uses = Counter(stems.values())
    names = {path: stem if uses[stem] == 1 else path for path, stem in stems.items()}
    return [replace(j, recording=names[below[j.path]]) if j.path in cut else j for j in jobs]


def _span(job: Job) -> str:
    member = f"-{job.member[0]}" if job.member else ""
    return member + (f"-{round(1000 * job.offset):08}" if job.offset else "")


def _check_distinct(jobs: list[Job]) -> None:
    first: dict[str, Job] = {}
    for job in jobs:
        if (other := first.setdefault(job.id, job)) is not job:
            raise UsageError(
                f"{other.path} and {job.path} would both be called {job.id!r}; "
                "give them distinct ids in a manifest, or run them apart"
            )


def _by_channel(job: Job, task: Task, is_listed: bool) -> list[Job]:
    if job.refusal or (is_listed and is_stream(Path(job.path))):
        return [job]  # It fails in its turn.
    if job.is_live:
        raise UsageError(
            f"{name_of(job.path)}: --channel each needs a file, to read once per channel"
        )
    try:
        if task.raw:
            count = task.channels or 1
        else:
            count = count_channels(
                job.audio(job.path), track=task.track, language=task.track_language
            )
    except AudioError:
        return [job]  # It fails again, and is reported, in its turn.
    return [job.on_channel(number) for number in range(count)]


def _in_manifests(request: Request) -> tuple[list[Job], list[str]]:
    from speechenc.corpus.manifests import read_manifest
    from speechenc.corpus.record import count_joined

    task, outputs = request.task, {target(Path(each)) for each in request.run.outputs}

    def is_output(path: str) -> bool:
        return (file := target(Path(path))) in outputs and count_joined(file) > 0

    jobs, files = [], []
    for name in dict.fromkeys(request.run.manifests):
        manifest = read_manifest(name, is_output, isinstance(task, Transcribe) and task.translate)
        if (task.offset or task.duration) and any(job.offset is not None for job in manifest.jobs):
            raise UsageError(f"{name} lists segments; leave out --offset and --duration")
        picks_channels = request.run.each_channel or task.channel != "mix"
        if picks_channels and any(job.channel is not None for job in manifest.jobs):
            raise UsageError(f"the segments of {name} name their channels; leave out --channel")
        jobs += manifest.jobs
        files += manifest.files
    return jobs, files


def _given(request: Request, folders: list[str]) -> tuple[list[Job], list[str]]:
    paths = request.run.inputs
    if folders:
        from speechenc.corpus.folders import media_in

        found = {folder: media_in(folder, bool(request.task.raw)) for folder in folders}
        paths = [path for each in paths for path in found.get(each, [each])]
    return [Job(path) for path in paths], []
