"""The decoder that attends to an encoder's frames: that of Moonshine, Whisper and SeamlessM4T."""

from speechenc.arrays import Floats
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.engines.weights import Matrix
from speechenc.models.parameters import Parameters
from speechenc.models.transformer import BlockShape, FeedForward, SelfAttention


class CrossAttention:
    def __init__(
        self, shape: BlockShape, parameters: Parameters, source_width: int | None = None
    ) -> None:
        width, biased = shape.width, set(shape.attention_biases.split())
        self.head_size = shape.head_size
        self.query = parameters.linear("q", width, width, "q" in biased)
        self.key_value = parameters.stack(
            {"k": width, "v": width}, source_width or width, biased & {"k", "v"}
        )
        self.out = parameters.linear("out", width, width, "out" in biased)

    def __call__(self, x: Tensor, source: Tensor) -> Tensor:
        keys, values = ops.linear(source, self.key_value).split(x.width, x.width)
        mixed = ops.attention(ops.linear(x, self.query), keys, values, self.head_size)
        return ops.linear(mixed, self.out)


class DecoderBlock:
    def __init__(self, shape: BlockShape, parameters: Parameters, gated: bool) -> None:
        self.norms = {
            name: parameters.norm(f"norm_{name}", shape.width, shape.epsilon, shape.norm_bias)
            for name in ("self", "cross", "ffn")
        }
        self.self_attention = SelfAttention(shape, parameters / "self_attn")
        self.cross_attention = CrossAttention(shape, parameters / "cross_attn")
        self.feed_forward = FeedForward(
            shape.width, shape.hidden, shape.activation, parameters / "ffn", gated
        )


class TextDecoder:
    def __init__(
        self,
        shape: BlockShape,
        layers: int,
        vocabulary: int,
        parameters: Parameters,
        *,
        positions: Floats | None = None,
        embedding_scale: float = 1.0,
        gated: bool = False,
    ) -> None:
        """`positions` are added to the scaled token embeddings, which are also the output head."""
        decoder = parameters / "dec"
        self.positions, self.embedding_scale = positions, embedding_scale
        self.head: Matrix = decoder.linear("token_embd", vocabulary, shape.width, bias=False)
        self.blocks = [DecoderBlock(shape, decoder / "blocks" / n, gated) for n in range(layers)]
        self.final_norm = decoder.norm("final_norm", shape.width, shape.epsilon, shape.norm_bias)
