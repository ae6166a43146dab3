"""Qwen3-ASR's audio tower: convolutions over each second of a log-mel spectrogram, transformer
blocks that attend within eight seconds, and a projector into the language model.

"Qwen3-ASR Technical Report", 2026.
"""

import math
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import MelBank, log_mel
from speechenc.audio.windows import Windowing
from speechenc.engines import conv_indices, ops
from speechenc.engines.tensor import PADDING, Tensor
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.transformer import BlockShape, TransformerBlock, cut, through
from speechenc.models.parameters import Parameters
from speechenc.results import Layer

BANK = MelBank(bands=128, fft_size=400)
HOP = 160
CHUNK = 100
"""The mel frames that are convolved together."""
_STRIDE = 8
"""The stride of the three convolutions together, along time and along the bands."""
_CHUNK_STEPS = 13
_LEAST_SAMPLES = 8000


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    heads: int
    hidden: int
    output_width: int
    channels: int = 480
    attention_span: int = 800
    """The mel frames within which the blocks attend."""
    full_attention: bool = False


def _sinusoids(count: int, width: int) -> Floats:
    angles = np.arange(count)[:, None] * np.geomspace(1, 1e-4, width // 2)
    return np.concatenate([np.sin(angles), np.cos(angles)], 1, dtype=np.float32)


def _chunked(x: Tensor) -> Tensor:
    """The frames with a segment per chunk. A short one gets only the zeros that its steps see."""
    lengths = cut(x.segments, CHUNK)
    padded = tuple(min(CHUNK, length + -length % _STRIDE) for length in lengths)
    table = np.full(sum(padded), PADDING, np.int32)
    table[conv_indices.positions(padded) < np.repeat(lengths, padded)] = np.arange(x.rows)
    return ops.lookup(x, table, padded)


class Stem:
    def __init__(self, config: Config, parameters: Parameters) -> None:
        channels, bands = config.channels, BANK.bands // _STRIDE
        self.convolutions = [
            parameters.convolution(f"conv.{number}", channels, inputs, 3, 3)
            for number, inputs in enumerate((1, channels, channels))
        ]
        # This linear layer reads a step channel by channel, as a kernel over its bands would.
        self.out = parameters.flat_convolution("conv_out", config.width, channels, bands)
        self.positions = _sinusoids(_CHUNK_STEPS, config.width)

    def __call__(self, x: Tensor) -> Tensor:
        chunks_and_rests = (divmod(frames, CHUNK) for frames in x.segments)
        clips = [n * _CHUNK_STEPS + math.ceil(rest / _STRIDE) for n, rest in chunks_and_rests]
        x, bands = _chunked(x).reshaped(1), BANK.bands
        for convolution in self.convolutions:
            x = ops.gelu(ops.convolve_2d(x, convolution, bands, stride=2, padding=1))
            bands //= 2
        x = ops.convolve(x, self.out, stride=bands)
        x = x + ops.constant(self.positions[conv_indices.positions(x.segments)])
        return x.regrouped(clips)


class Qwen3Asr(Encoder):
    shortest = 1

    def __init__(self, config: Config, parameters: Parameters) -> None:
        width, tower, seconds = config.width, parameters / "enc", config.attention_span // CHUNK
        if not seconds:
            raise ValueError(f"attention over {config.attention_span} frames is less than a chunk")
        self.depth = config.layers
        # Only the spectrogram looks past an attention window, but context comes in whole ones.
        length = max(80, 4 * seconds)
        self.windowing = Windowing(seconds * SAMPLE_RATE, length, seconds, one_pass=length)
        self.stem = Stem(config, tower)
        window = None if config.full_attention else seconds * _CHUNK_STEPS
        shape = BlockShape(width, config.heads, config.hidden, attention_window=window)
        self.blocks = [TransformerBlock(shape, tower / "blocks" / n) for n in range(config.layers)]
        self.final_norm = tower.norm("ln_post", width)
        self.up = tower.linear("proj1", width, width)
        self.out = tower.linear("proj2", config.output_width, width)

    def grid(self, layer: Layer) -> Grid:
        return Grid(HOP) if layer == "features" else Grid(CHUNK * HOP, _CHUNK_STEPS, _STRIDE * HOP)

    def features(self, samples: Floats) -> Floats:
        """`[frames, 128]` log mel. Silence added to a very short clip counts as audio."""
        return log_mel(np.pad(samples, (0, max(0, _LEAST_SAMPLES - len(samples)))), BANK)

    def forward(self, x: Tensor) -> States:
        x = yield from through(self.blocks, self.stem(x))
        x = ops.layer_norm(x, self.final_norm)
        yield "encoder", x
        yield "output", ops.linear(ops.gelu(ops.linear(x, self.up)), self.out)
