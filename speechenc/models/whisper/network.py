"""Whisper: two convolutions over 30 s of log-mel frames, then transformer blocks.

Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision", 2022.
"""

from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import MelBank, log_mel
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.dialect import may_be_zero
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.layers.transformer import BlockShape, TransformerBlock, through
from speechenc.models.parameters import Parameters
from speechenc.results import Layer

SECONDS, FFT_SIZE, HOP = 30, 400, 160
SAMPLES = SECONDS * SAMPLE_RATE
MEL_FRAMES = SAMPLES // HOP
FRAMES = MEL_FRAMES // 2
STEP = SECONDS / FRAMES


@dataclass(frozen=True)
class _Stack:
    layers: int
    width: int
    heads: int
    hidden: int

    def block_shape(self) -> BlockShape:
        return BlockShape(self.width, self.heads, self.hidden, attention_biases="q v out")


@dataclass(frozen=True)
class Config(_Stack):
    bands: int = 80


@dataclass(frozen=True)
class DecoderConfig(_Stack):
    vocabulary: int
    positions: int
    start_token: int
    end_token: int
    no_timestamps_token: int
    """The other task tokens come just before it, and the timestamps after it."""
    multilingual: bool = False
    languages: tuple[str, ...] = ("en",)
    """Codes. The token of `en` is `<|en|>`."""
    suppressed: tuple[int, ...] = may_be_zero(())
    suppressed_first: tuple[int, ...] = may_be_zero(())
    alignment_heads: tuple[int, ...] = may_be_zero(())
    """Layer, head, layer, head... of the cross-attention that follows the audio, if known."""

    @property
    def translate_token(self) -> int:
        return self.no_timestamps_token - 5

    @property
    def transcribe_token(self) -> int:
        return self.no_timestamps_token - 4

    @property
    def previous_text_token(self) -> int:
        return self.no_timestamps_token - 2

    @property
    def no_speech_token(self) -> int:
        return self.no_timestamps_token - 1


class Whisper(Encoder):
    shortest = 1
    windowing = Windowing(alignment=2 * HOP, length=SECONDS, one_pass=SECONDS)
    longest = SECONDS

    def __init__(self, config: Config, parameters: Parameters) -> None:
        width, encoder = config.width, parameters / "enc"
        self.depth, self.bank = config.layers, MelBank(config.bands, FFT_SIZE)
        self.first = encoder.convolution("conv.0", width, config.bands, 3)
        self.second = encoder.convolution("conv.1", width, width, 3)
        self.positions = encoder.array("pos_emb.weight", FRAMES, width)
        shape = config.block_shape()
        self.blocks = [TransformerBlock(shape, encoder / "blocks" / n) for n in range(self.depth)]
        self.final_norm = encoder.norm("final_norm", width)

    def grid(self, layer: Layer) -> Grid:
        return Grid(HOP if layer == "features" else 2 * HOP)

    def padded_length(self, samples: int) -> int:
        return SAMPLES

    def features(self, samples: Floats) -> Floats:
        # All frames of pure padding are alike, so only the first few are computed.
        silence = min(2 * FFT_SIZE, SAMPLES - len(samples))
        frames = log_mel(np.pad(samples, (0, silence)), self.bank, FFT_SIZE, HOP)
        return np.pad(frames, ((0, MEL_FRAMES - len(frames)), (0, 0)), "edge")

    def forward(self, x: Tensor) -> States:
        x = ops.gelu(ops.convolve(x, self.first, padding=(1, 1)))
        x = ops.gelu(ops.convolve(x, self.second, stride=2, padding=(1, 1)))
        x = x + ops.constant(np.concatenate([self.positions[:rows] for rows in x.segments]))
        x = yield from through(self.blocks, x)
        x = ops.layer_norm(x, self.final_norm)
        yield "encoder", x
        yield "output", x


def text_decoder(config: DecoderConfig, parameters: Parameters) -> TextDecoder:
    positions = parameters.array("dec.pos_emb.weight", config.positions, config.width)
    return TextDecoder(
        config.block_shape(), config.layers, config.vocabulary, parameters, positions=positions
    )
