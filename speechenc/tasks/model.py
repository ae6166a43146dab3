"""The Python API."""

import os
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import Self, Unpack, get_args

import numpy as np

from speechenc.audio.blocks import Audio, name_of
from speechenc.engines.engine import Engine
from speechenc.errors import OutputError, UsageError
from speechenc.models.registry import build_network
from speechenc.tasks.choices import DEFAULT_MODEL, Attention, OutputType, Pool
from speechenc.tasks.ctc import decoded
from speechenc.tasks.description import check_serves
from speechenc.tasks.frames import AudioOptions, FramePipeline
from speechenc.tasks.images import ImagePipeline, is_image
from speechenc.tasks.layers import LayerChoice, Selection, select_layers
from speechenc.tasks.pooling import pooled
from speechenc.tasks.results import CtcTranscript, Embeddings
from speechenc.tasks.sources import RANDOM_KEY, open_gguf
from speechenc.tasks.stopwatch import Stopwatch


class Model:
    """A loaded model. It may be shared between threads, whose calls take turns."""

    def __init__(
        self, name: str | os.PathLike[str], device: str, threads: int | None, attention: Attention
    ) -> None:
        _check_choice("attention", attention, get_args(Attention))
        self.stopwatch = Stopwatch()
        with self.stopwatch.stage("load"):
            self.engine = Engine(device, threads)
            self._release = weakref.finalize(self, self.engine.close)
            file, key = open_gguf(name)
            self.network = build_network(file, attention)
            self.engine.prepare(self.network.parameters.matrices, key)
        self.name = os.fspath(name)
        if RANDOM_KEY in file.metadata and not self.name.lower().startswith("random:"):
            self.name = f"random:{self.name}"
        self._frames = FramePipeline(self.name, self.network, self.engine, self.stopwatch)
        self._patches = ImagePipeline(self.name, self.network, self.engine, self.stopwatch)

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
        check_serves(self.name, self.network, "ctc")
        alphabet = self.network.encoder.alphabet
        assert alphabet
        return decoded(self._frames(audio, Selection(("ctc",), False), **options), alphabet)

    def close(self) -> None:
        """Free the threads and memory now, rather than when the model is collected."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    name: str | os.PathLike[str] = DEFAULT_MODEL,
    *,
    device: str = "auto",
    threads: int | None = None,
    attention: Attention = "windowed",
) -> Model:
    """Load a GGUF, a checkpoint, a place on the hub or a catalogue name; `:TYPE` may follow."""
    return Model(name, device, threads, attention)


def _check_choice(option: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise UsageError(
            f"{option} cannot be {value!r}; choose from: {', '.join(map(str, choices))}"
        )


def _halved(piece: Embeddings, audio: Audio) -> Embeddings:
    if np.abs(piece.embeddings).max(initial=0) > np.finfo(np.float16).max:
        raise OutputError(f"{name_of(audio)}: some values are too large for f16; use f32")
    return replace(piece, embeddings=piece.embeddings.astype(np.float16))
