"""What is done to each input of a run, in a form that can be sent to a worker."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from speechenc.api import Model
from speechenc.corpus.calls import run_job
from speechenc.corpus.job import Job, Outcome, stamp_of
from speechenc.errors import AudioError
from speechenc.files import content_digest
from speechenc.loading.open import open_network
from speechenc.options import LoadOptions, Name, Task, Transcribe
from speechenc.output.sink import Writer
from speechenc.results import Result

Following = Callable[[Job, Iterator[Result]], Iterator[Result]]
"""Passes an input's pieces on, and sees them go by."""

_MOST_OVERSHOOT = 0.5
"""Seconds by which a segment may end after its recording, as in Kaldi's `extract-segments`."""


@dataclass(frozen=True)
class TaskSpec:
    model: str
    task: Task
    load: LoadOptions
    write: Writer
    is_shared: bool = False
    """Whether the results go to one file."""
    base: str = ""
    """Where relative paths begin, for a process with another working directory."""
    digests: tuple[str, ...] = ()
    """The SHA-256 of each GGUF that the results will be recorded as coming from."""

    def portable(self) -> "TaskSpec":
        """The same, for another process."""
        spec = replace(self, base=os.getcwd())  # noqa: PTH109
        task, load = replace(self.task, stop=None, cancel=None, watch=None), self.load
        if isinstance(task, Transcribe) and task.aligner:
            task = replace(task, aligner=spec._located(task.aligner))
        if isinstance(task, Transcribe) and task.vad:
            task = replace(task, vad=spec._located(task.vad))
        if load.decoder:
            load = replace(load, decoder=spec._located(load.decoder))
        return replace(spec, task=task, load=load)

    def model_digest(self) -> str:
        """The SHA-256 of the GGUF that runs, and after a `+` of any decoder, LoRA and detector."""
        network, _, find_decoder = open_network(self._located(self.model), self.load)
        paths = [network.file.path]
        is_paired = isinstance(self.task, Transcribe) and network.dialect.partner
        if is_paired and (decoder := find_decoder()):
            paths += [each.path for each in (decoder.file, decoder.adapter) if each]
        if isinstance(self.task, Transcribe) and self.task.vad:
            paths.append(open_network(self._located(self.task.vad), LoadOptions())[0].file.path)
        return "+".join(map(content_digest, paths))

    def aligner_digest(self) -> str | None:
        """The SHA-256 of the GGUF of `--aligner`."""
        if not (isinstance(self.task, Transcribe) and self.task.aligner):
            return None
        network, _, _ = open_network(self._located(self.task.aligner), LoadOptions())
        return content_digest(network.file.path)

    def load_model(self, options: LoadOptions) -> Model:
        """A model that has accepted the task's options."""
        model = Model(self._located(self.model), options)
        try:
            model.run("-", self.task)
        except BaseException:
            model.close()
            raise
        return model

    def run(
        self,
        model: Model,
        job: Job,
        save: Callable[[Iterator[Result]], None],
        following: Following | None = None,
    ) -> Outcome:
        """Give one input's result to `save`, which may have a part of it if the input fails."""
        began, model_path = time.perf_counter(), self._located(self.model)
        path = os.path.join(self.base, job.path)  # noqa: PTH118
        outcome = Outcome(job.refusal, None if job.is_live else stamp_of(path))

        def counted() -> Any:
            pieces = _to_its_end(job, path, run_job(model, path, job, self.task))
            for piece in following(job, pieces) if following else pieces:
                outcome.add(piece)
                yield replace(piece, model=piece.model.replace(model_path, self.model))

        if not job.refusal:
            try:
                with model.stopwatch.stage("output"), closing(counted()) as pieces:
                    save(pieces)
            except AudioError as error:
                message = str(error).replace(path, job.path).replace(model_path, self.model)
                outcome = Outcome(message)
        outcome.seconds = round(time.perf_counter() - began, 4)
        return outcome

    def _located(self, model: Name) -> str:
        """A model's name, from `base` if it is a path there."""
        path = os.path.join(self.base, model)  # noqa: PTH118
        is_local = self.base and any(map(os.path.exists, (path, path.rpartition(":")[0])))
        return path if is_local else os.fspath(model)


def _to_its_end(job: Job, path: str, pieces: Iterator[Result]) -> Iterator[Result]:
    """The pieces, and then an error if the recording has ended well before the segment."""
    reached = 0.0
    for piece in pieces:
        reached = max(reached, piece.start + piece.duration)
        yield piece
    end = (job.offset or 0) + (job.duration or 0)
    if job.duration and end - reached > _MOST_OVERSHOOT:
        raise AudioError(
            f"{path}: the segment {job.id} ends at {end:g} s, but the recording at "
            f"{reached:g} s; give times in seconds, or -1 for its end"
        )
