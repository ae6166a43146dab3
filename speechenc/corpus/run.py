"""A corpus run, from its plan to its summary."""

import logging
import os
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from speechenc.api import Model
from speechenc.corpus.corpus_file import CorpusFile
from speechenc.corpus.job import Job, Outcome
from speechenc.corpus.observer import Observer
from speechenc.corpus.output_store import Folder, OutputStore
from speechenc.corpus.plan import Output, Plan, plan_run
from speechenc.corpus.record import Record
from speechenc.corpus.resume_key import former_settings, settings_of
from speechenc.corpus.summary import Summary
from speechenc.corpus.targets import Target, unrecorded
from speechenc.corpus.task_spec import TaskSpec
from speechenc.corpus.worker_pool import Drafted, WorkerPool, divided, draft
from speechenc.errors import UsageError
from speechenc.options import TASKS, LoadOptions, Name, Request, check_choice, field_names
from speechenc.output.destination import writing

_log = logging.getLogger("speechenc")


class CorpusRun(ExitStack):
    def __init__(self, plan: Plan, observer: Observer, loaded: Model | None = None) -> None:
        super().__init__()
        request, takes_streams = plan.request, not plan.request.run.manifests
        self._plan, self._observer, self._summary = plan, observer, Summary()
        self._spec = TaskSpec(request.model, request.task, request.load, takes_streams, loaded)
        self._began = time.perf_counter()

    def run(self) -> Summary:
        with writing(self._plan.destination), self:
            stores = self._stores([each for each in self._plan.outputs if each.is_recorded])
            if pending := self._pending(stores):
                self._work(pending, stores)
            for store in stores:
                with writing(store.output.destination):
                    store.finish()
        self._summary.seconds = time.perf_counter() - self._began
        return self._summary

    def _stores(self, outputs: list[Output]) -> list[OutputStore]:
        """The outputs that keep a record."""
        if not outputs:
            return []
        request, spec = self._plan.request, self._spec
        weights, aligner = spec.model_digest(), spec.aligner_digest()
        self._spec = replace(spec, digests=(*weights.split("+"), *filter(None, [aligner])))

        def open_record(output: Output, home: Path, sole: Path | None) -> Record:
            is_aligned = output.task == request.task or getattr(output.task, "aligner", None)
            settings = settings_of(output.task, request.load, output.formatting)
            record = Record(
                home,
                sole,
                model=request.model,
                weights=weights,
                aligner=aligner if is_aligned else None,
                settings=settings,
                former=None if request.run.overwrite else former_settings(settings),
            )
            if record.has_former:
                _log.info(
                    "%s: what 0.1.0 wrote gets word tags with --overwrite", output.destination
                )
            return self.enter_context(record)

        def store(output: Output) -> OutputStore:
            kind = Folder if output.destination.folder else CorpusFile
            with writing(output.destination):
                return kind(self._plan, output, partial(open_record, output))

        return [*map(store, outputs)]

    def _pending(self, stores: list[OutputStore]) -> list[tuple[Job, dict[Target, Outcome]]]:
        """The inputs that some output needs, each with its outcomes in those that do not."""
        pending = []
        for job in self._plan.jobs:
            settled: dict[Target, Outcome] = {}
            for store in stores:
                with writing(store.output.destination):
                    if outcome := store.settled(job):
                        settled[store] = outcome
            if len(settled) == len(self._plan.outputs):
                self._end(job, [*settled.values()], is_new=False)
            else:
                pending.append((job, settled))
        return pending

    def _work(
        self, pending: list[tuple[Job, dict[Target, Outcome]]], stores: list[OutputStore]
    ) -> None:
        plan, jobs = self._plan, [job for job, _ in pending]
        settled = {job.id: outcomes for job, outcomes in pending if outcomes}
        in_turn = len(jobs) == 1 or plan.is_live or plan.destination.is_on_screen
        in_turn |= any(output.joins_channels for output in plan.outputs)
        pool = None if plan.request.run.scheduler else self._pool(len(jobs), in_turn)
        others = [each for each in plan.outputs if not each.is_recorded]
        targets = [*(unrecorded(plan, each, in_turn, self) for each in others), *stores]

        def commit(target: Target, job: Job, outcome: Outcome, name: str) -> Outcome:
            with writing(target.output.destination):
                if not (earlier := settled.get(job.id, {}).get(target)):
                    return target.commit(job, outcome, name)
                if target.drafts:
                    (target.drafts.folder / name).unlink(missing_ok=True)
                return earlier

        with closing(self._drafted(jobs, targets, pool, in_turn)) as drafted:
            for job, outcome, name in drafted:
                outcomes = [commit(target, job, outcome, name) for target in targets]
                self._end(job, [outcome, *outcomes], is_new=True)

    def _drafted(
        self, jobs: list[Job], targets: list[Target], pool: WorkerPool | None, in_turn: bool
    ) -> Generator[Drafted]:
        options, stop = self._plan.request.run, self._spec.task.stop
        drafts = [target.drafts for target in targets if target.drafts]
        if pool is None:
            from speechenc.corpus.cluster import Cluster

            assert options.scheduler
            cluster = self.enter_context(Cluster(options.scheduler, self._spec, options.workers))
            self._observer.began(len(jobs), [], in_turn=False)
            yield from cluster.drafted(jobs, drafts)
        elif in_turn:
            for job in jobs:
                if not (stop and stop.is_set()):
                    yield draft(self._spec, pool.models[0], job, targets, self._observer.following)
        else:
            in_order = not all(target.output.is_recorded for target in targets)
            yield from pool.drafted(jobs, drafts, in_order)

    def _pool(self, inputs: int, in_turn: bool) -> WorkerPool:
        spec, plan = self._spec, self._plan
        workers = divided(
            spec.load, 1 if in_turn or spec.loaded else plan.request.run.workers, inputs
        )
        pool = self.enter_context(WorkerPool(spec, workers, len(plan.outputs)))
        self._observer.began(inputs, pool.models, in_turn)
        self._began = time.perf_counter()
        return pool

    def _end(self, job: Job, outcomes: list[Outcome], is_new: bool) -> None:
        """An input has failed if it has for any output. The last to say so may say the most."""
        outcome = next((each for each in reversed(outcomes) if each.error), outcomes[0])
        self._summary.add(job, outcome, is_new)
        self._observer.ended(job, outcome, is_new)


