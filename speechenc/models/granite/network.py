"""Granite Speech: a conformer that attends in blocks and is trained with CTC, then a Q-Former.

Saon et al., "Granite-speech: open-source speech-aware LLMs with strong English ASR capabilities",
2025.
"""

import math
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.spectral import MelBank, log_mel, paired
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import PADDING, Tensor
from speechenc.models.dialect import may_be_zero
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.conformer import ConformerBlock, ConvolutionShape, ShawPositions
from speechenc.models.layers.text_decoder import CrossAttention
from speechenc.models.layers.transformer import BlockShape, FeedForward, SelfAttention
from speechenc.models.parameters import Parameters, Role
from speechenc.results import Layer
from speechenc.text.alphabet import Alphabet

BANK = MelBank(80, 512, htk=True)
WINDOW_SIZE, HOP = 400, 160
FEATURES, FRAME = 2 * BANK.bands, 2 * HOP
"""The values and the samples of a frame, which is two spectra."""

_LATIN = ("<blank>", *(f"<unused_{n}>" for n in range(1, 32)), *map(chr, range(32, 256)))
_KATAKANA = tuple(map(chr, range(0x30A1, 0x30FD)))
_ALPHABETS = {len(each): Alphabet(each, 0, " ") for each in (_LATIN, _LATIN + _KATAKANA)}
"""The CTC alphabets by size, since no file but the NAR ones lists the symbols."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """The encoder's sizes. Defaults are the published ones, which older CrispASR files omit."""

    layers: int = 16
    width: int = 1024
    heads: int = 8
    hidden_factor: int = 4
    kernel: int = 15
    convolution_factor: int = 2
    attention_block: int = 200
    longest_distance: int = 512
    symbols: int = 348
    feedback_layer: int = may_be_zero(0)
    """The block whose CTC posteriors are fed back, or zero for the middle one."""
    tapped: tuple[int, ...] = may_be_zero(())
    """The layers that the projector reads beside the last."""
    has_projector: bool = True
    window: int = 15
    downsampling: int = 5
    projector_layers: int = 2
    projector_width: int = 1024
    projector_heads: int = 16
    projector_hidden: int = 4096
    projector_epsilon: float = 1e-12
    output_width: int = 2048

    def __post_init__(self) -> None:
        if self.attention_block > self.longest_distance:
            raise ValueError(f"blocks of {self.attention_block} outrun the table of distances")
        if self.window % self.downsampling:
            raise ValueError(f"a window of {self.window} does not divide by {self.downsampling}")
        if (last := max((self.feedback_layer, *self.tapped))) > self.layers:
            raise ValueError(f"layer {last} is not among the {self.layers}")

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def encoder_width(self) -> int:
        return self.width * (len(set(self.tapped)) + 1)

    @property
    def queries(self) -> int:
        return self.window // self.downsampling


def _block(config: Config, parameters: Parameters) -> ConformerBlock:
    shape = BlockShape(
        config.width,
        config.heads,
        config.hidden_factor * config.width,
        attention_biases="out",
        may_join_kv=True,
        attention_window=config.attention_block,
    )
    centre, reach = config.longest_distance, config.attention_block - 1
    table = parameters.stored(
        "attn.rel_pos_emb.weight", (2 * centre + 1, shape.head_size), Role.ARRAY
    )
    # Only the distances within a block are kept. Granite counts them from the key to the query.
    in_reach = table.part(centre - reach, centre + reach + 1).floats()
    positions = ShawPositions(np.ascontiguousarray(in_reach[::-1]), reach)
    convolution = ConvolutionShape(config.convolution_factor * config.width, config.kernel, True)
    return ConformerBlock(shape, convolution, positions, parameters)


class QFormerBlock:
    def __init__(self, config: Config, parameters: Parameters) -> None:
        shape = BlockShape(config.projector_width, config.projector_heads, config.projector_hidden)
        self.self_attention = SelfAttention(shape, parameters / "self_attn")
        self.cross_attention = CrossAttention(
            shape, parameters / "cross_attn", config.encoder_width
        )
        self.feed_forward = FeedForward(shape.width, shape.hidden, ops.gelu, parameters / "ffn")
        self.norms = {
            name: parameters.norm(f"norm_{name}", shape.width, config.projector_epsilon)
            for name in ("self_attn", "cross_attn", "ffn")
        }

    def __call__(self, x: Tensor, frames: Tensor) -> Tensor:
        x = ops.layer_norm(x + self.self_attention(x), self.norms["self_attn"])
        x = ops.layer_norm(x + self.cross_attention(x, frames), self.norms["cross_attn"])
        return ops.layer_norm(x + self.feed_forward(x), self.norms["ffn"])


