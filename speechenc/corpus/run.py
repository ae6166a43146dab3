"""A corpus run, from its plan to its summary."""

import os
import shutil
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from speechenc.corpus.corpus_file import CorpusFile
from speechenc.corpus.job import Job, Outcome
from speechenc.corpus.observer import Observer
from speechenc.corpus.output_store import Folder
from speechenc.corpus.plan import Plan, plan_run
from speechenc.corpus.record import Record
from speechenc.corpus.resume_key import settings_of
from speechenc.corpus.summary import Summary
from speechenc.corpus.task_spec import TaskSpec
from speechenc.corpus.worker_pool import Drafted, Drafts, WorkerPool, divided
from speechenc.options import TASKS, Name, Request, check_choice
from speechenc.output.destination import scratch_folder, writing
from speechenc.output.saving import save_result
from speechenc.output.sink import Sink, failure_line

Outcomes = Generator[tuple[Job, Outcome], None, None]


class CorpusRun(ExitStack):
    def __init__(self, plan: Plan, observer: Observer) -> None:
        super().__init__()
        request, is_shared = plan.request, plan.is_corpus and not plan.destination.folder
        self._plan, self._observer, self._summary = plan, observer, Summary()
        self._spec = TaskSpec(request.model, request.task, request.load, plan.write, is_shared)
        self._began = time.perf_counter()

    def run(self) -> Summary:
        plan = self._plan
        with writing(plan.destination), self:
            if plan.is_recorded:
                self._record()
            elif not plan.is_corpus:
                [job], [model] = plan.jobs, self._pool(1, in_turn=True).models
                save = partial(save_result, plan.destination, plan.write, job.id, job.path)
                self._end(job, self._spec.run(model, job, save))
            elif plan.jobs:
                self._stream()
        self._summary.seconds = time.perf_counter() - self._began
        return self._summary

    def _record(self) -> None:
        """Work through whatever the destination's record does not show as finished."""
        plan, request = self._plan, self._plan.request
        weights, aligner = self._spec.model_digest(), self._spec.aligner_digest()
        digests = *weights.split("+"), *filter(None, [aligner])
        self._spec = replace(self._spec, digests=digests)
        record = partial(
            Record,
            model=request.model,
            weights=weights,
            aligner=aligner,
            settings=settings_of(request.task, request.load, request.formatting),
        )

        def open_record(home: Path, sole: Path | None) -> Record:
            return self.enter_context(record(home, sole))

        store = (Folder if plan.destination.folder else CorpusFile)(plan, open_record)
        pending = []
        for job in plan.jobs:
            if outcome := store.settled(job):
                self._end(job, outcome, is_new=False)
            else:
                pending.append(job)
        if pending:
            with closing(self._drafted(pending, store.drafts)) as drafted:
                for job, outcome, draft in drafted:
                    self._end(job, store.commit(job, outcome, draft))
        store.finish()

    def _drafted(self, jobs: list[Job], drafts: Drafts) -> Generator[Drafted, None, None]:
        options = self._plan.request.run
        if options.scheduler:
            from speechenc.corpus.cluster import Cluster

            cluster = self.enter_context(Cluster(options.scheduler, self._spec, options.workers))
            self._observer.began(len(jobs), [], in_turn=False)
            yield from cluster.drafted(jobs, drafts)
        elif self._plan.is_live or len(jobs) == 1:
            [model] = self._pool(len(jobs), in_turn=True).models
            for job in self._until_stopped(jobs):
                yield drafts.write(self._spec, model, job, self._observer.following)
        else:
            yield from self._pool(len(jobs), in_turn=False).drafted(jobs, drafts, in_order=False)

    def _stream(self) -> None:
        """Write every result to standard output or a FIFO, in the inputs' order."""
        plan = self._plan
        in_turn = len(plan.jobs) == 1 or plan.is_live or plan.destination.is_on_screen
        pool = self._pool(len(plan.jobs), in_turn)
        file = self.enter_context(plan.destination.open())
        outcomes = self._written(pool, file) if in_turn else self._copied(pool, file)
        for job, outcome in self.enter_context(closing(outcomes)):
            if outcome.error and plan.destination.format == "jsonl":
                file.write(failure_line(job.id, job.path, outcome.error))
            file.flush()
            self._end(job, outcome)

    def _written(self, pool: WorkerPool, file: IO[bytes]) -> Outcomes:
        """One input after another, straight into the file."""
        for job in self._until_stopped(self._plan.jobs):
            sink = Sink(
                file, job.id, job.path, is_shared=True, recording=job.recording, side=job.side
            )
            save = partial(self._spec.write, sink)
            yield job, self._spec.run(pool.models[0], job, save, self._observer.following)

    def _copied(self, pool: WorkerPool, file: IO[bytes]) -> Outcomes:
        """Inputs side by side, each copied into the file once it is whole."""
        with scratch_folder(None) as folder:
            drafts = Drafts(folder, lambda _: folder)
            with closing(pool.drafted(self._plan.jobs, drafts, in_order=True)) as drafted:
                for job, outcome, draft in drafted:
                    if not outcome.error:
                        with draft.open("rb") as result:
                            shutil.copyfileobj(result, file)
                    draft.unlink()
                    yield job, outcome

    def _pool(self, inputs: int, in_turn: bool) -> WorkerPool:
        workers = 1 if in_turn else self._plan.request.run.workers
        pool = self.enter_context(WorkerPool(self._spec, divided(self._spec.load, workers, inputs)))
        self._observer.began(inputs, pool.models, in_turn)
        self._began = time.perf_counter()
        return pool

    def _until_stopped(self, jobs: list[Job]) -> Iterator[Job]:
        stop = self._spec.task.stop
        return (job for job in jobs if not (stop and stop.is_set()))

    def _end(self, job: Job, outcome: Outcome, is_new: bool = True) -> None:
        self._summary.add(job, outcome, is_new)
        self._observer.ended(job, outcome, is_new)


def run_corpus(
    task: str,
    inputs: Name | Sequence[Name] = (),
    *,
    output: Name,
    manifest: Name | None = None,
    **options: Any,
) -> Summary:
    """Do what the command `task` does. `options` are that command's, by their names in Python.

    An `output` is a folder if it is one or ends in `/`. Inputs that fail are in the summary.
    """
    check_choice("task", task, TASKS)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    request = Request.of(
        TASKS[task],
        inputs=[os.fspath(each) for each in paths],
        manifest=os.fspath(manifest) if manifest else None,
        output=os.fspath(output),
        **options,
    )
    plan = plan_run(request)
    plan.check_outputs()
    return CorpusRun(plan, Observer()).run()
