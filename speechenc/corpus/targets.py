"""Where a run puts each result, and the kinds of such places that keep no record."""

import io
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from speechenc.corpus.annotations import annotations_of
from speechenc.corpus.calls import as_dialogues
from speechenc.corpus.job import Job, Outcome
from speechenc.corpus.plan import Output, Plan
from speechenc.output.annotated import JSON_FORMATS, Annotations, copy_annotated
from speechenc.output.destination import scratch_folder, writing
from speechenc.output.fan_out import Saver
from speechenc.output.saving import save_result
from speechenc.output.sink import Writer, failure_line
from speechenc.pipeline.dialogue import interleaved
from speechenc.results import Result, Transcript


@dataclass(frozen=True)
class Drafts:
    """Where the results for one output are written before they take their place."""

    folder: Path
    write: Writer
    is_shared: bool
    place: str
    """For messages."""
    format: str | None = None
    """If the place is a folder, that of each result's file in it."""

    def saver(self, job: Job, name: str) -> Saver:
        place = Path(self.place, f"{job.id}.{self.format}") if self.format else self.place

        def save(pieces: Iterator[Result]) -> None:
            with writing(place), (self.folder / name).open("wb") as file:
                self.write(job.sink(file, self.folder, self.is_shared), pieces)

        return save


class Target(ABC):
    """One output of a run that is under way."""

    drafts: Drafts | None = None
    """Without them, results are written as they come, and so one after another."""

    def __init__(self, output: Output) -> None:
        self.output, self._format = output, output.destination.format

    def settled(self, job: Job) -> Outcome | None:
        """The outcome of an input that needs no work."""
        return None

    def saver(self, job: Job, name: str) -> Saver:
        """What writes an input's result. `name` is that of its draft."""
        assert self.drafts
        return self.drafts.saver(job, name)

    @abstractmethod
    def commit(self, job: Job, outcome: Outcome, name: str) -> Outcome:
        """Called once an input has ended."""

    def finish(self) -> None:  # noqa: B027
        """Called once every input has ended."""

    def _annotations(self, job: Job, text: str | None = None) -> Annotations | None:
        return annotations_of(job, text, self.output.task, self._format)

    def _failure(self, job: Job, error: str) -> bytes:
        line, annotated = io.BytesIO(failure_line(job.id, job.path, error)), io.BytesIO()
        copy_annotated(line, annotated, None, self._annotations(job))
        return annotated.getvalue()


class Single(Target):
    """A file or a stream for the only result."""

    def saver(self, job: Job, name: str) -> Saver:
        return partial(save_result, self.output.destination, self.output.write, job.id, job.path)

    def commit(self, job: Job, outcome: Outcome, name: str) -> Outcome:
        return outcome


class Stream(Target):
    """Standard output or a FIFO, with every result in the inputs' order."""

    def __init__(self, plan: Plan, output: Output, in_turn: bool, stack: ExitStack) -> None:
        super().__init__(output)
        self._file: IO[bytes] = stack.enter_context(output.destination.open())
        self._annotates = bool(plan.request.run.manifests) and self._format in JSON_FORMATS
        if not in_turn or (self._annotates and not output.is_preview):
            folder = stack.enter_context(scratch_folder(None))
            self.drafts = Drafts(folder, output.write, True, str(folder))

    def saver(self, job: Job, name: str) -> Saver:
        if self.drafts:
            return self.drafts.saver(job, name)

        def save(pieces: Iterator[Result]) -> None:
            with writing(self.output.destination):
                self.output.write(job.sink(self._file, None, is_shared=True), pieces)

        return save

    def commit(self, job: Job, outcome: Outcome, name: str) -> Outcome:
        if outcome.error and self._format == "jsonl":
            self._file.write(self._failure(job, outcome.error))
        if self.drafts and not outcome.error:
            with (self.drafts.folder / name).open("rb") as result:
                if self._annotates:
                    copy_annotated(result, self._file, None, self._annotations(job, outcome.text))
                else:
                    shutil.copyfileobj(result, self._file)
        if self.drafts:
            (self.drafts.folder / name).unlink(missing_ok=True)
        self._file.flush()
        return outcome


class Dialogues(Target):
    """Gives another target each recording as a dialogue, once its channels have come in turn."""

    def __init__(self, inner: Target, jobs: list[Job]) -> None:
        super().__init__(inner.output)
        self._inner, self._wholes = inner, iter(as_dialogues(jobs))
        self._whole: Job | None = None
        self._channels: list[list[Transcript]] = []
        self._has_failed = False

    def saver(self, job: Job, name: str) -> Saver:
        def keep(pieces: Iterator[Result]) -> None:
            self._channels[-1] += (
                Transcript(**piece.span(), segments=piece.segments, language=piece.language)
                for piece in pieces
                if isinstance(piece, Transcript)
            )

        self._channels.append([])
        return keep

    def commit(self, job: Job, outcome: Outcome, name: str) -> Outcome:
        whole = self._whole = self._whole or next(self._wholes)
        self._has_failed |= bool(outcome.error)
        if len(self._channels) >= whole.voices:
            channels = [iter(pieces) for pieces in self._channels]
            if not self._has_failed:
                pieces = interleaved(channels) if whole.voices else channels[0]
                self._inner.saver(whole, name)(pieces)
                self._inner.commit(whole, outcome, name)
            self._whole, self._channels, self._has_failed = None, [], False
        return outcome


def unrecorded(plan: Plan, output: Output, in_turn: bool, stack: ExitStack) -> Target:
    """The target of an output that keeps no record. `stack` closes it."""
    target = Stream(plan, output, in_turn, stack) if output.is_corpus else Single(output)
    return Dialogues(target, plan.jobs) if output.joins_channels else target
