"""Parakeet's encoder: a conformer at 12.5 frames a second, after depthwise subsampling.

Rekesh et al., "Fast Conformer with Linearly Scalable Attention for Efficient Speech Recognition",
2023.
"""

import math
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio.spectral import MelBank, band_energies, framed, hann
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.conformer import ConformerBlock, ConvolutionShape, SinusoidPositions
from speechenc.models.layers.transformer import BlockShape, through
from speechenc.models.parameters import Parameters
from speechenc.results import Layer
from speechenc.text.alphabet import Alphabet

FRAME, HOP, FFT_SIZE = 400, 160, 512
PRE_EMPHASIS = 0.97
LOG_GUARD = 2.0**-24
SUBSAMPLING = 8


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    hidden: int
    bands: int = 80
    kernel: int = 9
    channels: int = 256
    """Of the subsampling convolutions."""
    biased: bool = False
    """Whether the blocks' linear layers and convolutions have biases."""
    scaled: bool = False
    """Whether the blocks' input is multiplied by the root of the width."""
    symbols: tuple[str, ...] = ()
    """The pieces of a CTC head, and last its blank."""


class Subsampling:
    """Three convolutions that each halve time and frequency; the later two are separable."""

    def __init__(self, config: Config, parameters: Parameters) -> None:
        self.bands, channels, layers = config.bands, config.channels, parameters / "conv"
        if self.bands % SUBSAMPLING:
            raise ValueError(f"{self.bands} mel bands are no multiple of {SUBSAMPLING}")
        self.first = layers.convolution("0", channels, 1, 3, 3)
        self.separable = [
            (
                layers.depthwise(f"{number}", channels, 3, 3),
                layers.array(f"{number}.bias", channels),
                layers.convolution(f"{number + 1}", channels, channels, 1, 1),
            )
            for number in (2, 5)
        ]
        # This linear layer reads a step channel by channel, as a kernel over its bands would.
        self.out = parameters.flat_convolution(
            "out", config.width, channels, self.bands // SUBSAMPLING
        )
        self.bias = parameters.array("out.bias", config.width)

    def __call__(self, x: Tensor) -> Tensor:
        bands = self.bands
        x = ops.relu(ops.convolve_2d(x.reshaped(1), self.first, bands, 2, 1, time_first=True))
        for depthwise, bias, pointwise in self.separable:
            bands //= 2
            x = ops.convolve_depthwise_2d(x, depthwise, bands, 2, 1) + bias
            x = ops.relu(ops.linear(x, pointwise))
        return ops.convolve(x, self.out, stride=self.out.taps) + self.bias


class FastConformer(Encoder):
    shortest = 2 * HOP  # A variance takes two frames.
    windowing = Windowing(SUBSAMPLING * HOP)

    def __init__(self, config: Config, parameters: Parameters) -> None:
        self.depth, self.bank = config.layers, MelBank(config.bands, FFT_SIZE)
        self.subsampling = Subsampling(config, parameters / "enc.pre_encode")
        self.scale = math.sqrt(config.width) if config.scaled else None
        shape = BlockShape(config.width, config.heads, config.hidden)
        convolution = ConvolutionShape(
            config.width, config.kernel, config.biased, depthwise_bias=config.biased
        )
        blocks = (parameters if config.biased else parameters.unbiased()) / "enc.blocks"
        self.blocks = [
            ConformerBlock(shape, convolution, SinusoidPositions(shape, block / "attn"), block)
            for block in (blocks / n for n in range(self.depth))
        ]
        self.head = None
        if count := len(config.symbols):
            self.alphabet = Alphabet(config.symbols, count - 1)
            self.head = parameters.convolution("head.ctc", count, config.width, 1)

    def grid(self, layer: Layer) -> Grid:
        return Grid(HOP if layer == "features" else SUBSAMPLING * HOP)

    def features(self, samples: Floats) -> Floats:
        """`[frames, bands]` log mel, with each band standardised over the clip."""
        signal = np.pad(samples, FRAME // 2)
        signal[FRAME // 2 + 1 : -FRAME // 2] -= np.float32(PRE_EMPHASIS) * samples[:-1]
        frames = framed(signal, FRAME, HOP)[:-1]
        energies = band_energies(frames, hann(FRAME, periodic=False), self.bank.filters)
        levels = np.log(energies + np.float32(LOG_GUARD))
        levels -= levels.mean(0, dtype=np.float64).astype(np.float32)
        deviations = np.sqrt(np.square(levels).sum(0, dtype=np.float64) / (len(levels) - 1))
        return np.asarray(levels / (deviations + 1e-5).astype(np.float32), np.float32)

    def forward(self, x: Tensor) -> States:
        x = self.subsampling(x)
        x = yield from through(self.blocks, x * self.scale if self.scale else x)
        yield "encoder", x
        yield "output", x
        if self.head:
            yield "ctc", ops.linear(x, self.head)
