"""One file that holds the results of many inputs, and can be resumed and changed like a folder."""

import os
import shutil
from functools import partial
from pathlib import Path

from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.corpus.output_store import REMEDY, Opener, OutputStore
from speechenc.corpus.plan import Plan
from speechenc.corpus.record import path_of
from speechenc.errors import OutputError
from speechenc.files import digest
from speechenc.output.containers import Layers, container_for
from speechenc.output.destination import check_not_inputs, target
from speechenc.output.sink import failure_line


def _always(value: object, _: Job) -> object:
    return value


class CorpusFile(OutputStore):
    """One file of results, which wait as parts beside it and are joined in the inputs' order.

    To change a finished file, the results that stay become parts again.
    """

    def __init__(self, plan: Plan, opener: Opener) -> None:
        file, format = plan.destination.file, plan.destination.format
        assert file
        self._file, self._plan = target(file), plan
        self._container = container_for(format, self._file, (job.id for job in plan.jobs))
        check_not_inputs(self._container.present(), plan.files_read())
        home = self._file.with_name(f"{self._file.name}.run")
        super().__init__(home / "parts", opener(home, file), partial(_always, file), overwrite=True)
        self._results: dict[str, Outcome] = {}
        self._held: dict[str, Stamp] = {}
        """The parts that the file was made of, if it is still as it was made."""
        self._layers: Layers = ()
        self._look_over(plan.request.run.overwrite)

    def _look_over(self, overwrite: bool) -> None:
        present = {path.name: list(stamp_of(path) or ()) for path in self._container.present()}
        ours = [each for each in self.record.corpora if each["recipe"] == self.record.recipe]
        for corpus in ours:
            if corpus["files"].items() <= present.items():
                self._layers = corpus["layers"]
                self._held = {name: (size, time) for name, size, time in corpus["parts"]}
        if overwrite:
            return
        for name, stamp in present.items():
            if not any(corpus["files"].get(name) == stamp for corpus in ours):
                raise OutputError(
                    f"{self._file.with_name(name)}: it was edited, or made with another model or "
                    f"other settings; {REMEDY}"
                )
        wanted = {self._name(job): path_of(job) for job in self._plan.jobs}
        for key in self._held.items():
            if (made := self.record.made.get(key)) and wanted.get(key[0]) != made.path:
                raise OutputError(
                    f"{self._plan.destination}: it holds results that this run would drop, "
                    f"such as that of {made.path}; {REMEDY}"
                )

    def settled(self, job: Job) -> Outcome | None:
        if outcome := super().settled(job):
            self._results[job.id] = outcome
        return outcome

    def commit(self, job: Job, outcome: Outcome, draft: Path) -> Outcome:
        self._results[job.id] = outcome = super().commit(job, outcome, draft)
        return outcome

    def finish(self) -> None:
        ended = [(job, self._results[job.id]) for job in self._plan.jobs if job.id in self._results]
        if all(outcome.error for _, outcome in ended):
            return
        if self._plan.destination.format == "jsonl":
            self._write_failures([(job, outcome) for job, outcome in ended if outcome.error])
        else:
            ended = [(job, outcome) for job, outcome in ended if not outcome.error]
        jobs = [job for job, _ in ended]
        if list(self._held.items()) != [(self._name(job), self._stamp(job)) for job in jobs]:
            self._unpack({self._name(j): j for j in jobs if not stamp_of(self._path(j))})
            self._pack(jobs, next(outcome.layers for _, outcome in ended if not outcome.error))
        shutil.rmtree(self._folder, ignore_errors=True)

    def _write_failures(self, failures: list[tuple[Job, Outcome]]) -> None:
        for job, outcome in failures:
            part, line = Path(self._path(job)), failure_line(job.id, job.path, outcome.error)
            part.parent.mkdir(exist_ok=True)
            part.write_bytes(line)
            os.utime(part, (0, int(digest(line)[:7], 16)))  # The same failure, the same stamp.

    def _unpack(self, missing: dict[str, Job]) -> None:
        if not missing:
            return
        copiers = self._container.unpack([size for size, _ in self._held.values()], self._layers)
        for name, copy in zip(self._held, copiers, strict=True):
            if job := missing.get(name):
                with (draft := self.drafts.folder / "part").open("wb") as file:
                    copy(file)
                self.commit(job, self._results[job.id], draft)

    def _pack(self, jobs: list[Job], layers: Layers) -> None:
        parts = [(job.id, Path(self._path(job))) for job in jobs]
        drafts = self._container.pack(parts, layers, self.drafts.folder)
        for path in set(self._container.present()) - drafts.keys():
            stamp = list(stamp_of(path) or ())
            if any(corpus["files"].get(path.name) == stamp for corpus in self.record.corpora):
                path.unlink()  # A layer of other settings.
        self.record.add(
            "corpus",
            files={path.name: stamp_of(draft) for path, draft in drafts.items()},
            layers=layers,
            parts=[(self._name(job), *(self._stamp(job) or ())) for job in jobs],
        )
        for path, draft in drafts.items():
            draft.replace(path)

    def _name(self, job: Job) -> str:
        return digest(self.record.recipe, job.id)

    def _stamp(self, job: Job) -> Stamp | None:
        return super()._stamp(job) or self._held.get(self._name(job))
