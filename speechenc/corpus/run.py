"""A run from its plan to its summary. The commands and `run_corpus` both come here."""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import IO, Any

from speechenc.api import Model
from speechenc.audio.speech import AudioReading
from speechenc.corpus.job import Job
from speechenc.corpus.plan import CONTAINERS, plan_jobs
from speechenc.corpus.summary import Summary
from speechenc.corpus.task_spec import LOADING, OTHER_MODELS, Outcome, TaskSpec
from speechenc.corpus.worker_pool import Drafted, Drafts, Placement, WorkerPool, divided
from speechenc.engines.threads.counts import Threads
from speechenc.errors import UsageError
from speechenc.extras import require_extra
from speechenc.loading.naming import parse_name
from speechenc.options import DEFAULT_MODEL, DEFAULT_TRANSCRIBER
from speechenc.output.destination import (
    check_files,
    check_folder,
    is_stream,
    target,
    whole_file,
    writing,
)
from speechenc.output.formats import TASKS, take_writing, writer_for
from speechenc.output.sink import Sink, Writer, failure_line
from speechenc.pipeline.frames import Step
from speechenc.results import Result

PathName = str | os.PathLike[str]


class Observer:
    """Hears of a run as it goes."""

    def began(self, inputs: int, models: Sequence[Model], in_turn: bool) -> None:
        """There is work to do. Only inputs that go `in_turn` come to `following`."""

    def following(self, job: Job, pieces: Iterator[Result]) -> Iterator[Result]:
        return pieces

    def stepped(self, step: Step) -> None:
        """Called on the input's own thread."""

    def ended(self, job: Job, outcome: Outcome, is_new: bool) -> None:
        """`is_new` is false for an input that was not worked on."""


class _NothingDoneError(Exception):
    """Leaves an output as it was."""


