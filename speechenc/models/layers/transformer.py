"""The transformer block and its parts. Each maps packed `[rows, width]` to the same shape."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

from speechenc.engines import ops
from speechenc.engines.tensor import Rotary, Segments, Tensor
from speechenc.models.layers.layer_cache import LayerCache
from speechenc.models.parameters import Parameters
from speechenc.results import Layer

Transform = Callable[[Tensor], Tensor]
Positions = Callable[[Tensor], tuple[Tensor, ops.Relative]]
"""Maps queries to those that score content, and the scores of relative positions."""
Bias = Callable[[Tensor], ops.GatedBias]
"""Maps the input of an attention layer to a bias on its scores, in place of `Positions`."""


@dataclass(frozen=True)
class BlockShape:
    width: int
    heads: int
    hidden: int
    epsilon: float = 1e-5
    norm_first: bool = True
    norm_bias: bool = True
    attention_biases: str = "q k v out"
    may_join_kv: bool = False
    """Whether some files hold the key and value matrices as one."""
    activation: Transform = ops.gelu
    rotary: Rotary | None = None
    attention_window: int | None = None
    """Frames attend only within consecutive windows of this length."""

    @property
    def head_size(self) -> int:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} does not make {self.heads} heads")
        return self.width // self.heads


def cut(segments: Segments, length: int) -> Segments:
    """Each segment as runs of `length` rows, of which its last may be shorter."""
    return tuple(min(length, rows - first) for rows in segments for first in range(0, rows, length))


class SelfAttention:
    def __init__(
        self,
        shape: BlockShape,
        parameters: Parameters,
        positions: Positions | None = None,
        bias: Bias | None = None,
    ) -> None:
        self.shape, self.head_size, self.positions = shape, shape.head_size, positions
        self.bias = bias
        width, biased = shape.width, set(shape.attention_biases.split())
        is_joined = shape.may_join_kv and parameters.has("kv.weight")
        sizes = {"q": width, "kv": 2 * width} if is_joined else dict.fromkeys("qkv", width)
        self.qkv = parameters.stack(sizes, width, biased - {"out"})
        self.out = parameters.linear("out", width, width, "out" in biased)

    def __call__(self, x: Tensor, cache: LayerCache | None = None) -> Tensor:
        joined, window = ops.linear(x, self.qkv), self.shape.attention_window
        if window:
            joined = joined.regrouped(cut(x.segments, window))
        queries, keys, values = joined.split(x.width, x.width, x.width)
        if rotary := self.shape.rotary:
            index = cache.index if cache else None
            queries, keys = ops.rope(queries, rotary, index), ops.rope(keys, rotary, index)
        if cache:
            return ops.linear(cache.attend(queries, keys, values), self.out)
        relative: ops.Relative | ops.GatedBias | None = self.bias(x) if self.bias else None
        if self.positions:
            queries, relative = self.positions(queries)
        # Within windows attention is cheap, so nothing would be gained by rounding it.
        mixed = ops.attention(queries, keys, values, self.head_size, relative, coarse=not window)
        return ops.linear(mixed.regrouped(x.segments), self.out)


class FeedForward:
    def __init__(
        self,
        width: int,
        hidden: int,
        activation: Transform,
        parameters: Parameters,
        gated: bool = False,
    ) -> None:
        self.activation = activation
        self.up = parameters.linear("fc1", 2 * hidden if gated else hidden, width)
        self.down = parameters.linear("fc2", width, hidden)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.linear(self.activation(ops.linear(x, self.up)), self.down)


class TransformerBlock:
    def __init__(self, shape: BlockShape, parameters: Parameters, bias: Bias | None = None) -> None:
        self.norm_first = shape.norm_first
        self.attention = SelfAttention(shape, parameters / "attn", bias=bias)
        self.feed_forward = FeedForward(
            shape.width, shape.hidden, shape.activation, parameters / "ffn"
        )
        self.attention_norm, self.feed_forward_norm = (
            parameters.norm(name, shape.width, shape.epsilon, shape.norm_bias)
            for name in ("norm_attn", "norm_ffn")
        )

    def __call__(self, x: Tensor) -> Tensor:
        if self.norm_first:
            x = x + self.attention(ops.layer_norm(x, self.attention_norm))
            return x + self.feed_forward(ops.layer_norm(x, self.feed_forward_norm))
        x = ops.layer_norm(x + self.attention(x), self.attention_norm)
        return ops.layer_norm(x + self.feed_forward(x), self.feed_forward_norm)


def through(
    blocks: Iterable[Transform], x: Tensor
) -> Generator[tuple[Layer, Tensor], None, Tensor]:
    """Yield the input as layer 0 and each block's output under its number; return the last."""
    yield 0, x
    for number, block in enumerate(blocks, 1):
        x = block(x)
        yield number, x
    return x
