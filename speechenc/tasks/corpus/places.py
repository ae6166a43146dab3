"""Places that remember what they hold: a folder with a file per input, and one corpus file."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from speechenc.errors import OutputError, UsageError
from speechenc.files import digest
from speechenc.tasks.corpus.containers import Layers, container_for
from speechenc.tasks.corpus.crew import Drafts
from speechenc.tasks.corpus.recipe import Outcome, Stamp, stamp_of
from speechenc.tasks.corpus.record import Made, Record, part_of, path_of
from speechenc.tasks.jobs import Job, Plan
from speechenc.tasks.outputs import check_not_inputs, target, writing
from speechenc.tasks.writers import failure_line

HOME = ".speechenc"
_REMEDY = "give --overwrite to replace it"

Opener = Callable[[Path, Path | None], Record]
"""Takes a record's home, and the file that only one run may write."""


def _output_in(folder: Path, format: str, job: Job) -> str:
    return os.path.join(folder, f"{job.id}.{format}")  # noqa: PTH118


def _always(value: object, _: Job) -> object:
    return value


class Folder:
    """Runs may share it. A file belongs to the input, the model and the settings that made it."""

    def __init__(self, plan: Plan, overwrite: bool, read: Sequence[Path], opener: Opener) -> None:
        assert plan.folder
        self._folder, self._format, self._overwrite = plan.folder, plan.format, overwrite
        for job in plan.jobs:
            if re.search(rf"(^|/)(\.{{1,2}}|{re.escape(HOME)}|)/|\0", job.id):
                raise UsageError(f"the id {job.id!r} does not name a file within {plan.folder}")
        output_of = partial(_output_in, plan.folder, plan.format)
        if overwrite:
            check_not_inputs(list(map(output_of, plan.jobs)), plan, read)
        self.record = opener(plan.folder / HOME, None)
        self.drafts = Drafts(self.record.drafts.absolute(), output_of)

    def settled(self, job: Job) -> Outcome | None:
        """The outcome of an input that needs no work: it is finished, or its place is taken."""
        made = self._made(job)
        if made and self._is_own(made, job):
            is_current = tuple(made.outcome.input_stamp or ()) == stamp_of(job.path)
            return made.outcome if is_current and made.part == part_of(job) else None
        if self._objection(job):
            with self.record.locked():  # Another run may have just made it.
                if objection := self._objection(job):
                    return self._fail(job, Outcome(objection))
        return None

    def commit(self, job: Job, outcome: Outcome, draft: Path) -> Outcome:
        """Put a result in its place."""
        with self.record.locked():
            if error := outcome.error or self._objection(job):
                draft.unlink(missing_ok=True)
                return self._fail(job, Outcome(error, seconds=outcome.seconds))
            output = Path(self._path(job))
            with writing(output):
                output.parent.mkdir(parents=True, exist_ok=True)
                self.record.add_input(job, outcome, self._name(job), stamp_of(draft))
                draft.replace(output)
        return outcome

    def finish(self) -> None:
        """Every result is in its place already."""

    def _fail(self, job: Job, outcome: Outcome) -> Outcome:
        self.record.add_input(job, outcome, self._name(job), None)
        return outcome

    def _name(self, job: Job) -> str:
        return f"{job.id}.{self._format}"

    def _path(self, job: Job) -> str:
        return os.path.join(self._folder, self._name(job))  # noqa: PTH118

    def _made(self, job: Job) -> Made | None:
        return self.record.made.get((self._name(job), stamp_of(self._path(job))))

    def _is_own(self, made: Made, job: Job) -> bool:
        """Each pipe is an input of its own, and has no stamp."""
        is_same = made.path == path_of(job) and bool(made.outcome.input_stamp)
        return is_same and made.recipe == self.record.recipe

    def _objection(self, job: Job) -> str | None:
        if self._overwrite or not os.path.lexists(path := self._path(job)):
            return None
        if not (made := self._made(job)):
            return f"{path}: it was edited, or put there by something else; {_REMEDY}"
        if made.recipe != self.record.recipe:
            return f"{path}: it was made with another model or other settings; {_REMEDY}"
        if not self._is_own(made, job):
            return f"{path}: it was made from another input, {made.path}; {_REMEDY}"
        return None


class CorpusFile(Folder):
    """Results wait as parts, in a folder beside it, and are joined in the inputs' order.

    To change a finished file, the results that stay become parts again.
    """

    def __init__(
        self,
        plan: Plan,
        overwrite: bool,
        read: Sequence[Path],
        opener: Opener,
        home: Path | None = None,
    ) -> None:
        assert plan.file
        self._file, self._plan = target(plan.file), plan
        self._container = container_for(plan, self._file)
        check_not_inputs(self._container.present(), plan, read)
        home = home or self._file.with_name(f"{self._file.name}.run")
        self._folder, self._overwrite = home / "parts", True
        self.record = opener(home, plan.file)
        self.drafts = Drafts(self.record.drafts.absolute(), partial(_always, plan.file))
        self._results: dict[str, Outcome] = {}
        self._held: dict[str, Stamp] = {}
        """The parts that the file was made of, if it is still as it was made."""
        self._layers: Layers = ()
        self._look_over(overwrite)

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
                    f"other settings; {_REMEDY}"
                )
        wanted = {self._name(job): path_of(job) for job in self._plan.jobs}
        for key in self._held.items():
            if (made := self.record.made.get(key)) and wanted.get(key[0]) != made.path:
                raise OutputError(
                    f"{self._plan.file}: it holds results that this run would drop, such as that "
                    f"of {made.path}; {_REMEDY}"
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
        if self._plan.format == "jsonl":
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
        return stamp_of(self._path(job)) or self._held.get(self._name(job))

    def _made(self, job: Job) -> Made | None:
        return self.record.made.get((self._name(job), self._stamp(job)))
