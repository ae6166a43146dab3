"""The way from audio to frames: blocks, windows, features, graph."""

from collections.abc import Iterator

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.decode import Audio, decode, name_of
from speechenc.audio.mono import mono
from speechenc.audio.windows import Window, windows
from speechenc.engines.engine import Engine
from speechenc.engines.tensor import Tensor
from speechenc.errors import AudioError
from speechenc.models.family import Layer
from speechenc.models.registry import Network, blaming
from speechenc.tasks.layers import Selection
from speechenc.tasks.results import Embeddings
from speechenc.tasks.stopwatch import Stopwatch


class FramePipeline:
    def __init__(self, name: str, network: Network, engine: Engine, stopwatch: Stopwatch) -> None:
        self._name, self._network, self._engine, self._stopwatch = name, network, engine, stopwatch
        self._encoder = network.encoder

    def __call__(
        self, audio: Audio, sample_rate: int | None, selection: Selection
    ) -> Iterator[tuple[Embeddings, bool]]:
        """The frames of each window, without its context, and whether it is the last."""
        encoder, grid = self._encoder, self._encoder.grid(selection.layers[0])
        stream = windows(mono(decode(audio, sample_rate)), encoder.windowing)
        for window in self._stopwatch.pulling("audio", stream):
            self._check_length(audio, window)
            first = grid.frames_before(window.keep_from - window.start)
            keeps_all = window.is_last and not encoder.pads
            stop = None if keeps_all else grid.frames_before(window.keep_to - window.start)
            layers = [values[first:stop] for values in self._run(window.samples, selection.layers)]
            for layer, values in zip(selection.layers, layers, strict=True):
                if not np.isfinite(values).all():
                    raise AudioError(
                        f"{name_of(audio)}: layer {layer} of {self._name} is not finite; "
                        "the samples are far beyond full scale, or the weights are damaged"
                    )
            start = grid.frames_before(window.keep_from)
            piece = Embeddings(
                model=self._name,
                duration=(window.keep_to - window.keep_from) / SAMPLE_RATE,
                window=None if window.is_whole else encoder.windowing.length,
                embeddings=np.stack(layers) if selection.stacked else layers[0],
                times=grid.times(start, start + len(layers[0])),
                layers=selection.layers,
                frame_rate=grid.rate,
            )
            yield piece, window.is_last

    def _check_length(self, audio: Audio, window: Window) -> None:
        count, shortest = len(window.samples), self._encoder.shortest
        if count == 0:
            raise AudioError(f"{name_of(audio)}: it holds no samples")
        if count < shortest:
            raise AudioError(
                f"{name_of(audio)}: too short: {1000 * count / SAMPLE_RATE:g} ms, "
                f"and {self._name} needs {1000 * shortest / SAMPLE_RATE:g} ms"
            )

    def _run(self, samples: Floats, layers: tuple[Layer, ...]) -> list[Floats]:
        def forward(x: Tensor) -> list[Tensor]:
            found: dict[Layer, Tensor] = {}
            states = self._encoder.forward(x)
            while not all(layer in found for layer in layers):
                found.update([next(states)])
            return [found[layer] for layer in layers]

        # Overflow shows in the result, which is checked; NumPy need not warn of it as well.
        with self._stopwatch.stage("front end"), np.errstate(all="ignore"):
            features = self._encoder.features(samples)
        if layers == ("features",):
            return [features]
        with self._stopwatch.stage("encoder"), blaming(self._network.file):
            return self._engine.run(layers, forward, [features])[0]
