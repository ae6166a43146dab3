"""Planning a run: which results there will be, what each is called and where it goes."""

# Links keep their names, and pathlib is slow for 100,000 paths.
# ruff: noqa: PTH100, PTH112, PTH122

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.audio.blocks import name_of
from speechenc.audio.speech import count_channels
from speechenc.corpus.calls import as_dialogues
from speechenc.corpus.job import Job
from speechenc.errors import AudioError, UsageError
from speechenc.extras import require_extra
from speechenc.loading.naming import parse_name
from speechenc.options import SUBTITLES, Name, Request, Task, Transcribe
from speechenc.output.destination import (
    Destination,
    check_files,
    check_folder,
    choose_destination,
    target,
)
from speechenc.output.formats import writer_for
from speechenc.output.sink import Writer


@dataclass(frozen=True)
class Plan:
    request: Request
    """With its format settled."""
    jobs: list[Job]
    destination: Destination
    write: Writer
    is_corpus: bool
    """Whether there may be many results, even if this folder, manifest or shard has one."""

    @property
    def is_live(self) -> bool:
        """Whether an input is a pipe."""
        return any(Job(path).is_live for path in self.request.run.inputs)

    @property
    def is_recorded(self) -> bool:
        """Whether the destination keeps a record, by which a run resumes."""
        return bool(self.destination.folder or (self.is_corpus and self.destination.spool_folder))

    def files_read(self) -> Iterator[Name]:
        request, (source, _) = self.request, parse_name(self.request.model)
        aligner = request.task.aligner if isinstance(request.task, Transcribe) else None
        yield from [source, *source.glob("*")] if isinstance(source, Path) else ()
        yield from filter(None, [request.load.decoder, aligner, request.run.manifest])
        yield from (job.path for job in self.jobs)

    def check_outputs(
        self, also_reads: Iterable[Name] = (), also_writes: Iterable[Path | None] = ()
    ) -> None:
        """Refuse what cannot be written, or would replace something that is read."""
        check_files([self.destination.file, *also_writes], {*self.files_read(), *also_reads})
        if folder := self.destination.folder:
            check_folder(target(folder), folder)


def _named(jobs: list[Job], folders: list[str]) -> list[Job]:
    """The jobs with ids: by default the path below the folder that all share, without its suffix.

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


def _by_channel(job: Job, task: Task) -> list[Job]:
    if job.is_live:
        raise UsageError(
            f"{name_of(job.path)}: --channel each needs a file, to read once per channel"
        )
    try:
        count = (task.channels or 1) if task.raw else count_channels(job.path)
    except AudioError:
        return [job]  # It fails again, and is reported, in its turn.
    return [replace(job, id=f"{job.id}.ch{number}", channel=number) for number in range(count)]


def _listed(request: Request, folders: list[str]) -> list[Job]:
    task, paths = request.task, request.run.inputs
    if manifest := request.run.manifest:
        from speechenc.corpus.manifests import read_manifest

        jobs = read_manifest(manifest)
        if (task.offset or task.duration) and any(job.offset is not None for job in jobs):
            raise UsageError(f"{manifest} lists segments; leave out --offset and --duration")
        return jobs
    if folders:
        from speechenc.corpus.folders import media_in

        found = {folder: media_in(folder, bool(task.raw)) for folder in folders}
        paths = [path for each in paths for path in found.get(each, [each])]
    return [Job(path) for path in paths]


def plan_run(request: Request) -> Plan:
    """List the inputs and choose the destination, without loading a model."""
    task, options = request.task, request.run
    task.check_source(is_array=False)
    folders = [path for path in options.inputs if os.path.isdir(path)]
    jobs = _named(_listed(request, folders), folders)
    _check_distinct(jobs)
    if options.shard:
        index, count = options.shard
        jobs = jobs[index::count]
    if options.each_channel:
        jobs = as_dialogues(request, [part for job in jobs for part in _by_channel(job, task)])
        _check_distinct(jobs)
    is_corpus = bool(folders or options.manifest or options.shard) or len(jobs) > 1
    destination = choose_destination(request, is_corpus)
    if isinstance(task, Transcribe) and destination.format in (*SUBTITLES, "ctm"):
        task = replace(task, words=True)
    formatting = replace(request.formatting, format=destination.format)
    write = writer_for(task, destination.format, formatting)
    plan = Plan(
        replace(request, task=task, formatting=formatting), jobs, destination, write, is_corpus
    )
    if options.scheduler:
        if plan.is_live or not plan.is_recorded:
            raise UsageError("--scheduler takes files, and needs `-o FOLDER/` or a corpus file")
        require_extra("dask", "--scheduler")
    return plan