def _in_whole_windows(x: Tensor, window: int) -> Tensor:
    """The frames with one segment a window. Zeros fill a clip's last, and are attended to too."""
    rows = np.arange(x.rows, dtype=np.int32)
    clips = np.split(rows, np.cumsum(x.segments)[:-1])
    table = np.concatenate(
        [np.pad(clip, (0, -len(clip) % window), constant_values=PADDING) for clip in clips]
    )
    return ops.lookup(x, table, (window,) * (len(table) // window))


class Projector:
    """The Q-Former, in which a few learnt queries sum up each window of frames."""

    def __init__(self, config: Config, parameters: Parameters) -> None:
        width, blocks = config.projector_width, parameters / "qformer.blocks"
        self.window = config.window
        self.queries = parameters.array("query", 1, config.queries, width)[0]
        self.query_norm = parameters.norm("query_norm", width, config.projector_epsilon)
        self.blocks = [QFormerBlock(config, blocks / n) for n in range(config.projector_layers)]
        self.out = parameters.linear("linear", config.output_width, width)

    def __call__(self, encoded: Tensor) -> Tensor:
        frames = _in_whole_windows(encoded, self.window)
        count, windows = len(self.queries), len(frames.segments)
        x = ops.layer_norm(ops.constant(self.queries), self.query_norm)
        x = ops.lookup(x, np.tile(np.arange(count, dtype=np.int32), windows), (count,) * windows)
        for block in self.blocks:
            x = block(x, frames)
        clips = (count * math.ceil(rows / self.window) for rows in encoded.segments)
        return ops.linear(x.regrouped(clips), self.out)


class Granite(Encoder):
    shortest = BANK.fft_size // 2 + 1  # The reference reflects half an FFT at each end.

    def __init__(self, config: Config, parameters: Parameters) -> None:
        width, encoder = config.width, parameters / "enc"
        self.config, self.depth = config, config.layers
        self.alphabet = _ALPHABETS.get(config.symbols)
        self.feedback_layer = config.feedback_layer or config.layers // 2
        self.input = encoder.linear("input_linear", width, FEATURES)
        self.blocks = [_block(config, encoder / "blocks" / n) for n in range(config.layers)]
        self.head = encoder.linear("ctc_proj", config.symbols, width)
        self.feedback = encoder.linear("ctc_bypass", width, config.symbols)
        self.projector = Projector(config, parameters / "proj") if config.has_projector else None
        # Blocks and projector windows meet only every 12 s, which is thus the least context. Work
        # grows in step with length, so long windows waste least.
        alignment = FRAME * math.lcm(config.attention_block, config.window)
        seconds = max(120, 4 * alignment / SAMPLE_RATE)
        self.windowing = Windowing(alignment, length=seconds, one_pass=seconds)

    def grid(self, layer: Layer) -> Grid:
        config = self.config
        if layer == "output" and self.projector:
            return Grid(FRAME * config.window, config.queries, FRAME * config.downsampling)
        return Grid(FRAME)

    def features(self, samples: Floats) -> Floats:
        return paired(log_mel(samples, BANK, WINDOW_SIZE, HOP, drop_last=False))

    def forward(self, x: Tensor) -> States:
        x = ops.linear(x, self.input)
        layers = [x]
        yield 0, x
        for number, block in enumerate(self.blocks, 1):
            x = block(x)
            if number == self.feedback_layer:
                x = x + ops.linear(ops.softmax(ops.linear(x, self.head)), self.feedback)
            layers.append(x)
            yield number, x
        encoded = ops.join([*(layers[n] for n in sorted(set(self.config.tapped))), x])
        yield "encoder", encoded
        if self.alphabet:
            yield "ctc", ops.linear(x, self.head)
        yield "output", self.projector(encoded) if self.projector else encoded
