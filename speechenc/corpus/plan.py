"""Planning a run: which results there will be, what each is called and where it goes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.corpus.calls import as_dialogues, takes_dialogues
from speechenc.corpus.job import Job
from speechenc.corpus.listing import list_jobs, with_recordings
from speechenc.errors import OutputError, UsageError
from speechenc.extras import require_extra
from speechenc.loading.naming import parse_name
from speechenc.options import (
    SUBTITLES,
    TEXT_FORMATS,
    FormatOptions,
    Name,
    Request,
    Task,
    Transcribe,
)
from speechenc.output.containers import container_for
from speechenc.output.destination import (
    REMEDY,
    Destination,
    check_files,
    check_folder,
    check_not_inputs,
    check_shareable,
    check_unprotected,
    choose_destinations,
    is_stream,
    target,
    writing,
)
from speechenc.output.formats import writer_for
from speechenc.output.sink import Writer


@dataclass(frozen=True)
class Output:
    """One destination of a run, in one format."""

    destination: Destination
    write: Writer
    task: Task
    formatting: FormatOptions
    """Both as they would be if this were the only output, so that it resumes without the others."""
    is_corpus: bool
    """Whether it may get many results, even if this folder, manifest or shard has one."""
    joins_channels: bool = False
    """Whether it takes a dialogue, while the jobs are single channels for another output."""
    is_preview: bool = False
    """Whether `write` draws for a terminal, in place of the format."""

    @property
    def is_recorded(self) -> bool:
        """Whether the destination keeps a record, by which a run resumes."""
        return bool(self.destination.folder or (self.is_corpus and self.destination.spool_folder))

    @property
    def is_shared(self) -> bool:
        """Whether the results go to one file."""
        return self.is_corpus and not self.destination.folder


@dataclass(frozen=True)
class Plan:
    request: Request
    """With a task that serves every output."""
    jobs: list[Job]
    outputs: list[Output]
    """Standard output comes first."""
    listed: Sequence[Job] = ()
    """The inputs of all shards."""
    texts: Sequence[Name] = ()
    """The manifests and transcripts that were read."""

    @property
    def is_corpus(self) -> bool:
        return any(output.is_corpus for output in self.outputs)

    @property
    def is_live(self) -> bool:
        """Whether an input is a pipe."""
        return any(Job(path).is_live for path in self.request.run.inputs)

    @property
    def destination(self) -> Destination:
        """The first, which is the only one that may be a terminal."""
        return self.outputs[0].destination

    def files_read(self) -> Iterator[Name]:
        request, task = self.request, self.request.task
        helpers = [task.aligner, task.vad] if isinstance(task, Transcribe) else []
        for name in filter(None, [request.model, *helpers]):
            source, _ = parse_name(name)
            yield from [source, *source.glob("*")] if isinstance(source, Path) else ()
        yield from filter(None, [request.load.decoder, *self.texts])
        yield from (job.path for job in self.jobs)

    def check_outputs(self, also_writes: Sequence[Path | None] = ()) -> None:
        """Refuse what cannot be written, is read, or is not this run's to replace."""
        files, read = [output.destination.file for output in self.outputs], set(self.files_read())
        check_files(files, read, heed_protection=False)  # A rerun may have nothing to write.
        check_files(also_writes, read, heed_protection=not self.request.run.overwrite)
        self._check_apart([*files, *also_writes])
        for output in self.outputs:
            destination = output.destination
            if folder := destination.folder:
                check_folder(target(folder), folder)
            elif (file := destination.file) and not output.is_corpus and not is_stream(file):
                with writing(file):
                    self._check_replaceable(target(file), destination.format, read)

    def _check_apart(self, files: Iterable[Path | None]) -> None:
        """Refuse a file that another output would write too, or needs as a folder."""
        places = [target(file) for file in files if file]
        folders = [
            (target(d.folder), d.format) for o in self.outputs if (d := o.destination).folder
        ]
        others = [*places, *(folder for folder, _ in folders)]
        for place in places:
            names = [(place.relative_to(f), format) for f, format in folders if f in place.parents]
            if sum(other.is_relative_to(place) for other in others) > 1 or any(
                name.as_posix() == f"{job.id}.{format}"
                for name, format in names
                for job in self.jobs
            ):
                raise UsageError(f"{place}: two outputs would write it; choose another name")

    def _check_replaceable(self, file: Path, format: str, read: Iterable[Name]) -> None:
        """One result replaces another unasked, but neither a corpus nor a stranger beside it."""
        container = container_for(format, file, [job.id for job in self.jobs])
        check_not_inputs(present := container.present(), read)
        if not present or self.request.run.overwrite:
            return
        from speechenc.corpus.record import count_joined

        check_unprotected(present)
        if several := file if count_joined(file) > 1 else container.with_several():
            raise OutputError(f"{several}: it holds results that this run would drop; {REMEDY}")
        if stranger := container.stranger():
            raise OutputError(f"{stranger}: it does not belong to {file.name}; {REMEDY}")


def _timing_words(task: Task) -> Task:
    return replace(task, words=True) if isinstance(task, Transcribe) else task


def _output(
    request: Request,
    destination: Destination,
    is_corpus: bool,
    joins_channels: bool,
    has_text: bool,
) -> Output:
    """`has_text` says whether any output does, which `--words` is then for."""
    task, format = request.task, destination.format
    if is_corpus:
        check_shareable(destination, task)
    if format in (*SUBTITLES, "ctm") or joins_channels:
        task = _timing_words(task)
    words = request.formatting.words and (format in TEXT_FORMATS or not has_text)
    formatting = replace(request.formatting, format=format, words=words)
    write = writer_for(task, format, formatting)
    return Output(destination, write, task, formatting, is_corpus, joins_channels)


def plan_run(request: Request, also_reads: Sequence[Name] = ()) -> Plan:
    """List the inputs and choose the destinations, without loading a model."""
    request.task.check_source(is_array=False)
    listing, destinations = list_jobs(request), choose_destinations(request)
    jobs, formats = listing.jobs, {each.format for each in destinations}
    dialogues = [takes_dialogues(request, each, listing.is_corpus) for each in destinations]
    if all(dialogues):
        jobs = as_dialogues(jobs)
    if "ctm" in formats:
        jobs = with_recordings(jobs, listing.listed)
    outputs, has_text = [], not formats.isdisjoint(TEXT_FORMATS)
    for destination, is_dialogue in zip(destinations, dialogues, strict=True):
        is_corpus = listing.is_corpus or (len(jobs) > 1 and not is_dialogue)
        joins_channels = is_dialogue and not all(dialogues)
        outputs.append(_output(request, destination, is_corpus, joins_channels, has_text))
    if any(output.task != request.task for output in outputs):
        request = replace(request, task=_timing_words(request.task))
    plan = Plan(request, jobs, outputs, listing.listed, [*listing.manifests, *also_reads])
    if request.run.scheduler:
        if plan.is_live or not all(output.is_recorded for output in outputs):
            raise UsageError("--scheduler takes files, and needs `-o FOLDER/` or a corpus file")
        require_extra("dask", "--scheduler")
    return plan
