"""The Python API: `load`, and the `Model` that it gives."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from speechenc.audio.blocks import Audio, name_of
from speechenc.audio.inputs import AudioLike, audio_of
from speechenc.engines.engine import Engine
from speechenc.engines.threads.numpy_pool import serial_numpy
from speechenc.errors import AudioError, ModelError
from speechenc.loading.naming import parse_name
from speechenc.loading.open import open_network
from speechenc.mapping import MappedFile
from speechenc.models.detector import Detector
from speechenc.options import (
    DEFAULT_MODEL,
    Align,
    Ctc,
    DecodeOptions,
    Encode,
    LoadOptions,
    Name,
    Task,
    Transcribe,
    Vad,
    options_from,
)
from speechenc.pipeline.embedding import embeddings
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.keywords import Inputs, keywords, many_keywords
from speechenc.pipeline.recognizer import CtcRecognizer, Recognizer, warn_if_empty
from speechenc.pipeline.steps import watched
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.pipeline.transcription import ChunkRecognizer
from speechenc.pipeline.vad.detection import Detection
from speechenc.results import CtcTranscript, Embeddings, Result, Transcript, VoiceActivity
from speechenc.store.model_file import RANDOM_KEY
from speechenc.store.vocabulary import ENCODER_ONLY_KEY

DEFAULT_ALIGNER = f"{DEFAULT_MODEL}:q8_0"

_log = logging.getLogger("speechenc")

type Each[Answer] = Generator[Answer | AudioError]


class Model:
    """A loaded model. Threads may share it, and it pickles by name.

    `audio` is a path, `-` for standard input, bytes, a binary file, samples at `sample_rate` or a
    dataset's row. A `_stream` method gives one result in pieces as they are ready, and a `_many`
    method a result for each input, in order. Both are lazy, but raise for wrong options at once.
    """

    def __init__(self, name: Name, options: LoadOptions) -> None:
        self.stopwatch = Stopwatch()
        with self.stopwatch.stage("load"), serial_numpy():
            self.engine = Engine(options.device, options.threads)
            self._release: weakref.finalize[[], Any] = weakref.finalize(self, self.engine.close)
            self.network, key, self.find_decoder = open_network(name, options)
            self.engine.prepare(self.network.parameters.matrices, key, self.network.file.mapping)
        self.name = os.fspath(name)
        if RANDOM_KEY in self.network.file.metadata and not self.name.lower().startswith("random:"):
            self.name = f"random:{self.name}"
        self.frames = FramePipeline(self.name, self.network, self.engine, self.stopwatch)
        self.origin = (
            _anchored(name),
            replace(options, decoder=options.decoder and _anchored(options.decoder)),
        )
        """What loads the same model again, from any working directory."""
        self._helpers: dict[str, Model] = {}
        self._loading = threading.RLock()
        self._release.detach()  # A stream holds on to the frames, and may outlive this object.
        self._release = weakref.finalize(self.frames, self.engine.close)

    @keywords(Encode)
    def encode(self, audio: Audio, task: Encode) -> Embeddings:
        """The embeddings of one layer or several."""
        return Embeddings.join(embeddings(self.frames, audio, task))

    @keywords(Encode)
    def encode_stream(self, audio: Audio, task: Encode) -> Iterator[Embeddings]:
        return embeddings(self.frames, audio, task)

    @many_keywords(Encode)
    def encode_many(self, inputs: Inputs, task: Encode, return_errors: bool) -> Each[Embeddings]:
        return self._many(Embeddings.join, inputs, task, return_errors)

    @keywords(Ctc)
    def ctc(self, audio: Audio, task: Ctc) -> CtcTranscript:
        """Greedy text from the CTC head, with word times and log-probabilities."""
        return CtcTranscript.join(self._ctc(audio, task))

    @keywords(Ctc)
    def ctc_stream(self, audio: Audio, task: Ctc) -> Iterator[CtcTranscript]:
        return self._ctc(audio, task)

    @many_keywords(Ctc)
    def ctc_many(self, inputs: Inputs, task: Ctc, return_errors: bool) -> Each[CtcTranscript]:
        return self._many(CtcTranscript.join, inputs, task, return_errors)

    @keywords(Transcribe)
    def transcribe(self, audio: Audio, task: Transcribe) -> Transcript:
        """Text from the model's decoder or, if it has none, its CTC head."""
        return Transcript.join(self._transcribe(audio, task))

    @keywords(Transcribe)
    def transcribe_stream(self, audio: Audio, task: Transcribe) -> Iterator[Transcript]:
        return self._transcribe(audio, task)

    @many_keywords(Transcribe)
    def transcribe_many(
        self, inputs: Inputs, task: Transcribe, return_errors: bool
    ) -> Each[Transcript]:
        return self._many(Transcript.join, inputs, task, return_errors)

    @keywords(Align)
    def align(self, audio: Audio, task: Align) -> Transcript:
        """Times for every word of a known transcript, written as people write it."""
        return Transcript.join(self._align(audio, task))

    @keywords(Vad)
    def vad(self, audio: Audio, task: Vad) -> VoiceActivity:
        """Where speech is, and its probability in each frame."""
        return VoiceActivity.join(self._vad(audio, task))

    @keywords(Vad)
    def vad_stream(self, audio: Audio, task: Vad) -> Iterator[VoiceActivity]:
        return self._vad(audio, task)

    def run(self, audio: AudioLike, task: Task) -> Iterator[Result]:
        """The pieces of any task's result."""
        return self._run(*audio_of(audio, task))

    def _run(self, audio: Audio, task: Task) -> Iterator[Result]:
        if isinstance(task, Encode):
            return embeddings(self.frames, audio, task)
        if isinstance(task, Vad):
            return self._vad(audio, task)
        if isinstance(task, Transcribe):
            return self._transcribe(audio, task)
        return self._align(audio, task) if isinstance(task, Align) else self._ctc(audio, task)

    def _many[Answer](
        self, join: Callable[[Any], Answer], inputs: Inputs, task: Task, return_errors: bool
    ) -> Each[Answer]:
        from speechenc.pipeline.many import many_results

        # A stream checks its options, and loads any decoder, before it reads anything.
        self._run(np.zeros(0) if task.sample_rate and not task.raw else "-", task)
        return many_results(
            lambda *each: join(self._run(*each)), self.frames.batcher, inputs, task, return_errors
        )

    def _vad(self, audio: Audio, task: Vad) -> Iterator[VoiceActivity]:
        return watched(self._detection().regions(audio, task), task)

    def _detection(self) -> Detection:
        if not isinstance(detector := self.network.encoder, Detector):
            raise self._cannot("vad", "it is not a voice activity detector")
        return Detection(self.frames, detector)

    def _ctc(self, audio: Audio, task: Task) -> Iterator[CtcTranscript]:
        steps = self._ctc_head("ctc").recognize(audio, task)
        return warn_if_empty(watched(steps, task), name_of(audio))

    def _align(self, audio: Audio, task: Align) -> Iterator[Transcript]:
        from speechenc.pipeline.alignment import aligned

        steps = self._ctc_head("align").recognize(audio, task)
        return aligned(watched(steps, task), task.text, name_of(audio))

    def _transcribe(self, audio: Audio, task: Transcribe) -> Iterator[Transcript]:
        recognizer = self.recognizer
        decoding = recognizer.validate(options_from(vars(task), DecodeOptions), task.aligner)
        if task.vad:
            # It needs a small part of one core, and more threads would spin beside the decoder's.
            detector = self._helper(task.vad, LoadOptions(device="cpu", threads=1))
            recognizer = recognizer.guided_by(detector._detection())
        if task.aligner or (task.words and not recognizer.times_words):
            from speechenc.pipeline.alignment import with_word_times

            steps = recognizer.recognize(audio, task, replace(decoding, words=False))
            steps = with_word_times(steps, self._aligner(task.aligner))
        else:
            steps = recognizer.recognize(audio, task, decoding)
        return warn_if_empty(watched(steps, task), name_of(audio))

    @property
    def recognizer(self) -> Recognizer:
        """What `transcribe` runs. A decoder's weights load on first use."""
        with serial_numpy(), self._loading, self.engine.watch.guarding():
            return self._recognizer

    @cached_property
    def _recognizer(self) -> Recognizer:
        with self.stopwatch.stage("load"):
            if decoder := self.find_decoder():
                return ChunkRecognizer(self.frames, decoder.transcriber(self.engine))
        reason = "it has neither a text decoder nor a CTC head"
        if self.network.dialect.partner:
            reason = "its language model is not beside it (see --decoder)"
        head = self._ctc_head("transcribe", reason)
        _log.info("%s has no text decoder; using its CTC head", self.name)
        return head

    def _ctc_head(self, command: str, reason: str = "it has no CTC head") -> CtcRecognizer:
        if not (alphabet := self.network.encoder.alphabet):
            lack = self.network.file.metadata.get(ENCODER_ONLY_KEY, reason)
            raise self._cannot(command, lack)
        return CtcRecognizer(self.frames, alphabet)

    def _cannot(self, command: str, reason: str) -> Exception:
        from speechenc.loading.description import cannot_serve

        return cannot_serve(self.name, command, reason)

    def _aligner(self, name: Name | None) -> CtcRecognizer:
        if not name and self.network.encoder.alphabet:
            return self._ctc_head("align")
        placement = LoadOptions(device=self.engine.device.name, threads=self.engine.thread_counts)
        return self._helper(name or DEFAULT_ALIGNER, placement)._ctc_head("align")

    def _helper(self, name: Name, placement: LoadOptions) -> Model:
        """An aligner or a detector, loaded on first use."""
        name = os.fspath(name)
        with serial_numpy(), self._loading:
            if name not in self._helpers:
                with self.stopwatch.stage("load"):
                    self._helpers[name] = Model(name, placement)
            return self._helpers[name]

    @property
    def files(self) -> list[MappedFile]:
        """The GGUFs that have been loaded: the encoder's, then any decoder's and aligner's."""
        return [file for each in (self, *self._helpers.values()) for file in each.engine.files]

    def close(self) -> None:
        """Free the threads and memory now, rather than when the model is collected."""
        self._release()
        for helper in list(self._helpers.values()):
            helper.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.origin, self.name

    def __setstate__(self, name: str) -> None:
        """Go by the name that the original had, which results carry."""
        self.name = self.frames.name = name


def _anchored(name: Name) -> str:
    """A model's name, with a path in it made absolute."""
    with suppress(ModelError):  # A decoder's name is judged when it is needed.
        source, kind = parse_name(name)
        if isinstance(source, Path):
            return f"{source.absolute()}:{kind}" if kind else f"{source.absolute()}"
    return os.fspath(name)


def load(name: Name = DEFAULT_MODEL, **options: Any) -> Model:
    """Load a GGUF, a checkpoint, a place on the hub or a catalogue name; `:TYPE` may follow.

    The options are `device`, `threads`, `attention` and `decoder`, as in `LoadOptions`.
    """
    return Model(name, LoadOptions(**options))
