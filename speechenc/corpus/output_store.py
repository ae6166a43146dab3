"""Stores that remember their results, and the plain one: a folder with a file per input."""

import errno
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

from speechenc import system
from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.corpus.plan import Plan
from speechenc.corpus.record import Made, Record, part_of, path_of
from speechenc.corpus.worker_pool import Drafts
from speechenc.errors import UsageError
from speechenc.files import protection_of
from speechenc.output.destination import REMEDY, check_not_inputs, writing

_HOME = ".speechenc"
_LEADS_OUT = re.compile(rf"(^|/)(\.{{1,2}}|{re.escape(_HOME)}|)/|\0", re.IGNORECASE)
_BAD_PLACE = {
    *(errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.EACCES),
}
"""Errors of one result's place, unlike a full disk, which would fail every other too."""

Opener = Callable[[Path, Path | None], Record]
"""Takes a record's home, and the file that only one run may write."""


class OutputStore(ABC):
    """Results as files, each of which belongs to the input, model and settings that made it."""

    def __init__(
        self, plan: Plan, folder: Path, record: Record, destination: Callable[[Job], object]
    ) -> None:
        self._plan, self._folder, self.record = plan, folder, record
        self._overwrite, self._format = plan.request.run.overwrite, plan.destination.format
        self.drafts = Drafts(record.drafts.absolute(), destination)

    def settled(self, job: Job) -> Outcome | None:
        """The outcome of an input that needs no work: it is finished, or its place is taken."""
        made = self._made(job)
        if made and self._is_own(made, job) and self._is_current(made, job):
            return made.outcome
        if self._objection(job):
            with self.record.locked():  # Another run may have just made it.
                if objection := self._objection(job):
                    return self._fail(job, Outcome(objection))
        return None

    def commit(self, job: Job, outcome: Outcome, draft: Path) -> Outcome:
        """Put a result in its place. A failure leaves what is there."""
        with self.record.locked():
            error = outcome.error or self._objection(job) or self._place(job, outcome, draft)
            if not error:
                return outcome
            draft.unlink(missing_ok=True)
            if outcome.error and (made := self._made(job)) and self._is_own(made, job):
                error += "; its earlier result is kept"
            return self._fail(job, Outcome(error, seconds=outcome.seconds))

    @abstractmethod
    def finish(self) -> None:
        """Called once every input has ended."""

    @abstractmethod
    def _name(self, job: Job) -> str:
        """The name of its result within the folder."""

    @abstractmethod
    def _objection(self, job: Job) -> str | None:
        """Why what is in the place of its result may not be replaced."""

    def _place(self, job: Job, outcome: Outcome, draft: Path) -> str | None:
        """Record a result and move it. Return the reason if its name cannot be had."""
        output = Path(self._path(job))
        with writing(output):
            try:
                output.parent.mkdir(parents=True, exist_ok=True)
                self.record.add_input(job, outcome, self._name(job), stamp_of(draft))
                system.replace(draft, output)
            except OSError as error:
                if error.errno not in _BAD_PLACE:
                    raise
                return f"{output}: cannot write: {error.strerror}"
        return None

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
        return is_same and made.run in self.record.alike

    def _is_current(self, made: Made, job: Job) -> bool:
        """Whether the input, and what is taken of it, are still as they were."""
        names_recording = self._format in ("ctm", "rttm", "segments")
        if names_recording and (made.recording, made.side) != (job.recording, job.side):
            return False
        is_unchanged = tuple(made.outcome.input_stamp or ()) == stamp_of(job.path)
        return is_unchanged and made.part == part_of(job)


class Folder(OutputStore):
    """A folder with a file for each input. Runs may share it."""

    def __init__(self, plan: Plan, opener: Opener) -> None:
        folder = plan.destination.folder
        assert folder
        _check_names([job.id for job in plan.jobs], folder, plan.destination.format)
        output_of = partial(_output_in, folder, plan.destination.format)
        if plan.request.run.overwrite:
            check_not_inputs(map(output_of, plan.jobs), plan.files_read())
        super().__init__(plan, folder, opener(folder / _HOME, None), output_of)

    def finish(self) -> None:
        """Every result is in its place already."""

    def _name(self, job: Job) -> str:
        return f"{job.id}.{self._format}"

    def _objection(self, job: Job) -> str | None:
        if self._overwrite or not os.path.lexists(path := self._path(job)):
            return None
        if not (made := self._made(job)):
            return f"{path}: it was edited, or put there by something else; {REMEDY}"
        if made.run not in self.record.alike:
            return f"{path}: it was made with another model or other settings; {REMEDY}"
        if not self._is_own(made, job):
            return f"{path}: it was made from another input, {made.path}; {REMEDY}"
        return protection_of(path, REMEDY)


def _check_names(ids: list[str], folder: Path, format: str) -> None:
    first: dict[str, str] = {}
    for id in ids:
        if _LEADS_OUT.search(id) or not system.can_name_file(f"{id}.{format}"):
            raise UsageError(f"the id {id!r} does not name a file within {folder}")
        if (other := first.setdefault(os.path.normcase(id), id)) != id:
            raise UsageError(f"the ids {other!r} and {id!r} name the same file within {folder}")


def _output_in(folder: Path, format: str, job: Job) -> str:
    return os.path.join(folder, f"{job.id}.{format}")  # noqa: PTH118
