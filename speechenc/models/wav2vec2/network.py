"""wav2vec 2.0 and HuBERT: a convolutional feature encoder, convolutional positions, a transformer.

Baevski et al., "wav2vec 2.0: A Framework for Self-Supervised Learning of Speech Representations".
"""

import math
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.character_head import CharacterHeadConfig
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.strided import receptive_field
from speechenc.models.layers.transformer import BlockShape, TransformerBlock, through
from speechenc.models.parameters import Parameters
from speechenc.results import Layer


@dataclass(frozen=True)
class Config(CharacterHeadConfig):
    layers: int
    width: int
    heads: int
    hidden: int
    norm_first: bool = False
    """The large models' "stable layer norm"."""
    epsilon: float = 1e-5
    standardise: bool = True
    channels: tuple[int, ...] = (512,) * 7
    kernels: tuple[int, ...] = (10, 3, 3, 3, 3, 2, 2)
    strides: tuple[int, ...] = (5, 2, 2, 2, 2, 2, 2)
    stem_bias: bool = False
    stem_layer_norms: bool = False
    """A layer norm after every convolution, in place of a group norm after the first."""
    projection_norm: bool = True
    position_kernel: int = 128
    position_groups: int = 16


class FeatureEncoder:
    def __init__(self, config: Config, parameters: Parameters) -> None:
        self.config = config
        sizes = zip(config.channels, (1, *config.channels[:-1]), config.kernels, strict=True)
        self.convolutions = [
            (parameters / n).convolution("conv", *size, bias=config.stem_bias)
            for n, size in enumerate(sizes)
        ]
        normed = config.channels if config.stem_layer_norms else config.channels[:1]
        self.norms = [(parameters / n).norm("norm", width) for n, width in enumerate(normed)]

    def __call__(self, x: Tensor) -> Tensor:
        for number, convolution in enumerate(self.convolutions):
            x = ops.convolve(x, convolution, self.config.strides[number])
            if self.config.stem_layer_norms:
                x = ops.layer_norm(x, self.norms[number])
            elif number == 0:
                x = ops.group_norm(x, self.norms[0], per_column=True)
            x = ops.gelu(x)
        return x


class Wav2Vec2(Encoder):
    def __init__(self, config: Config, parameters: Parameters) -> None:
        self.config, self.depth = config, config.layers
        self.shortest = receptive_field(config.kernels, config.strides)
        self.windowing = Windowing(alignment=math.prod(config.strides))
        width, epsilon, encoder = config.width, config.epsilon, parameters / "enc"
        self.feature_encoder = FeatureEncoder(config, encoder / "stem")
        channels = config.channels[-1]
        self.projection_norm = (
            encoder.norm("proj_norm", channels, epsilon) if config.projection_norm else None
        )
        self.projection = encoder.linear("proj", width, channels)
        self.positions = encoder.convolution(
            "pos_conv", width, width, config.position_kernel, groups=config.position_groups
        )
        self.norm = encoder.norm("outer_norm", width, epsilon)
        shape = BlockShape(width, config.heads, config.hidden, epsilon, config.norm_first)
        self.blocks = self._blocks(shape, encoder / "blocks")
        self.alphabet = config.alphabet()
        self.head = parameters.linear("ctc", len(config.symbols), width) if self.alphabet else None

    def _blocks(self, shape: BlockShape, parameters: Parameters) -> list[TransformerBlock]:
        return [TransformerBlock(shape, parameters / n) for n in range(self.depth)]

    def grid(self, layer: Layer) -> Grid:
        return Grid(1 if layer == "features" else self.windowing.alignment)

    def features(self, samples: Floats) -> Floats:
        if self.config.standardise:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + np.float32(1e-7))
        return samples[:, None]

    def forward(self, x: Tensor) -> States:
        x = self.feature_encoder(x)
        if self.projection_norm:
            x = ops.layer_norm(x, self.projection_norm)
        x = ops.linear(x, self.projection)
        kernel = self.config.position_kernel
        x = x + ops.gelu(ops.convolve(x, self.positions, padding=(kernel // 2, (kernel - 1) // 2)))
        if self.config.norm_first:
            x = ops.layer_norm((yield from through(self.blocks, x)), self.norm)
        else:
            x = yield from through(self.blocks, ops.layer_norm(x, self.norm))
        yield "encoder", x
        yield "output", x
        if self.head:
            yield "ctc", ops.linear(x, self.head)
