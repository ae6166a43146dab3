"""Stores that remember their results, and the plain one: a folder with a file per input."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.corpus.plan import Plan
from speechenc.corpus.record import Made, Record, part_of, path_of
from speechenc.corpus.worker_pool import Drafts
from speechenc.errors import UsageError
from speechenc.output.destination import check_not_inputs, writing

REMEDY = "give --overwrite to replace it"
_HOME = ".speechenc"

Opener = Callable[[Path, Path | None], Record]
"""Takes a record's home, and the file that only one run may write."""


class OutputStore(ABC):
    """Results as files, each of which belongs to the input, model and settings that made it."""

    def __init__(
        self, folder: Path, record: Record, destination: Callable[[Job], object], overwrite: bool
    ) -> None:
        self._folder, self.record, self._overwrite = folder, record, overwrite
        self.drafts = Drafts(record.drafts.absolute(), destination)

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

    @abstractmethod
    def finish(self) -> None:
        """Called once every input has ended."""

    @abstractmethod
    def _name(self, job: Job) -> str:
        """The name of its result within the folder."""

    def _fail(self, job: Job, outcome: Outcome) -> Outcome:
        self.record.add_input(job, outcome, self._name(job), None)
        return outcome

    def _path(self, job: Job) -> str:
        return os.path.join(self._folder, self._name(job))  # noqa: PTH118

    def _stamp(self, job: Job) -> Stamp | None:
        return stamp_of(self._path(job))

    def _made(self, job: Job) -> Made | None:
        return self.record.made.get((self._name(job), self._stamp(job)))

    def _is_own(self, made: Made, job: Job) -> bool:
        """Whether this input and these settings made it. A pipe has no stamp, and never did."""
        is_same = made.path == path_of(job) and bool(made.outcome.input_stamp)
        return is_same and made.recipe == self.record.recipe

    def _objection(self, job: Job) -> str | None:
        if self._overwrite or not os.path.lexists(path := self._path(job)):
            return None
        if not (made := self._made(job)):
            return f"{path}: it was edited, or put there by something else; {REMEDY}"
        if made.recipe != self.record.recipe:
            return f"{path}: it was made with another model or other settings; {REMEDY}"
        if not self._is_own(made, job):
            return f"{path}: it was made from another input, {made.path}; {REMEDY}"
        return None


class Folder(OutputStore):
    """A folder with a file for each input. Runs may share it."""

    def __init__(self, plan: Plan, opener: Opener) -> None:
        folder, self._format = plan.destination.folder, plan.destination.format
        assert folder
        for job in plan.jobs:
            if re.search(rf"(^|/)(\.{{1,2}}|{re.escape(_HOME)}|)/|\0", job.id):
                raise UsageError(f"the id {job.id!r} does not name a file within {folder}")
        output_of, overwrite = partial(_output_in, folder, self._format), plan.request.run.overwrite
        if overwrite:
            check_not_inputs(map(output_of, plan.jobs), plan.files_read())
        super().__init__(folder, opener(folder / _HOME, None), output_of, overwrite)

    def finish(self) -> None:
        """Every result is in its place already."""

    def _name(self, job: Job) -> str:
        return f"{job.id}.{self._format}"


def _output_in(folder: Path, format: str, job: Job) -> str:
    return os.path.join(folder, f"{job.id}.{format}")  # noqa: PTH118
