"""The Python API."""

import logging
import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Self, TypeVar, Unpack, get_args

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio, name_of
from speechenc.engines.engine import Engine
from speechenc.engines.threads.counts import Threads
from speechenc.engines.threads.numpy_pool import serial_numpy
from speechenc.errors import AudioError, UsageError
from speechenc.loading.description import cannot_serve
from speechenc.loading.naming import Name
from speechenc.loading.open import open_network
from speechenc.models.decoding.transcriber import DecodeOptions
from speechenc.options import DEFAULT_MODEL, Attention, OutputType, Pool
from speechenc.pipeline.ctc_text import decoded
from speechenc.pipeline.frames import AudioOptions, FramePipeline
from speechenc.pipeline.images import ImagePipeline, is_image
from speechenc.pipeline.layer_selection import LayerChoice, Selection, select_layers
from speechenc.pipeline.pooling import pooled
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.pipeline.transcription import Aligner, Transcription, aligned, load_transcription
from speechenc.results import CtcTranscript, Embeddings, Transcript
from speechenc.store.model_file import RANDOM_KEY

_Text = TypeVar("_Text", bound=Transcript)
_ENGLISH_ALIGNER = f"{DEFAULT_MODEL}:q8_0"

_log = logging.getLogger("speechenc")


class TranscribeOptions(AudioOptions, total=False):
    language: str | None
    translate: bool
    prompt: str | None
    beam: int
    words: bool
    aligner: Name | None


