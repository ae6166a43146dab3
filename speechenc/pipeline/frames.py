"""The way from audio to frames: samples, windows, features, graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio
from speechenc.audio.speech import Speech, check_source, open_speech
from speechenc.audio.windows import Window, Windowing, windows
from speechenc.engines.batching.calls import current_call
from speechenc.engines.batching.jobs import Request
from speechenc.engines.engine import Engine
from speechenc.engines.tensor import ShapeError, Tensor
from speechenc.engines.threads.numpy_pool import serial_numpy
from speechenc.errors import AudioError, UsageError
from speechenc.models.family import Encoder
from speechenc.models.registry import Network
from speechenc.options import AudioOptions
from speechenc.pipeline.capacity import longest_pass
from speechenc.pipeline.layer_selection import Selection
from speechenc.pipeline.steps import Steps
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.results import Embeddings, Excerpt, Layer, Progress, Result
from speechenc.store.model_file import as_model_error

_PASS_SECONDS = 16
"""Of audio from several inputs. Twice as much gains little, and needs more memory."""


class FramePipeline:
    """A model's encoder on its engine. Threads that use it at once share passes."""

    def __init__(self, name: str, network: Network, engine: Engine, stopwatch: Stopwatch) -> None:
        self.name, self.engine, self.stopwatch = name, engine, stopwatch
        self.encoder, self.batcher, self._file = network.encoder, engine.batcher, network.file

    def read[Piece: Result](
        self, audio: Audio, options: AudioOptions, stage: Callable[[Speech], Steps[Piece]]
    ) -> Steps[Piece]:
        """What `stage` makes of the audio, which is opened when the first step is asked for."""
        check_source(audio, options)

        def steps() -> Steps[Piece]:
            with ExitStack() as stack:
                with self.stopwatch.stage("audio"):
                    speech = stack.enter_context(open_speech(audio, options))
                pieces = stack.enter_context(closing(stage(speech)))
                while True:
                    call = current_call()
                    call.length = max(call.length, 0 if speech.is_live() else speech.length or 0)
                    with self.engine.watch.guarding():  # Not all that reads a model is a graph.
                        step = next(pieces, None)
                    if step is None:
                        return
                    yield step

        return steps()

    def windows(
        self, audio: Audio, selection: Selection, options: AudioOptions
    ) -> Steps[Embeddings]:
        """The frames of each window, without its context."""
        plan, longest = self._plan(options.chunk, selection)

        def steps(speech: Speech) -> Steps[Embeddings]:
            samples = self._within(speech, longest)
            stream = windows(samples, plan, self.encoder.shortest, options.partial)
            for window in self.stopwatch.pulling("audio", stream):
                piece = self._frames(speech, window, plan, selection)
                last = piece.embeddings[-1] if selection.stacked else piece.embeddings
                excerpt = Excerpt(piece.start, window.kept, piece.layers[-1], last, piece.times)
                ends = {"is_last": window.is_last, "is_pause": window.is_pause}
                yield piece, Progress(piece.duration, speech.length, excerpt=excerpt, **ends)

        return self.read(audio, options, steps)

    def _plan(self, chunk: float | None, selection: Selection) -> tuple[Windowing, float]:
        """The windows, and the most seconds that a recording may have."""
        own = self.encoder.windowing
        plan = own if chunk is None else own.resized(chunk)
        if plan.one_pass <= own.one_pass:
            return plan, math.inf
        with serial_numpy(), self.engine.watch.guarding():
            fitting = longest_pass(self.encoder, len(selection.layers), self.engine.path == "stock")
        longest = min(max(own.one_pass, fitting), self.encoder.longest)
        if chunk and chunk > longest:
            raise UsageError(f"--chunk {chunk:g} is too long: {self._limit(longest)}")
        return plan, math.inf if chunk else longest

    def _limit(self, seconds: float) -> str:
        where = " in this machine's memory" if seconds < self.encoder.longest else ""
        return f"{self.name} takes at most {int(seconds)} s in one pass{where}"

    def _within(self, speech: Speech, longest: float) -> Iterator[Floats]:
        """The samples, unless they are too many or too few."""

        def check(seconds: float) -> None:
            if seconds > longest:
                raise AudioError(f"{speech.name}: {self._limit(longest)}; leave out --chunk 0")

        check((speech.length or 0) - 1)  # A header is only roughly right.
        count = 0
        for piece in speech.pieces:
            count += len(piece)
            check(count / SAMPLE_RATE)
            yield piece
        if count < (shortest := self.encoder.shortest):
            raise AudioError(
                f"{speech.name}: too short: {1000 * count / SAMPLE_RATE:g} ms, "
                f"and {self.name} needs {1000 * shortest / SAMPLE_RATE:g} ms"
            )

    def _frames(
        self, speech: Speech, window: Window, plan: Windowing, selection: Selection
    ) -> Embeddings:
        grid, count = self.encoder.grid(selection.layers[0]), len(window.samples)
        first = grid.frames_before(window.keep_from - window.start)
        keeps_all = window.is_last and self.encoder.padded_length(count) == count
        stop = None if keeps_all else grid.frames_before(window.keep_to - window.start)
        layers = [values[first:stop] for values in self.layers_of(window.samples, selection.layers)]
        for layer, values in zip(selection.layers, layers, strict=True):
            self.check_finite(values, speech.name, layer)
        start = grid.frames_before(window.keep_from)
        return Embeddings(
            model=self.name,
            start=speech.start + window.keep_from / SAMPLE_RATE,
            duration=(window.keep_to - window.keep_from) / SAMPLE_RATE,
            channel=speech.channel,
            window=None if window.is_whole else plan.sizes()[0] / SAMPLE_RATE,
            live=speech.is_live(),
            final=window.final,
            embeddings=np.stack(layers) if selection.stacked else layers[0],
            times=speech.start + grid.times(start, start + len(layers[0])),
            layers=selection.layers,
            frame_rate=grid.rate,
        )

    def check_finite(self, values: Floats, source: str, layer: Layer) -> None:
        if not np.isfinite(values).all():
            raise AudioError(
                f"{source}: layer {layer} of {self.name} is not finite; "
                "the samples are far beyond full scale, or the weights are damaged"
            )

    def layers_of(self, samples: Floats, layers: tuple[Layer, ...]) -> list[Floats]:
        """Each layer's `[frames, width]` from one pass, with any frames of padding."""
        return self.layers_of_each([samples], layers)[0]

    def layers_of_each(
        self, clips: Sequence[Floats], layers: tuple[Layer, ...]
    ) -> list[list[Floats]]:
        # Overflow shows in the result, which is checked; NumPy need not warn of it as well.
        with self.stopwatch.stage("front end"), np.errstate(all="ignore"):
            features = [self.encoder.features(samples) for samples in clips]
        if layers == ("features",):
            return [[each] for each in features]
        current_call().encoded += sum(map(len, clips)) / SAMPLE_RATE
        run, requests = partial(_one_pass, self.engine, self.encoder), []
        for samples, each in zip(clips, features, strict=True):
            seconds = self.encoder.padded_length(len(samples)) / SAMPLE_RATE
            requests.append(Request("encoder", run, (each, layers), seconds / _PASS_SECONDS))
        with self.stopwatch.stage("encoder"), as_model_error(self._file, ShapeError):
            return self.batcher.passes(requests)


def _one_pass(
    engine: Engine, encoder: Encoder, items: list[tuple[Floats, tuple[Layer, ...]]]
) -> list[list[Floats]]:
    """For each clip's features, the layers that it asks for. The pass gives those of all."""
    layers = tuple(dict.fromkeys(layer for _, own in items for layer in own))

    def forward(x: Tensor) -> list[Tensor]:
        found: dict[Layer, Tensor] = {}
        states = encoder.forward(x)
        while not all(layer in found for layer in layers):
            found.update([next(states)])
        return [found[layer] for layer in layers]

    outputs = engine.run(layers, forward, [features for features, _ in items])
    return [
        [each[layers.index(layer)] for layer in own]
        for each, (_, own) in zip(outputs, items, strict=True)
    ]
