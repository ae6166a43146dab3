"""Silero VAD 5 and 6 at 16 kHz: four spectra of each 32 ms, convolved into one, and an LSTM."""

from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio.spectral import framed, hann, power_spectrum
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.detector import Detector
from speechenc.models.family import Grid, States
from speechenc.models.layers.lstm import Lstm
from speechenc.models.parameters import Parameters
from speechenc.results import Layer

HOP, CONTEXT, FFT_SIZE = 512, 64, 256
WINDOW = hann(FFT_SIZE)

_BINS, _SPECTRA, _STEP = FFT_SIZE // 2 + 1, 4, FFT_SIZE // 2
_STRIDES = (1, 2, 2, 1)


@dataclass(frozen=True)
class Config:
    channels: tuple[int, ...] = (128, 64, 64, 128)
    """Of the convolutions. The LSTM has those of the last."""


class Silero(Detector):
    depth, shortest, hop, context = 1, 1, HOP, CONTEXT
    windowing = Windowing(alignment=HOP)

    def __init__(self, config: Config, parameters: Parameters) -> None:
        sizes = zip(config.channels, (_BINS, *config.channels[:-1]), _STRIDES, strict=True)
        self.convolutions = [
            ((parameters / "enc.conv").convolution(str(n), outputs, inputs, 3), stride)
            for n, (outputs, inputs, stride) in enumerate(sizes)
        ]
        width = config.channels[-1]
        self.lstm = Lstm(width, width, 1, parameters / "enc.lstm")
        self.head = parameters.convolution("head", 1, width, 1)
        self.state_width = self.lstm.state_width

    def grid(self, layer: Layer) -> Grid:
        return Grid(HOP)

    def features(self, samples: Floats) -> Floats:
        return self.continued_features(np.pad(samples, (CONTEXT, 0)))

    def continued_features(self, samples: Floats) -> Floats:
        if missing := (CONTEXT - len(samples)) % HOP:
            samples = np.pad(samples, (0, missing))
        frames = framed(samples, CONTEXT + HOP, HOP)
        windows = np.empty((len(frames), _SPECTRA, FFT_SIZE), np.float32)
        for number in range(_SPECTRA - 1):
            windows[:, number] = frames[:, number * _STEP :][:, :FFT_SIZE]
        # The last window reaches past its frame, into a reflection.
        windows[:, -1, :-CONTEXT] = frames[:, CONTEXT - FFT_SIZE :]
        windows[:, -1, -CONTEXT:] = frames[:, -2 : -2 - CONTEXT : -1]
        power = power_spectrum(windows.reshape(-1, FFT_SIZE), WINDOW)
        return np.sqrt(power, out=power).reshape(len(frames), -1)

    def _convolved(self, frames: Tensor) -> Tensor:
        x = frames.reshaped(_BINS).regrouped([_SPECTRA] * frames.rows)
        for convolution, stride in self.convolutions:
            x = ops.relu(ops.convolve(x, convolution, stride, (1, 1)))
        return x.regrouped(frames.segments)

    def _probabilities(self, x: Tensor) -> Tensor:
        return ops.sigmoid(ops.linear(ops.relu(x), self.head))

    def forward(self, x: Tensor) -> States:
        x = self._convolved(x)
        yield 0, x
        x, _ = self.lstm(x)
        yield 1, x
        yield "encoder", x
        yield "output", self._probabilities(x)

    def resume(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, state = self.lstm(self._convolved(x), state)
        return self._probabilities(x), state
