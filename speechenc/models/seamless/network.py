"""w2v-BERT 2.0, and SeamlessM4T's speech encoder around it: a conformer and a length adaptor.

Seamless Communication, "SeamlessM4T: Massively Multilingual & Multimodal Machine Translation" and,
for its second version, "Seamless: Multilingual Expressive and Streaming Speech Translation", 2023.
"""

from dataclasses import dataclass

from speechenc.arrays import Floats
from speechenc.audio import kaldi
from speechenc.audio.spectral import paired
from speechenc.audio.windows import Windowing
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Matrix
from speechenc.models.character_head import CharacterHeadConfig
from speechenc.models.dialect import may_be_zero
from speechenc.models.family import Encoder, Grid, States
from speechenc.models.layers.conformer import (
    ConformerBlock,
    ConvolutionShape,
    ShawPositions,
    SinusoidPositions,
)
from speechenc.models.layers.transformer import (
    BlockShape,
    FeedForward,
    Positions,
    Transform,
    TransformerBlock,
    through,
)
from speechenc.models.parameters import Parameters
from speechenc.results import Layer

BANDS = 80
FRAME_PERIOD = 2 * kaldi.HOP


@dataclass(frozen=True)
class Config(CharacterHeadConfig):
    layers: int
    width: int
    heads: int
    hidden: int
    epsilon: float = 1e-5
    kernel: int = 31
    causal: bool = True
    """The second conformer's convolution: it only looks back, and a layer norm follows it."""
    positions: str = "relative_key"
    """Shaw's learnt keys, or `relative` for the first conformer's sinusoids."""
    left_reach: int = may_be_zero(64)
    right_reach: int = may_be_zero(8)
    """The distances in frames beyond which learnt keys no longer differ."""
    expansion: bool = False
    """Whether half of a feed-forward layer is added before the adaptor."""
    adaptor_layers: int = may_be_zero(0)
    adaptor_kernel: int = 8
    adaptor_stride: int = 8
    adaptor_width: int = may_be_zero(0)
    """What the states are projected to before the adaptor, if anything."""


def _positions(config: Config, shape: BlockShape, parameters: Parameters) -> Positions:
    if config.positions == "relative":
        return SinusoidPositions(shape, parameters)
    if config.positions != "relative_key":
        raise ValueError(f"{config.positions!r:.40} positions are not supported")
    distances = config.left_reach + 1 + config.right_reach
    table = parameters.array("rel_pos_emb.weight", distances, shape.head_size)
    return ShawPositions(table, config.left_reach)


class AdaptorBlock(TransformerBlock):
    """A transformer block whose attention and residual path each begin by pooling frames."""

    def __init__(self, config: Config, width: int, parameters: Parameters) -> None:
        shape = BlockShape(width, config.heads, config.hidden, config.epsilon, activation=ops.relu)
        super().__init__(shape, parameters)
        self.stride = config.adaptor_stride
        if self.stride > config.adaptor_kernel:
            raise ValueError(f"an adaptor stride of {self.stride} would skip frames")
        self.residual_norm = parameters.norm("norm_residual", width, config.epsilon)
        self.residual_pool, self.attention_pool = (
            parameters.convolution(name, 2 * width, width, config.adaptor_kernel)
            for name in ("pool_residual", "pool_attn")
        )

    def _pooled(self, x: Tensor, pool: Matrix) -> Tensor:
        return ops.glu(ops.convolve(x, pool, self.stride, (self.stride // 2, self.stride // 2)))

    def __call__(self, x: Tensor) -> Tensor:
        residual = self._pooled(ops.layer_norm(x, self.residual_norm), self.residual_pool)
        x = self._pooled(ops.layer_norm(x, self.attention_norm), self.attention_pool)
        x = residual + self.attention(x)
        return x + self.feed_forward(ops.layer_norm(x, self.feed_forward_norm))


def _adaptor(config: Config, parameters: Parameters) -> list[Transform]:
    """The steps from the conformer's states to the output."""
    steps: list[Transform] = []
    if config.expansion:
        expand = FeedForward(config.width, config.hidden, ops.relu, parameters / "expand")
        steps.append(lambda x: x + 0.5 * expand(x))
    width = config.adaptor_width or config.width
    if config.adaptor_width:
        projection = parameters.linear("proj", width, config.width)
        norm = parameters.norm("proj_norm", width, config.epsilon)
        steps.append(lambda x: ops.layer_norm(ops.linear(x, projection), norm))
    blocks = parameters / "blocks"
    return steps + [AdaptorBlock(config, width, blocks / n) for n in range(config.adaptor_layers)]


def _fewest_samples(config: Config) -> int:
    frames, stride = 1, config.adaptor_stride
    for _ in range(config.adaptor_layers):
        frames = max(1, (frames - 1) * stride + config.adaptor_kernel - stride // 2 * 2)
    return kaldi.FRAME + (2 * frames - 1) * kaldi.HOP


class W2vBert(Encoder):
    def __init__(self, config: Config, parameters: Parameters) -> None:
        width, encoder = config.width, parameters / "enc"
        self.depth = config.layers
        self.projection_norm = encoder.norm("proj_norm", 2 * BANDS, config.epsilon)
        self.projection = encoder.linear("proj", width, 2 * BANDS)
        shape = BlockShape(width, config.heads, config.hidden, config.epsilon)
        convolution = ConvolutionShape(
            width, config.kernel, causal=config.causal, layer_norm=config.causal
        )
        self.blocks = [
            ConformerBlock(shape, convolution, _positions(config, shape, block / "attn"), block)
            for block in (encoder / "blocks" / n for n in range(self.depth))
        ]
        self.adaptor = _adaptor(config, parameters / "adaptor")
        self.shortest = _fewest_samples(config)
        self.windowing = Windowing(FRAME_PERIOD * config.adaptor_stride**config.adaptor_layers)
        self.output_width = config.adaptor_width or width
        self.alphabet = config.alphabet()
        symbols = len(config.symbols)
        self.head = parameters.linear("ctc", symbols, self.output_width) if symbols else None

    def grid(self, layer: Layer) -> Grid:
        return Grid(self.windowing.alignment if layer in ("output", "ctc") else FRAME_PERIOD)

    def features(self, samples: Floats) -> Floats:
        return paired(kaldi.standardised(kaldi.filter_bank(samples, BANDS)))

    def forward(self, x: Tensor) -> States:
        x = ops.linear(ops.layer_norm(x, self.projection_norm), self.projection)
        x = self._after_blocks((yield from through(self.blocks, x)))
        yield "encoder", x
        for step in self.adaptor:
            x = step(x)
        yield "output", x
        if self.head:
            yield "ctc", ops.linear(x, self.head)

    def _after_blocks(self, x: Tensor) -> Tensor:
        return x


class Seamless(W2vBert):
    """w2v-BERT with a norm after the conformer, and another after the adaptor."""

    def __init__(self, config: Config, parameters: Parameters) -> None:
        super().__init__(config, parameters)
        self.final_norm = parameters.norm("enc.final_norm", config.width, config.epsilon)
        output_norm = parameters.norm("adaptor.final_norm", self.output_width, config.epsilon)
        self.adaptor.append(lambda x: ops.layer_norm(x, output_norm))

    def _after_blocks(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.final_norm)
