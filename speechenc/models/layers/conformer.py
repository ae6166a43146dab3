"""The conformer block, and two kinds of relative position.

Gulati et al., "Conformer: Convolution-augmented Transformer for Speech Recognition", 2020.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.layers.transformer import BlockShape, FeedForward, Positions, SelfAttention
from speechenc.models.parameters import Parameters, Role


@dataclass(frozen=True)
class ConvolutionShape:
    inner: int
    kernel: int
    bias: bool = False
    """Of the two pointwise convolutions."""
    causal: bool = False
    layer_norm: bool = False
    """Whether a layer norm takes the place of the batch norm."""
    depthwise_bias: bool = False


class ShawPositions:
    """A learnt key for each distance, shared by the heads (Shaw et al., 2018).

    Row `origin + j - i` of the table belongs to query `i` and key `j`, clipped to the table.
    """

    def __init__(self, table: Floats, origin: int) -> None:
        self.table, self.origin = table, origin

    def __call__(self, queries: Tensor) -> tuple[Tensor, ops.Relative]:
        return queries, ops.Relative(queries, ops.constant(self.table), self.origin)


@lru_cache(maxsize=1)  # All blocks share one table.
def _distance_sinusoids(longest: int, width: int) -> Tensor:
    """`[2 * longest - 1, width]` sinusoids. Row `longest - 1 + j - i` encodes `i - j`."""
    rates = np.exp(np.arange(0, width, 2, dtype=np.float32) * np.float32(-np.log(10000) / width))
    angles = np.arange(longest - 1, -longest, -1, dtype=np.float32)[:, None] * rates
    return ops.constant(np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, width))


class SinusoidPositions:
    """Projected sinusoids of the distance, with two learnt query biases (Transformer-XL)."""

    def __init__(self, shape: BlockShape, parameters: Parameters) -> None:
        self.projection = parameters.linear("pos", shape.width, shape.width, bias=False)
        self.content_bias = parameters.array("bias_u", shape.heads, shape.head_size).ravel()
        self.position_bias = parameters.array("bias_v", shape.heads, shape.head_size).ravel()

    def __call__(self, queries: Tensor) -> tuple[Tensor, ops.Relative]:
        longest = max(queries.segments)
        keys = ops.linear(_distance_sinusoids(longest, queries.width), self.projection)
        relative = ops.Relative(queries + self.position_bias, keys, longest - 1)
        return queries + self.content_bias, relative


@np.errstate(all="ignore")  # Damaged statistics give frames that are refused as not finite.
def _folded_batch_norm(parameters: Parameters, width: int) -> tuple[Floats, Floats]:
    """A batch norm as a `[width]` gain and shift. Some files hold them folded already."""
    gain, shift = parameters.array("weight", width, role=Role.GAIN), parameters.array("bias", width)
    if not (parameters.has("running_mean") or parameters.has("running_var")):
        return gain, shift
    variance = parameters.array("running_var", width, role=Role.GAIN)
    gain = np.divide(gain, np.sqrt(variance + np.float32(1e-5)), dtype=np.float32)
    return gain, shift - parameters.array("running_mean", width) * gain


class ConvolutionModule:
    def __init__(self, block: BlockShape, shape: ConvolutionShape, parameters: Parameters) -> None:
        inner, kernel, bias = shape.inner, shape.kernel, shape.bias
        self.padding = (kernel - 1, 0) if shape.causal else (kernel // 2, (kernel - 1) // 2)
        self.widen = parameters.convolution("pointwise1", 2 * inner, block.width, 1, bias=bias)
        self.depthwise = parameters.depthwise("depthwise", inner, kernel)
        self.bias = parameters.array("depthwise.bias", inner) if shape.depthwise_bias else None
        self.norm = parameters.norm("ln", inner, block.epsilon) if shape.layer_norm else None
        if not self.norm:
            self.gain, self.shift = _folded_batch_norm(parameters / "bn", inner)
        self.narrow = parameters.convolution("pointwise2", block.width, inner, 1, bias=bias)

    def __call__(self, x: Tensor) -> Tensor:
        x = ops.convolve_depthwise(ops.glu(ops.linear(x, self.widen)), self.depthwise, self.padding)
        x = x if self.bias is None else x + self.bias
        x = ops.layer_norm(x, self.norm) if self.norm else x * self.gain + self.shift
        return ops.linear(ops.silu(x), self.narrow)


class ConformerBlock:
    def __init__(
        self,
        shape: BlockShape,
        convolution: ConvolutionShape,
        positions: Positions,
        parameters: Parameters,
    ) -> None:
        self.norms = {
            name: parameters.norm(f"norm_{name}", shape.width, shape.epsilon)
            for name in ("ff1", "attn", "conv", "ff2", "post")
        }
        self.first = FeedForward(shape.width, shape.hidden, ops.silu, parameters / "ff1")
        self.attention = SelfAttention(shape, parameters / "attn", positions)
        self.convolution = ConvolutionModule(shape, convolution, parameters / "conv")
        self.second = FeedForward(shape.width, shape.hidden, ops.silu, parameters / "ff2")

    def __call__(self, x: Tensor) -> Tensor:
        x = x + 0.5 * self.first(ops.layer_norm(x, self.norms["ff1"]))
        x = x + self.attention(ops.layer_norm(x, self.norms["attn"]))
        x = x + self.convolution(ops.layer_norm(x, self.norms["conv"]))
        x = x + 0.5 * self.second(ops.layer_norm(x, self.norms["ff2"]))
        return ops.layer_norm(x, self.norms["post"])