def run_corpus(
    task: str,
    inputs: Name | Sequence[Name] = (),
    *,
    output: Name | Sequence[Name],
    manifest: Name | Sequence[Name] | None = None,
    model: Name | Model | None = None,
    **options: Any,
) -> Summary:
    """Do what the command `task` does. `options` are that command's, by their names in Python.

    An `output` is a folder if it is one or ends in `/`. Inputs that fail are in the summary.
    A `Model` that is loaded already is the only worker, and stays open.
    """
    check_choice("task", task, TASKS)
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    options |= {
        "inputs": [os.fspath(path) for path in paths],
        "manifest": manifest,
        "output": output,
    }
    if isinstance(model, Model):
        _check_fits_loaded(options)
        name, load = model.origin
        request, loaded = replace(Request.of(TASKS[task], name, **options), load=load), model
    else:
        request, loaded = Request.of(TASKS[task], model, **options), None
    plan = plan_run(request)
    plan.check_outputs()
    return CorpusRun(plan, Observer(), loaded).run()


def _check_fits_loaded(options: dict[str, Any]) -> None:
    if given := field_names(LoadOptions) & options.keys():
        raise UsageError(f"the model is loaded already; give `{min(given)}` to `load`")
    if options.get("workers") not in (None, 1) and not options.get("scheduler"):
        raise UsageError("a loaded model is one worker; give its name for several `workers`")
