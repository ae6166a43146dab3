"""Planning a run: which results there will be, what each is called and where it goes."""

# Links keep their names, and pathlib is slow for 100,000 paths.
# ruff: noqa: PTH112, PTH122

import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.audio.blocks import name_of
from speechenc.audio.speech import count_channels
from speechenc.corpus.calls import as_dialogues
from speechenc.corpus.job import Job
from speechenc.errors import AudioError, OutputError, UsageError
from speechenc.extras import require_extra
from speechenc.loading.naming import parse_name
from speechenc.options import SUBTITLES, Name, Request, Task, Transcribe
from speechenc.output.containers import container_for
from speechenc.output.destination import (
    REMEDY,
    Destination,
    check_files,
    check_folder,
    check_not_inputs,
    check_unprotected,
    choose_destination,
    is_stream,
    last_given,
    target,
    writing,
)
from speechenc.output.formats import writer_for
from speechenc.output.sink import Writer
from speechenc.system import from_root


@dataclass(frozen=True)
class Plan:
    request: Request
    """With its format settled."""
    jobs: list[Job]
    destination: Destination
    write: Writer
    is_corpus: bool
    """Whether there may be many results, even if this folder, manifest or shard has one."""
    texts: Sequence[Name] = ()
    """The manifests and transcripts that were read."""

    @property
    def is_live(self) -> bool:
        """Whether an input is a pipe."""
        return any(Job(path).is_live for path in self.request.run.inputs)

    @property
    def is_recorded(self) -> bool:
        """Whether the destination keeps a record, by which a run resumes."""
        return bool(self.destination.folder or (self.is_corpus and self.destination.spool_folder))

    def files_read(self) -> Iterator[Name]:
        request, task = self.request, self.request.task
        helpers = [task.aligner, task.vad] if isinstance(task, Transcribe) else []
        for name in filter(None, [request.model, *helpers]):
            source, _ = parse_name(name)
            yield from [source, *source.glob("*")] if isinstance(source, Path) else ()
        yield from filter(None, [request.load.decoder, *self.texts])
        yield from (job.path for job in self.jobs)

    def check_outputs(self, also_writes: Iterable[Path | None] = ()) -> None:
        """Refuse what cannot be written, is read, or is not this run's to replace."""
        file, read = self.destination.file, set(self.files_read())
        check_files([file], read, heed_protection=False)  # A rerun may have nothing to write.
        check_files(also_writes, read, heed_protection=not self.request.run.overwrite)
        if folder := self.destination.folder:
            check_folder(target(folder), folder)
        elif file and not self.is_corpus and not is_stream(file):
            with writing(file):
                self._check_replaceable(target(file), read)

    def _check_replaceable(self, file: Path, read: Iterable[Name]) -> None:
        """One result replaces another unasked, but neither a corpus nor a stranger beside it."""
        container = container_for(self.destination.format, file, [job.id for job in self.jobs])
        check_not_inputs(present := container.present(), read)
        if not present or self.request.run.overwrite:
            return
        from speechenc.corpus.record import count_joined

        check_unprotected(present)
        if several := file if count_joined(file) > 1 else container.with_several():
            raise OutputError(f"{several}: it holds results that this run would drop; {REMEDY}")
        if stranger := container.stranger():
            raise OutputError(f"{stranger}: it does not belong to {file.name}; {REMEDY}")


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


def _with_recordings(jobs: list[Job], listed: list[Job]) -> list[Job]:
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
        if task.raw:
            count = task.channels or 1
        else:
            count = count_channels(job.path, track=task.track, language=task.track_language)
    except AudioError:
        return [job]  # It fails again, and is reported, in its turn.
    return [job.on_channel(number) for number in range(count)]


def _in_manifest(request: Request, name: str) -> tuple[list[Job], list[str]]:
    from speechenc.corpus.manifests import read_manifest
    from speechenc.corpus.record import count_joined

    task, output = request.task, last_given(request.run, "output")

    def is_output(path: str) -> bool:
        file = target(Path(path))
        return bool(output and file == target(Path(output)) and count_joined(file))

    manifest = read_manifest(name, is_output)
    if (task.offset or task.duration) and any(job.offset is not None for job in manifest.jobs):
        raise UsageError(f"{name} lists segments; leave out --offset and --duration")
    picks_channels = request.run.each_channel or task.channel != "mix"
    if picks_channels and any(job.channel is not None for job in manifest.jobs):
        raise UsageError(f"the segments of {name} name their channels; leave out --channel")
    return manifest.jobs, manifest.files


def _listed(request: Request, folders: list[str]) -> tuple[list[Job], list[str]]:
    """The inputs, and the files that list them."""
    task, paths = request.task, request.run.inputs
    if manifest := last_given(request.run, "manifest"):
        return _in_manifest(request, manifest)
    if folders:
        from speechenc.corpus.folders import media_in

        found = {folder: media_in(folder, bool(task.raw)) for folder in folders}
        paths = [path for each in paths for path in found.get(each, [each])]
    return [Job(path) for path in paths], []


def plan_run(request: Request, also_reads: Sequence[Name] = ()) -> Plan:
    """List the inputs and choose the destination, without loading a model."""
    task, options = request.task, request.run
    task.check_source(is_array=False)
    folders = [path for path in options.inputs if os.path.isdir(path)]
    listed, manifests = _listed(request, folders)
    jobs = _named(listed, folders)
    _check_distinct(jobs)
    if options.shard:
        index, count = options.shard
        jobs = jobs[index::count]
    if options.each_channel:
        jobs = as_dialogues(request, [part for job in jobs for part in _by_channel(job, task)])
        _check_distinct(jobs)
    is_corpus = bool(folders or manifests or options.shard) or len(jobs) > 1
    destination = choose_destination(request, is_corpus)
    if destination.format == "ctm":
        jobs = _with_recordings(jobs, listed)
    if isinstance(task, Transcribe) and destination.format in (*SUBTITLES, "ctm"):
        task = replace(task, words=True)
    formatting = replace(request.formatting, format=destination.format)
    write = writer_for(task, destination.format, formatting)
    request = replace(request, task=task, formatting=formatting)
    plan = Plan(request, jobs, destination, write, is_corpus, [*manifests, *also_reads])
    if options.scheduler:
        if plan.is_live or not plan.is_recorded:
            raise UsageError("--scheduler takes files, and needs `-o FOLDER/` or a corpus file")
        require_extra("dask", "--scheduler")
    return plan
