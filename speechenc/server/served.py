"""The models that were loaded at the start, which are all that a request can name."""

import os
import time
from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from speechenc.api import Model
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.inputs import AudioLike
from speechenc.errors import AudioError, UsageError
from speechenc.options import WEIGHT_TYPES, DecodeOptions, Task, Transcribe
from speechenc.server.refusals import Refusal
from speechenc.text.languages import usual_code

FIRST_MODEL = "whisper-1"


def _without_type(name: str) -> str:
    stem, _, kind = name.rpartition(":")
    return stem if kind.lower() in WEIGHT_TYPES else name


def model_ids(names: Sequence[str]) -> list[str]:
    """What clients call each model: its name as given, but without the folders of a path."""
    ids = []
    for name in names:
        path = Path(os.path.expanduser(stem := _without_type(name)))  # noqa: PTH111 (never raises)
        ids.append((path.absolute().name if path.exists() else stem) + name.removeprefix(stem))
        if ids[-1] in ids[:-1]:
            raise UsageError(f"two models are called {ids[-1]}; clients could not tell them apart")
    return ids


class ServedModel:
    """A model with its decoder and aligner loaded, so that no request loads anything."""

    def __init__(self, id: str, model: Model, aligner: str | None) -> None:
        self.id, self.model, self.created = id, model, int(time.time())
        self.tasks = ["encode", *(("ctc", "align") if model.network.encoder.alphabet else ())]
        self.times_words, self._aligner = False, None
        try:
            recognizer = model.recognizer
        except UsageError:
            return
        self.tasks.append("transcribe")
        self.times_words = recognizer.times_words or bool(aligner)
        if aligner and not recognizer.times_words:
            self._aligner = aligner
            task = self.fitted(Transcribe(sample_rate=SAMPLE_RATE, language="en", words=True))
            model.run(np.zeros(SAMPLE_RATE, np.float32), task)

    def _follows(self, **options: Any) -> bool:
        try:
            self.model.recognizer.validate(DecodeOptions(**options), None)
        except UsageError:
            return False
        return True

    def fitted(self, task: Transcribe) -> Transcribe:
        """The task, with the leniency that programs written for OpenAI's API count on."""
        if task.words and not self.times_words:
            message = f"{self.id} cannot time words unless the server is started with --aligner"
            raise Refusal(400, message, "invalid_value")
        if usual_code(task.language or "") == "en" and not self._follows(language="en"):
            task = replace(task, language=None)
        if (text := task.prompt) and not self._follows(prompt=text):
            # Whisper takes the end of a long prompt. A model that takes none refuses the whole.
            first = bisect_left(range(len(text)), 1, key=lambda n: self._follows(prompt=text[n:]))
            task = replace(task, prompt=text[first:] or text)
        return replace(task, aligner=self._aligner if task.words else None)

    def run(self, audio: AudioLike, task: Task) -> Generator[Any]:
        """`Model.run`, under this model's id. Wrong options raise at once."""

        def renamed(pieces: Iterator[Any]) -> Generator[Any]:
            with self._hiding_path():
                yield from (replace(piece, model=self.id) for piece in pieces)

        with self._hiding_path():
            task = self.fitted(task) if isinstance(task, Transcribe) else task
            return renamed(self.model.run(audio, task))

    @contextmanager
    def _hiding_path(self) -> Iterator[None]:
        try:
            yield
        except (AudioError, UsageError) as error:
            raise type(error)(str(error).replace(self.model.name, self.id)) from error


def find_model(models: Sequence[ServedModel], name: str | None, task: str) -> ServedModel:
    """The one of that name or, without a name, the first that can do the task."""
    able = [each for each in models if task in each.tasks]
    if not name or name == FIRST_MODEL:
        named = [*(() if name else able), models[0]]
    else:
        named = [each for each in models if each.id == name]
        named += [each for each in models if _without_type(each.id) == name]
    if not named:
        loaded = ", ".join(each.id for each in models)
        message = f"the model {name!r:.100} is not loaded; choose from: {loaded}"
        raise Refusal(404, message, "model_not_found", "model")
    if named[0] not in able:
        others = ", ".join(each.id for each in able) or "none"
        message = f"{named[0].id} cannot run `{task}`; loaded models that can: {others}"
        raise Refusal(400, message, "invalid_value", "model")
    return named[0]
