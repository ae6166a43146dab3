"""What is done to each input of a run, in a form that can be sent to a worker."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from speechenc.api import DEFAULT_ALIGNER, Model
from speechenc.corpus.calls import run_job
from speechenc.corpus.job import Job, Outcome, stamp_of
from speechenc.errors import AudioError
from speechenc.files import content_digest
from speechenc.loading.open import DecoderFinder, open_network
from speechenc.models.registry import Network
from speechenc.options import LoadOptions, Name, Task, Transcribe
from speechenc.output.destination import is_stream
from speechenc.output.fan_out import Saver, fan_out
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
    takes_streams: bool = True
    """Not from a manifest, where a FIFO or a device would hold up the whole run."""
    loaded: Model | None = None
    """The caller's own model, which stays open."""
    base: str = ""
    """Where relative paths begin, for a process with another working directory."""
    digests: tuple[str, ...] = ()
    """The SHA-256 of each GGUF that the results will be recorded as coming from."""

    def portable(self) -> TaskSpec:
        """The same, for another process."""
        spec = replace(self, loaded=None, base=os.getcwd())  # noqa: PTH109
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
        network, find_decoder = self._opened()
        files = [network.file]
        is_paired = isinstance(self.task, Transcribe) and network.dialect.partner
        if is_paired and (decoder := find_decoder()):
            files += filter(None, (decoder.file, decoder.adapter))
        # What was loaded a while ago may since have been replaced on disk.
        digests = [content_digest((self.loaded and each.mapping) or each.path) for each in files]
        if isinstance(self.task, Transcribe) and self.task.vad:
            digests.append(self._helper_digest(self.task.vad))
        return "+".join(digests)

    def aligner_digest(self) -> str | None:
        """The SHA-256 of the GGUF that times the words, if that is not the model's own."""
        if not isinstance(task := self.task, Transcribe) or not (task.aligner or task.words):
            return None
        if task.aligner:
            return self._helper_digest(task.aligner)
        network, find_decoder = self._opened()
        own = network.family.decoder
        if not own or own.transcriber.times_words or network.encoder.alphabet or not find_decoder():
            return None
        return self._helper_digest(DEFAULT_ALIGNER)

    def _opened(self) -> tuple[Network, DecoderFinder]:
        if self.loaded:
            return self.loaded.network, self.loaded.find_decoder
        network, _, find_decoder = open_network(self._located(self.model), self.load)
        return network, find_decoder

    def _helper_digest(self, name: Name) -> str:
        return content_digest(open_network(self._located(name), LoadOptions())[0].file.path)

    @contextmanager
    def model_for(self, options: LoadOptions) -> Iterator[Model]:
        """A model that has accepted the task's options."""
        loaded = self.loaded
        with nullcontext(loaded) if loaded else Model(self._located(self.model), options) as model:
            model.run("-", self.task)
            yield model

    def run(
        self,
        model: Model,
        job: Job,
        savers: Sequence[Saver],
        following: Following | None = None,
    ) -> Outcome:
        """Give one input's result to the savers, which may have a part of it if the input fails."""
        began, model_path = time.perf_counter(), self._located(self.model)
        path = os.path.join(self.base, job.path)  # noqa: PTH118
        refusal = job.refusal
        if not (refusal or self.takes_streams) and is_stream(Path(path)):
            refusal = f"{job.path}: it is not a regular file; give a FIFO or a device as INPUT"
        outcome = Outcome(refusal, None if job.is_live else stamp_of(path))

        def counted() -> Any:
            pieces = _to_its_end(job, path, run_job(model, path, job, self.task))
            for piece in following(job, pieces) if following else pieces:
                outcome.add(piece)
                yield replace(piece, model=piece.model.replace(model_path, self.model))

        if not refusal:
            try:
                with model.stopwatch.stage("output"), closing(counted()) as pieces:
                    fan_out(savers, pieces)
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
