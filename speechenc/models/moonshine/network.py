"""Moonshine: three convolutions over raw samples, then transformer blocks with rotary positions.

Jeffries et al., "Moonshine: Speech Recognition for Live Transcription and Voice Commands", 2024.
"""

import math
from dataclasses import dataclass, replace

from speechenc.arrays import Floats
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Rotary, Tensor
from speechenc.models.dialect import may_be_zero
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.strided import receptive_field
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.layers.transformer import BlockShape, TransformerBlock, through
from speechenc.models.parameters import Parameters
from speechenc.results import Layer

KERNELS, STRIDES = (127, 7, 3), (64, 3, 2)


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    hidden: int
    rotary_share: float = 0.9
    rotary_base: float = 10000.0

    def block_shape(self) -> BlockShape:
        size = self.width // self.heads
        turned = int(size * self.rotary_share + 1e-4)  # Files hold the share as a float32.
        return BlockShape(
            self.width,
            self.heads,
            self.hidden,
            norm_bias=False,
            attention_biases="",
            rotary=Rotary(size, turned, self.rotary_base),
        )


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Config):
    vocabulary: int
    positions: int = 194
    start_token: int = may_be_zero(1)
    end_token: int = may_be_zero(2)


class Moonshine(Encoder):
    shortest = receptive_field(KERNELS, STRIDES)
    windowing = Windowing(alignment=math.prod(STRIDES), length=12)

    def __init__(self, config: Config, parameters: Parameters) -> None:
        width, stem = config.width, parameters / "enc.conv"
        self.depth = config.layers
        self.first = stem.convolution("0", width, 1, KERNELS[0], bias=False)
        self.stem_norm = stem.norm("norm", width)
        self.second = stem.convolution("1", 2 * width, width, KERNELS[1])
        self.third = stem.convolution("2", width, 2 * width, KERNELS[2])
        shape, blocks = config.block_shape(), parameters / "enc.blocks"
        self.blocks = [TransformerBlock(shape, blocks / n) for n in range(config.layers)]
        self.final_norm = parameters.norm("enc.final_norm", width, bias=False)

    def grid(self, layer: Layer) -> Grid:
        return Grid(1 if layer == "features" else math.prod(STRIDES))

    def features(self, samples: Floats) -> Floats:
        return samples[:, None]

    def forward(self, x: Tensor) -> States:
        x = ops.tanh(ops.convolve(x, self.first, STRIDES[0]))
        x = ops.group_norm(x, self.stem_norm, per_column=False)
        x = ops.gelu(ops.convolve(x, self.second, STRIDES[1]))
        x = ops.gelu(ops.convolve(x, self.third, STRIDES[2]))
        x = yield from through(self.blocks, x)
        x = ops.layer_norm(x, self.final_norm)
        yield "encoder", x
        yield "output", x


def text_decoder(config: DecoderConfig, parameters: Parameters) -> TextDecoder:
    shape = replace(config.block_shape(), activation=ops.swiglu)
    head = "output" if parameters.has("dec.output.weight") else "token_embd"
    return TextDecoder(shape, config.layers, config.vocabulary, parameters, gated=True, head=head)
