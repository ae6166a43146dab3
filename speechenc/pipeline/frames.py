"""The way from audio to frames: samples, windows, features, graph."""

import math
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio
from speechenc.audio.speech import AudioReading, Speech, open_speech
from speechenc.audio.windows import Window, Windowing, windows
from speechenc.engines.engine import Engine
from speechenc.engines.tensor import Tensor
from speechenc.engines.threads.numpy_pool import serially
from speechenc.errors import AudioError, UsageError
from speechenc.models.registry import Network, as_model_error
from speechenc.pipeline.batching import Batcher
from speechenc.pipeline.capacity import longest_pass
from speechenc.pipeline.layer_selection import Selection
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.results import Embeddings, Layer

_PASS_SECONDS = 16
"""Of audio from several inputs. Twice as much gains little, and needs more memory."""


@dataclass(frozen=True)
class Step:
    """One window's worth of a recording, without its context."""

    samples: Floats
    frames: Embeddings
    length: float | None
    """The seconds that all steps should add up to, if the recording says."""
    is_last: bool


class AudioOptions(TypedDict, total=False):
    """What every task that takes audio accepts."""

    sample_rate: int | None
    """Of an array, or of `raw` PCM."""
    raw: str | None
    """The encoding of a file with no header, such as `s16le`."""
    channels: int | None
    """Of `raw` PCM."""
    channel: int | Literal["mix"]
    offset: float
    duration: float | None
    stop: threading.Event | None
    """Setting it ends a pipe; what has come so far makes the result."""
    chunk: float | None
    """Seconds per window, in place of the model's own. 0 means one pass."""
    watch: Callable[[Step], object] | None
    """Called after each window."""


def split_options(
    audio: Audio, options: AudioOptions
) -> tuple[AudioReading, float | None, Callable[[Step], object] | None]:
    """How to read the audio, checked; the window; and who watches."""
    rest: dict[str, Any] = {**options}
    chunk, watch, reading = rest.pop("chunk", None), rest.pop("watch", None), AudioReading(**rest)
    reading.check_suits(audio)
    return reading, chunk, watch


class FramePipeline:
    def __init__(self, name: str, network: Network, engine: Engine, stopwatch: Stopwatch) -> None:
        self._name, self._network, self._engine, self._stopwatch = name, network, engine, stopwatch
        self._encoder, self.batcher = network.encoder, Batcher()

    def __call__(
        self, audio: Audio, selection: Selection, **options: Unpack[AudioOptions]
    ) -> Iterator[Step]:
        """Wrong options raise at once; the audio is opened when the first step is asked for."""
        reading, chunk, watch = split_options(audio, options)
        plan, longest = self._plan(chunk, selection)

        def steps() -> Generator[Step, None, None]:
            with ExitStack() as stack:
                with self._stopwatch.stage("audio"):
                    speech = stack.enter_context(open_speech(audio, reading))
                stream = windows(self._within(speech, longest), plan, self._encoder.shortest)
                for window in self._stopwatch.pulling("audio", stream):
                    frames = self._frames(speech, window, plan, selection, reading.channel_number)
                    step = Step(window.kept, frames, speech.length, window.is_last)
                    if watch:
                        watch(step)
                    yield step

        return serially(steps())

    def _plan(self, chunk: float | None, selection: Selection) -> tuple[Windowing, float]:
        """The windows, and the most seconds that a recording may have."""
        own = self._encoder.windowing
        plan = own if chunk is None else own.resized(chunk)
        if plan.one_pass <= own.one_pass:
            return plan, math.inf
        longest = own.one_pass
        if not self._encoder.pads:
            is_stock = self._engine.path == "stock"
            longest = max(longest, longest_pass(self._encoder, len(selection.layers), is_stock))
        if chunk and chunk > longest:
            raise UsageError(f"--chunk {chunk:g} is too long: {self._limit(longest)}")
        return plan, math.inf if chunk else longest

    def _limit(self, seconds: float) -> str:
        where = "" if self._encoder.pads else " in this machine's memory"
        return f"{self._name} takes at most {int(seconds)} s in one pass{where}"

    def _within(self, speech: Speech, longest: float) -> Iterator[Floats]:
        def check(seconds: float) -> None:
            if seconds > longest:
                raise AudioError(f"{speech.name}: {self._limit(longest)}; leave out --chunk 0")

        check((speech.length or 0) - 1)  # A header is only roughly right.
        count = 0
        for piece in speech.pieces:
            count += len(piece)
            check(count / SAMPLE_RATE)
            yield piece
        if count < (shortest := self._encoder.shortest):
            raise AudioError(
                f"{speech.name}: too short: {1000 * count / SAMPLE_RATE:g} ms, "
                f"and {self._name} needs {1000 * shortest / SAMPLE_RATE:g} ms"
            )

    def _frames(
        self,
        speech: Speech,
        window: Window,
        plan: Windowing,
        selection: Selection,
        channel: int | None,
    ) -> Embeddings:
        grid = self._encoder.grid(selection.layers[0])
        first = grid.frames_before(window.keep_from - window.start)
        keeps_all = window.is_last and not self._encoder.pads
        stop = None if keeps_all else grid.frames_before(window.keep_to - window.start)
        layers = [values[first:stop] for values in self.layers_of(window.samples, selection.layers)]
        for layer, values in zip(selection.layers, layers, strict=True):
            if not np.isfinite(values).all():
                raise AudioError(
                    f"{speech.name}: layer {layer} of {self._name} is not finite; "
                    "the samples are far beyond full scale, or the weights are damaged"
                )
        start = grid.frames_before(window.keep_from)
        return Embeddings(
            model=self._name,
            start=speech.start + window.keep_from / SAMPLE_RATE,
            duration=(window.keep_to - window.keep_from) / SAMPLE_RATE,
            channel=channel,
            window=None if window.is_whole else plan.sizes()[0] / SAMPLE_RATE,
            embeddings=np.stack(layers) if selection.stacked else layers[0],
            times=speech.start + grid.times(start, start + len(layers[0])),
            layers=selection.layers,
            frame_rate=grid.rate,
        )

    def layers_of(self, samples: Floats, layers: tuple[Layer, ...]) -> list[Floats]:
        """In one pass, with any frames that the model pads them to."""

        def forward(x: Tensor) -> list[Tensor]:
            found: dict[Layer, Tensor] = {}
            states = self._encoder.forward(x)
            while not all(layer in found for layer in layers):
                found.update([next(states)])
            return [found[layer] for layer in layers]

        def one_pass(clips: list[Floats]) -> list[list[Floats]]:
            with self._stopwatch.stage("encoder"), as_model_error(self._network.file):
                return self._engine.run(layers, forward, clips)

        # Overflow shows in the result, which is checked; NumPy need not warn of it as well.
        with self._stopwatch.stage("front end"), np.errstate(all="ignore"):
            features = self._encoder.features(samples)
        if layers == ("features",):
            return [features]
        share = 1 if self._encoder.pads else len(samples) / SAMPLE_RATE / _PASS_SECONDS
        with self._stopwatch.stage("waiting"):
            return self.batcher(layers, one_pass, [features], share)[0]
