"""Stores that remember their results, and the plain one: a folder with a file per input."""

import errno
import logging
import os
import re
import shutil
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from speechenc import system
from speechenc.corpus.job import Job, Outcome, Stamp, stamp_of
from speechenc.corpus.plan import Output, Plan
from speechenc.corpus.record import Made, Record, part_of, path_of
from speechenc.corpus.targets import Drafts, Target
from speechenc.errors import UsageError
from speechenc.files import protection_of
from speechenc.output.annotated import ANNOTATED_FORMATS, JSON_FORMATS, copy_annotated
from speechenc.output.destination import REMEDY, check_not_inputs, writing

_HOME = ".speechenc"
_LEADS_OUT = re.compile(rf"(^|/)(\.{{1,2}}|{re.escape(_HOME)}|)/|\0", re.IGNORECASE)
OLD_ANNOTATIONS = "its references and columns are not updated without --overwrite"
_BAD_PLACE = {
    *(errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL),
    *(errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ELOOP, errno.EACCES),
}
"""Errors of one result's place, unlike a full disk, which would fail every other too."""

_log = logging.getLogger("speechenc")

Opener = Callable[[Path, Path | None], Record]
"""Takes a record's home, and the file that only one run may write."""


class OutputStore(Target):
    """Results as files, each of which belongs to the input, model and settings that made it."""

    drafts: Drafts

    def __init__(self, plan: Plan, output: Output, folder: Path, record: Record) -> None:
        super().__init__(output)
        self._plan, self._folder, self.record = plan, folder, record
        self._overwrite, self._has_warned = plan.request.run.overwrite, False
        place, format = str(output.destination), self._format if output.destination.folder else None
        self.drafts = Drafts(
            record.drafts.absolute(), output.write, output.is_shared, place, format
        )

    def settled(self, job: Job) -> Outcome | None:
        """The outcome of an input that needs no work: it is finished, or its place is taken."""
        made = self._made(job)
        if made and self._is_own(made, job) and self._is_current(made, job):
            return self._reannotated(job, made.outcome)
        if self._objection(job):
            with self.record.locked():  # Another run may have just made it.
                if objection := self._objection(job):
                    return self._fail(job, Outcome(objection))
        return None

    def commit(self, job: Job, outcome: Outcome, name: str) -> Outcome:
        """Put a result in its place. A failure leaves what is there."""
        draft = self.drafts.folder / name
        if not outcome.error and (annotations := self._annotations(job, outcome.text)):
            outcome, plain = replace(outcome, annotations=annotations), draft
            if self._format in JSON_FORMATS:
                draft = self._copy(plain, Outcome(), outcome)
                plain.unlink()
        return self._commit(job, outcome, draft)

    def _reannotated(self, job: Job, old: Outcome) -> Outcome:
        """Bring a finished result up to date with its manifest, which needs no model."""
        if (annotations := self._annotations(job, old.text)) == old.annotations:
            return old
        new = replace(old, annotations=annotations)
        if self._format not in ANNOTATED_FORMATS:
            with self.record.locked():
                self.record.add_input(job, new, self._name(job), self._stamp(job))
            return new
        if self._overwrite or not (protected := self._protection(job)):
            return self._commit(job, new, self._copy(self._source(job), old, new))
        if not self._has_warned:
            self._has_warned = True
            _log.warning("%s", protected)
        return old

    def _copy(self, result: Path, old: Outcome, new: Outcome) -> Path:
        """A draft of a result, with other annotations. Parquet gets them as it is joined."""
        draft = self.drafts.folder / "annotated"
        with result.open("rb") as source, draft.open("wb") as file:
            if self._format in JSON_FORMATS:
                copy_annotated(source, file, old.annotations, new.annotations)
            else:
                shutil.copyfileobj(source, file)
        return draft

    def _source(self, job: Job) -> Path:
        """The file of a finished result."""
        return Path(self._path(job))

    def _commit(self, job: Job, outcome: Outcome, draft: Path) -> Outcome:
        with self.record.locked():
            error = outcome.error or self._objection(job) or self._place(job, outcome, draft)
            if not error:
                return outcome
            draft.unlink(missing_ok=True)
            if outcome.error and (made := self._made(job)) and self._is_own(made, job):
                error += "; its earlier result is kept"
            return self._fail(job, Outcome(error, seconds=outcome.seconds))

    @abstractmethod
    def _protection(self, job: Job) -> str | None:
        """What to say if a finished result is write-protected, and its annotations are old."""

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
                with system.long_paths_named():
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

    def __init__(self, plan: Plan, output: Output, opener: Opener) -> None:
        folder, format = output.destination.folder, output.destination.format
        assert folder
        _check_names([job.id for job in plan.jobs], folder, format)
        if plan.request.run.overwrite:
            check_not_inputs(map(partial(_output_in, folder, format), plan.jobs), plan.files_read())
        super().__init__(plan, output, folder, opener(folder / _HOME, None))

    def _protection(self, job: Job) -> str | None:
        return protection_of(self._path(job), OLD_ANNOTATIONS)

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
