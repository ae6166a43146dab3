"""A transformer decoder that cross-attends to an encoder's frames."""

from collections.abc import Sequence

from speechenc.arrays import Floats, Indices
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.layers.layer_cache import LayerCache
from speechenc.models.layers.transformer import BlockShape, FeedForward, SelfAttention
from speechenc.models.parameters import Parameters, Role


class CrossAttention:
    def __init__(
        self, shape: BlockShape, parameters: Parameters, source_width: int | None = None
    ) -> None:
        width, biased = shape.width, set(shape.attention_biases.split())
        self.width, self.head_size = width, shape.head_size
        self.query = parameters.linear("q", width, width, "q" in biased)
        self.key_value = parameters.stack(
            {"k": width, "v": width}, source_width or width, biased & {"k", "v"}
        )
        self.out = parameters.linear("out", width, width, "out" in biased)

    def keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = ops.linear(source, self.key_value).split(self.width, self.width)
        return keys, values

    def __call__(self, x: Tensor, source: Tensor | LayerCache) -> Tensor:
        queries = ops.linear(x, self.query)
        if isinstance(source, LayerCache):
            return ops.linear(source.attend_to_source(queries), self.out)
        mixed = ops.attention(queries, *self.keys_and_values(source), self.head_size)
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

    def __call__(self, x: Tensor, cache: LayerCache) -> Tensor:
        x = x + self.self_attention(ops.layer_norm(x, self.norms["self"]), cache)
        x = x + self.cross_attention(ops.layer_norm(x, self.norms["cross"]), cache)
        return x + self.feed_forward(ops.layer_norm(x, self.norms["ffn"]))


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
        head: str = "token_embd",
    ) -> None:
        """`positions` is a `[most tokens, width]` table, added to the scaled token embeddings."""
        decoder = parameters / "dec"
        self.depth, self.key_heads, self.head_size = layers, shape.heads, shape.head_size
        self.positions, self.embedding_scale = positions, embedding_scale
        table = (vocabulary, shape.width)
        self.head = decoder.linear(head, *table, bias=False)
        self.embeddings = decoder.stored("token_embd.weight", table, Role.MATRIX)
        self.blocks = [DecoderBlock(shape, decoder / "blocks" / n, gated) for n in range(layers)]
        self.final_norm = decoder.norm("final_norm", shape.width, shape.epsilon, shape.norm_bias)

    def embed(self, tokens: Sequence[int], positions: Indices | None = None) -> Floats:
        rows = self.embeddings.rows(tokens) * self.embedding_scale
        if self.positions is not None:
            rows += self.positions[slice(len(rows)) if positions is None else positions]
        return rows

    def source_keys(self, frames: Tensor) -> list[tuple[Tensor, Tensor]]:
        return [block.cross_attention.keys_and_values(frames) for block in self.blocks]

    def forward(self, x: Tensor, caches: Sequence[LayerCache]) -> Tensor:
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache)
        return x

    def logits(self, x: Tensor) -> Tensor:
        return ops.linear(ops.layer_norm(x, self.final_norm), self.head)
