"""What is done to each input of a run, in a form that can be recorded and sent to a worker."""

import inspect
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from speechenc.api import Model, load
from speechenc.audio.speech import AudioReading
from speechenc.corpus.job import Job
from speechenc.errors import AudioError
from speechenc.files import content_digest
from speechenc.loading.open import open_network
from speechenc.output.sink import Sink, Writer
from speechenc.results import Embeddings, Result, Transcript

LOADING = {"attention": "windowed", "decoder": None}
"""The options of `load` that change results, with their defaults."""
OTHER_MODELS = ("decoder", "aligner")

Stamp = tuple[int, int]
"""A file's size, and when it was last changed."""


def stamp_of(path: str | os.PathLike[str]) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


@dataclass(slots=True)
class Outcome:
    """How one input went."""

    error: str | None = None
    input_stamp: Stamp | None = None
    """From before it was read."""
    frames: int | None = None
    duration: float = 0
    seconds: float = 0
    text: str | None = None
    layers: tuple[int | str, ...] = ()
    """Each once, as an `ark` has them."""

    def add(self, piece: Result) -> None:
        self.duration = round(self.duration + piece.duration, 7)
        if (times := getattr(piece, "times", None)) is not None:
            self.frames = (self.frames or 0) + len(times)
        if isinstance(piece, Embeddings):
            self.layers = tuple(dict.fromkeys(piece.layers))
        if isinstance(piece, Transcript):
            self.text = f"{self.text or ''} {piece.text}".strip()


def _unchanged(job: Job, pieces: Iterator[Result]) -> Iterator[Result]:
    return pieces


@dataclass(frozen=True)
class TaskSpec:
    task: str
    model: str
    format: str
    write: Writer
    loading: dict[str, Any]
    options: dict[str, Any]
    """Those of the task, and `AudioOptions`."""
    writing: dict[str, Any]
    is_shared: bool = False
    """Whether the results go to one file."""
    base: str = ""
    """Where relative paths begin, for a process with another working directory."""
    live: dict[str, Any] = field(default_factory=dict)
    """`stop` and `watch`, which stay in this process."""

    def settings(self) -> dict[str, Any]:
        """All that shapes a result beside the model, the same however it was spelled."""
        method = inspect.signature(getattr(Model, f"{self.task}_stream")).parameters.values()
        values = {each.name: each.default for each in method if each.default is not each.empty}
        values |= asdict(AudioReading()) | self.loading | self.writing | self.options
        values |= {"task": self.task, "format": self.format}
        return {
            name: _spelled(value)
            for name, value in sorted(values.items())
            if value is not None and value is not False
        }

    def model_digest(self) -> str:
        """The SHA-256 of the GGUF that runs, and of a separate decoder's after a `+`."""
        loading = self._located(self.loading)
        network, _, find_decoder = open_network(self._model_path(self.model), **loading)
        paths = [network.file.path]
        if self.task == "transcribe" and network.dialect.partner and (decoder := find_decoder()):
            paths.append(decoder.file.path)
        return "+".join(map(content_digest, paths))

    def load(self, **placement: Any) -> Model:
        """Raises for options that the model cannot honour."""
        model = load(self._model_path(self.model), **self._located(self.loading), **placement)
        try:
            self._pieces(model, Job("-"))
        except BaseException:
            model.close()
            raise
        return model

    def run(
        self,
        model: Model,
        job: Job,
        sink: Sink,
        following: Callable[[Job, Iterator[Result]], Iterator[Result]] = _unchanged,
    ) -> Outcome:
        """Write one input's result. If it fails, the sink may hold a part."""
        began, path, model_path = time.perf_counter(), self._path(job), self._model_path(self.model)
        outcome = Outcome(job.refusal, None if job.is_live else stamp_of(path))

        def counted() -> Any:
            for piece in following(job, self._pieces(model, job)):
                outcome.add(piece)
                yield replace(piece, model=piece.model.replace(model_path, self.model))

        if not job.refusal:
            try:
                with model.stopwatch.stage("output"), closing(counted()) as pieces:
                    self.write(sink, pieces)
            except AudioError as error:
                outcome = Outcome(
                    str(error).replace(path, job.path).replace(model_path, self.model)
                )
        outcome.seconds = round(time.perf_counter() - began, 4)
        return outcome

    def _pieces(self, model: Model, job: Job) -> Iterator[Result]:
        own = {"offset": job.offset, "duration": job.duration, "channel": job.channel}
        own = {name: value for name, value in own.items() if value is not None}
        options = self._located(self.options) | self.live | own
        stream: Callable[..., Iterator[Result]] = getattr(model, f"{self.task}_stream")
        return stream(self._path(job), **options)

    def _path(self, job: Job) -> str:
        return os.path.join(self.base, job.path)  # noqa: PTH118

    def _model_path(self, name: str) -> str:
        path = os.path.join(self.base, name)  # noqa: PTH118
        is_local = self.base and any(map(os.path.exists, (path, path.rpartition(":")[0])))
        return path if is_local else name

    def _located(self, options: dict[str, Any]) -> dict[str, Any]:
        names = (name for name in OTHER_MODELS if options.get(name))
        return options | {name: self._model_path(os.fspath(options[name])) for name in names}


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple | range):
        return ",".join(map(_spelled, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
