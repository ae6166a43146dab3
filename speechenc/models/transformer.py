"""The transformer block that all families without convolutions in their blocks share."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass

from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.family import Layer
from speechenc.models.parameters import Parameters

Transform = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class BlockShape:
    width: int
    heads: int
    hidden: int
    epsilon: float = 1e-5
    norm_first: bool = True
    norm_bias: bool = True
    attention_biases: str = "q k v out"
    activation: Transform = ops.gelu
    rotate: Transform | None = None
    """Applied to queries and keys."""

    @property
    def head_size(self) -> int:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} does not make {self.heads} heads")
        return self.width // self.heads


class SelfAttention:
    def __init__(self, shape: BlockShape, parameters: Parameters) -> None:
        width, biased = shape.width, set(shape.attention_biases.split())
        self.head_size, self.rotate = shape.head_size, shape.rotate
        self.qkv = parameters.stack(dict.fromkeys("qkv", width), width, biased - {"out"})
        self.out = parameters.linear("out", width, width, "out" in biased)

    def __call__(self, x: Tensor) -> Tensor:
        queries, keys, values = ops.linear(x, self.qkv).split(x.width, x.width, x.width)
        if self.rotate:
            queries, keys = self.rotate(queries), self.rotate(keys)
        return ops.linear(ops.attention(queries, keys, values, self.head_size), self.out)


class FeedForward:
    def __init__(
        self, width: int, hidden: int, activation: Transform, parameters: Parameters
    ) -> None:
        self.activation = activation
        self.up = parameters.linear("fc1", hidden, width)
        self.down = parameters.linear("fc2", width, hidden)

    def __call__(self, x: Tensor) -> Tensor:
        return ops.linear(self.activation(ops.linear(x, self.up)), self.down)


class TransformerBlock:
    def __init__(self, shape: BlockShape, parameters: Parameters) -> None:
        self.norm_first = shape.norm_first
        self.attention = SelfAttention(shape, parameters / "attn")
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