@dataclass(kw_only=True)
class CorpusRun:
    """Checks its options when it is made, so that wrong usage is found before a model loads."""

    task: str
    model: str
    inputs: Sequence[str]
    manifest: str | None
    output: str | None
    format: str | None
    options: dict[str, Any]
    """Those of the task, the audio, `load` and the writer."""
    shard: tuple[int, int] | None
    workers: int | None
    scheduler: str | None
    overwrite: bool
    stop: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        formats, defaults = TASKS[self.task]
        if self.format not in (None, *formats):
            raise UsageError(f"format cannot be {self.format!r}; choose from: {', '.join(formats)}")
        options = self.options = dict(self.options)
        if is_each := options.get("channel") == "each":
            options["channel"] = "mix"
        reading = AudioReading(
            **{f.name: options[f.name] for f in fields(AudioReading) if f.name in options}
        )
        reading.check_suits("-")
        where = self.inputs, self.manifest, self.output, self.format
        self.plan = plan = plan_jobs(*where, formats, defaults, reading, is_each, self.shard)
        self._writing = take_writing(plan.format, options)
        self._loading = {name: options.pop(name, usual) for name, usual in LOADING.items()}
        if self.task == "transcribe":
            options["words"] = self._writing["words"] or plan.format == "ctm"
        self.write: Writer = writer_for(self.task, plan.format, self._writing, options.get("dtype"))
        is_file = plan.file is not None and not is_stream(plan.file)
        self._is_kept = bool(plan.folder) or (is_file and plan.is_corpus)
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"-j must be 1 or more, not {self.workers}")
        if self.scheduler and (plan.is_live or not self._is_kept):
            raise UsageError("--scheduler takes files, and needs `-o FOLDER/` or a corpus file")
        if self.scheduler:
            require_extra("dask", "--scheduler")

    def __call__(
        self,
        placement: Placement,
        observer: Observer,
        also_reads: Sequence[Path] = (),
        also_writes: Sequence[Path] = (),
    ) -> Summary:
        plan, read = self.plan, {*self._files_read(), *also_reads}
        check_files([plan.file, *also_writes], read)
        if plan.folder:
            check_folder(target(plan.folder), plan.folder)
        self._placement, self._observer, self._summary = placement, observer, Summary()
        self._recipe = TaskSpec(
            task=self.task,
            model=self.model,
            format=plan.format,
            write=self.write,
            loading=self._loading,
            options=self.options,
            writing=self._writing,
            is_shared=plan.is_corpus and not plan.folder,
            live={"stop": self.stop, "watch": observer.stepped},
        )
        self._began = time.perf_counter()
        with writing(plan.folder or plan.file or "standard output"), ExitStack() as stack:
            if self._is_kept or plan.format in CONTAINERS:
                self._keep(stack, read)
            elif plan.jobs:
                self._stream(stack)
        self._summary.seconds = time.perf_counter() - self._began
        return self._summary

    def _files_read(self) -> Iterator[Path | str]:
        source, _ = parse_name(self.model)
        yield from [source, *source.glob("*")] if isinstance(source, Path) else ()
        yield from filter(None, map((self._loading | self.options).get, OTHER_MODELS))
        yield from [self.manifest] if self.manifest else ()
        yield from (job.path for job in self.plan.jobs)

    def _keep(self, stack: ExitStack, read: set[Path | str]) -> None:
        """To a place whose record says what is finished."""
        from speechenc.corpus.corpus_file import CorpusFile
        from speechenc.corpus.output_store import Folder, OutputStore
        from speechenc.corpus.record import Record

        plan, weights = self.plan, self._recipe.model_digest()

        def opener(home: Path, sole: Path | None) -> Record:
            return stack.enter_context(Record(home, self._recipe, weights, sole))

        place: OutputStore
        if not plan.file:
            place = Folder(plan, self.overwrite, read, opener)
        elif self._is_kept:
            place = CorpusFile(plan, self.overwrite, read, opener)
        else:  # One input leaves no record.
            (folder := target(plan.file).parent).mkdir(parents=True, exist_ok=True)
            place = CorpusFile(plan, True, read, opener, _scratch(stack, folder))
        pending = []
        for job in plan.jobs:
            if outcome := place.settled(job):
                self._end(job, outcome, is_new=False)
            else:
                pending.append(job)
        if pending:
            with closing(self._drafted(stack, pending, place.drafts)) as drafted:
                for job, outcome, draft in drafted:
                    self._end(job, place.commit(job, outcome, draft))
        place.finish()

    def _drafted(
        self, stack: ExitStack, jobs: list[Job], drafts: Drafts
    ) -> Generator[Drafted, None, None]:
        if self.scheduler:
            from speechenc.corpus.cluster import Cluster

            cluster = Cluster(self.scheduler, self._recipe, self._placement, self.workers)
            self._observer.began(len(jobs), [], in_turn=False)
            yield from stack.enter_context(cluster).drafted(jobs, drafts)
        elif self.plan.is_live or len(jobs) == 1:
            [model] = self._crew(stack, len(jobs), in_turn=True).models
            for job in self._until_stopped(jobs):
                yield drafts.write(self._recipe, model, job, following=self._observer.following)
        else:
            yield from self._crew(stack, len(jobs), in_turn=False).drafted(jobs, drafts, False)

    def _stream(self, stack: ExitStack) -> None:
        """To standard output, a FIFO, or the file of a single input."""
        plan, count = self.plan, len(self.plan.jobs)
        in_turn = count == 1 or plan.is_live or (not plan.file and sys.stdout.isatty())
        crew = self._crew(stack, count, in_turn)
        stack.enter_context(suppress(_NothingDoneError))
        file = stack.enter_context(
            whole_file(plan.file) if plan.file else nullcontext(sys.stdout.buffer)
        )
        outcomes = (self._written if in_turn else self._copied)(crew, file)
        for job, outcome in stack.enter_context(closing(outcomes)):
            if outcome.error and plan.format == "jsonl":
                file.write(failure_line(job.id, job.path, outcome.error))
            file.flush()
            self._end(job, outcome)
        if not self._summary.done:
            raise _NothingDoneError

    def _written(
        self, crew: WorkerPool, file: IO[bytes]
    ) -> Generator[tuple[Job, Outcome], None, None]:
        path, recipe = self.plan.file, self._recipe
        folder = target(path).parent if path and not is_stream(path) else None
        for job in self._until_stopped(self.plan.jobs):
            sink = Sink(file, job.id, job.path, folder, recipe.is_shared)
            yield job, recipe.run(crew.models[0], job, sink, self._observer.following)

    def _copied(
        self, crew: WorkerPool, file: IO[bytes]
    ) -> Generator[tuple[Job, Outcome], None, None]:
        with ExitStack() as stack:
            folder = _scratch(stack, None)
            drafted = crew.drafted(self.plan.jobs, Drafts(folder, lambda _: folder), in_order=True)
            for job, outcome, draft in stack.enter_context(closing(drafted)):
                if not outcome.error:
                    with draft.open("rb") as result:
                        shutil.copyfileobj(result, file)
                draft.unlink()
                yield job, outcome

    def _crew(self, stack: ExitStack, inputs: int, in_turn: bool) -> WorkerPool:
        placements = divided(self._placement, 1 if in_turn else self.workers, inputs)
        crew = stack.enter_context(WorkerPool(self._recipe, placements))
        self._observer.began(inputs, crew.models, in_turn)
        self._began = time.perf_counter()
        return crew

    def _until_stopped(self, jobs: list[Job]) -> Iterator[Job]:
        return (job for job in jobs if not self.stop.is_set())

    def _end(self, job: Job, outcome: Outcome, is_new: bool = True) -> None:
        self._summary.add(job, outcome, is_new)
        self._observer.ended(job, outcome, is_new)


def _scratch(stack: ExitStack, within: Path | None) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".speechenc-", dir=within)))


def run_corpus(
    task: str,
    inputs: PathName | Sequence[PathName] = (),
    *,
    output: PathName,
    manifest: PathName | None = None,
    model: PathName | None = None,
    format: str | None = None,
    shard: tuple[int, int] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    threads: Threads = None,
    **options: Any,
) -> Summary:
    """Do what the command `task` does. `options` are those of the `Model` method of that name.

    An `output` is a folder if it is one or ends in `/`. Inputs that fail are in the summary.
    """
    if task not in TASKS:
        raise UsageError(f"task cannot be {task!r}; choose from: {', '.join(TASKS)}")
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    run = CorpusRun(
        task=task,
        model=os.fspath(model or (DEFAULT_TRANSCRIBER if task == "transcribe" else DEFAULT_MODEL)),
        inputs=[os.fspath(each) for each in paths],
        manifest=os.fspath(manifest) if manifest else None,
        output=os.fspath(output),
        format=format,
        options=options,
        shard=shard,
        workers=workers,
        scheduler=scheduler,
        overwrite=overwrite,
    )
    return run({"device": device, "threads": threads}, Observer())