class Model:
    """A loaded model. It may be shared between threads, whose calls take turns."""

    def __init__(
        self,
        name: Name,
        device: str,
        threads: Threads,
        attention: Attention,
        decoder: Name | None = None,
    ) -> None:
        _check_choice("attention", attention, get_args(Attention))
        self.stopwatch = Stopwatch()
        with self.stopwatch.stage("load"), serial_numpy():
            self.engine = Engine(device, threads)
            self._release = weakref.finalize(self, self.engine.close)
            self.network, key, self.find_decoder = open_network(name, decoder, attention)
            self.engine.prepare(self.network.parameters.matrices, key)
        self.name = os.fspath(name)
        if RANDOM_KEY in self.network.file.metadata and not self.name.lower().startswith("random:"):
            self.name = f"random:{self.name}"
        self._frames = FramePipeline(self.name, self.network, self.engine, self.stopwatch)
        self.batcher = self._frames.batcher
        self._patches = ImagePipeline(self.name, self.network, self.engine, self.stopwatch)
        self._aligners: dict[str, Model] = {}

    def encode(
        self,
        audio: Audio,
        *,
        layer: LayerChoice = "output",
        pool: Pool | None = None,
        dtype: OutputType = "f32",
        **options: Unpack[AudioOptions],
    ) -> Embeddings:
        """Embed a file, `-` for standard input, or an array of samples at `sample_rate`."""
        return Embeddings.join(
            self.encode_stream(audio, layer=layer, pool=pool, dtype=dtype, **options)
        )

    def encode_stream(
        self,
        audio: Audio,
        *,
        layer: LayerChoice = "output",
        pool: Pool | None = None,
        dtype: OutputType = "f32",
        **options: Unpack[AudioOptions],
    ) -> Iterator[Embeddings]:
        """Like `encode`, in pieces as they are ready. Wrong options raise before the first."""
        selection = select_layers(layer, self.network.encoder.depth)
        _check_choice("pool", pool, (None, *get_args(Pool)))
        _check_choice("dtype", dtype, get_args(OutputType))
        pipeline = self._patches if is_image(audio) else self._frames
        pieces: Iterator[Embeddings] = (s.frames for s in pipeline(audio, selection, **options))
        pieces = pooled(pieces, pool) if pool else pieces
        return pieces if dtype == "f32" else (_halved(piece, audio) for piece in pieces)

    def ctc(self, audio: Audio, **options: Unpack[AudioOptions]) -> CtcTranscript:
        """Greedy text from the CTC head, with word times and log-probabilities."""
        return CtcTranscript.join(self.ctc_stream(audio, **options))

    def ctc_stream(self, audio: Audio, **options: Unpack[AudioOptions]) -> Iterator[CtcTranscript]:
        """Like `ctc`, in pieces as they are ready."""
        return _warning_if_empty(self._ctc("ctc", audio, **options), audio)

    def _ctc(
        self, command: str, audio: Audio, **options: Unpack[AudioOptions]
    ) -> Iterator[CtcTranscript]:
        if not (alphabet := self.network.encoder.alphabet):
            raise cannot_serve(self.name, command, "it has no CTC head")
        return decoded(self._frames(audio, Selection(("ctc",), False), **options), alphabet)

    def transcribe(self, audio: Audio, **options: Unpack[TranscribeOptions]) -> Transcript:
        """Text from the model's decoder or, if it has none, its CTC head."""
        return Transcript.join(self.transcribe_stream(audio, **options))

    def transcribe_stream(
        self,
        audio: Audio,
        *,
        language: str | None = None,
        translate: bool = False,
        prompt: str | None = None,
        beam: int = 1,
        words: bool = False,
        aligner: Name | None = None,
        **options: Unpack[AudioOptions],
    ) -> Iterator[Transcript]:
        """Like `transcribe`, in pieces as they are ready. An `aligner` model times the words."""
        wishes = DecodeOptions(language, translate, prompt, beam, words or aligner is not None)
        if not (transcription := self._transcription):
            if wishes.language or wishes.translate or wishes.prompt or beam > 1 or aligner:
                raise UsageError(f"{self.name} has no decoder, and its CTC head takes no options")
            return self.ctc_stream(audio, **options)
        timer = None
        if wishes.words and (aligner is not None or not transcription.times_words):
            timer, wishes = self._aligner(aligner), replace(wishes, words=False)
        return _warning_if_empty(transcription(audio, wishes, timer, **options), audio)

    @cached_property
    def _transcription(self) -> Transcription | None:
        with self.stopwatch.stage("load"), serial_numpy():
            if decoder := self.find_decoder():
                return load_transcription(
                    self.name, self.network, decoder, self.engine, self._frames, self.stopwatch
                )
        if not self.network.encoder.alphabet:
            is_half = self.network.dialect.partner is not None
            reason = (
                "its language model is not beside it (see --decoder)"
                if is_half
                else "it has neither a text decoder nor a CTC head"
            )
            raise cannot_serve(self.name, "transcribe", reason)
        _log.info("%s has no text decoder; using its CTC head", self.name)
        return None

    def _aligner(self, name: Name | None) -> Aligner:
        model = self
        if name or not self.network.encoder.alphabet:
            name = os.fspath(name or _ENGLISH_ALIGNER)
            if name not in self._aligners:
                with self.stopwatch.stage("load"):
                    self._aligners[name] = load(
                        name, device=self.engine.device.name, threads=self.engine.thread_counts
                    )
            model = self._aligners[name]
        if not model.network.encoder.alphabet:
            raise cannot_serve(model.name, "align", "it has no CTC head")
        return partial(model._ctc, "align", sample_rate=SAMPLE_RATE)

    def align(self, audio: Audio, text: str, **options: Unpack[AudioOptions]) -> Transcript:
        """Times for every word of a known transcript, written as people write it."""
        return next(self.align_stream(audio, text, **options))

    def align_stream(
        self, audio: Audio, text: str, **options: Unpack[AudioOptions]
    ) -> Iterator[Transcript]:
        """Like `align`, as one piece. Wrong options raise before it is asked for."""
        frames = self._ctc("align", audio, **options)

        def pieces() -> Iterator[Transcript]:
            yield aligned(frames, text, name_of(audio))

        return pieces()

    def close(self) -> None:
        """Free the threads and memory now, rather than when the model is collected."""
        self._release()
        for aligner in self._aligners.values():
            aligner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    name: Name = DEFAULT_MODEL,
    *,
    device: str = "auto",
    threads: Threads = None,
    attention: Attention = "windowed",
    decoder: Name | None = None,
) -> Model:
    """Load a GGUF, a checkpoint, a place on the hub or a catalogue name; `:TYPE` may follow.

    `decoder` picks the language model for a llama.cpp `mmproj` file.
    """
    return Model(name, device, threads, attention, decoder)


def _check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UsageError(
            f"{option} cannot be {value!r}; choose from: {', '.join(map(str, choices))}"
        )


def _halved(piece: Embeddings, audio: Audio) -> Embeddings:
    if np.abs(piece.embeddings).max(initial=0) > np.finfo(np.float16).max:
        raise AudioError(f"{name_of(audio)}: some values are too large for f16; use f32")
    return replace(piece, embeddings=piece.embeddings.astype(np.float16))


def _warning_if_empty(pieces: Iterator[_Text], audio: Audio) -> Iterator[_Text]:
    """A model that is quantised too far, or made for another language, may fail without a word."""
    is_empty = True
    for piece in pieces:
        is_empty = is_empty and not piece.segments
        yield piece
    if is_empty:
        remedy = "if it holds speech, try another model or a larger weight type"
        _log.warning("%s: no words were recognised; %s", name_of(audio), remedy)
