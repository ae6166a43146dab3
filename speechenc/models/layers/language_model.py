"""A Llama-style language model, which reads audio embeddings as a part of its prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import ops
from speechenc.engines.tensor import Rotary, Tensor
from speechenc.models.layers.layer_cache import LayerCache
from speechenc.models.parameters import Parameters, Role


@dataclass(frozen=True, kw_only=True)
class LanguageModelConfig:
    layers: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    hidden: int
    vocabulary: int
    context: int = 4096
    epsilon: float = 1e-5
    rotary_base: float = 10000.0
    tied: bool = False
    """Whether the token embeddings are also the output head, whatever else the file holds."""
    head_norms: bool = False
    """Whether each head of the queries and keys has an RMS norm."""
    adjacent_pairs: bool = False
    """Whether RoPE turns neighbouring values, as in files that llama.cpp has reordered."""
    embedding_scale: float = 1.0
    attention_scale: float = 0.0
    """What attention scores are multiplied by, or zero for `head_size ** -0.5`."""
    residual_scale: float = 1.0
    logit_divisor: float = 1.0


class LanguageBlock:
    def __init__(self, config: LanguageModelConfig, parameters: Parameters) -> None:
        self.config, width, size = config, config.width, config.head_size
        self.rotary = Rotary(size, size, config.rotary_base, halves=not config.adjacent_pairs)
        self.sizes = {"q": config.heads * size, **dict.fromkeys("kv", config.key_heads * size)}
        self.attention_norm = parameters.norm("norm_attn", width, config.epsilon, bias=False)
        self.feed_forward_norm = parameters.norm("norm_ffn", width, config.epsilon, bias=False)
        attention, feed_forward = parameters / "attn", parameters / "ffn"
        self.qkv = attention.stack(self.sizes, width, biased=False)
        self.head_norms = {}
        for name in ("q", "k") if config.head_norms else ():
            norm = attention.norm(f"{name}_norm", size, config.epsilon, bias=False)
            self.head_norms[name] = replace(norm, gain=np.resize(norm.gain, self.sizes[name]))
        self.out = attention.linear("o", width, self.sizes["q"], bias=False)
        halves = {"up": config.hidden, "gate": config.hidden}
        self.up_and_gate = feed_forward.stack(halves, width, biased=False)
        self.down = feed_forward.linear("down", width, config.hidden, bias=False)

    def _positioned(self, name: str, x: Tensor, cache: LayerCache) -> Tensor:
        if self.head_norms:
            x = ops.rms_norm(x, self.head_norms[name], groups=x.width // self.config.head_size)
        return ops.rope(x, self.rotary, cache.index)

    def __call__(self, x: Tensor, cache: LayerCache) -> Tensor:
        config = self.config
        joined = ops.linear(ops.rms_norm(x, self.attention_norm), self.qkv)
        queries, keys, values = joined.split(*self.sizes.values())
        queries, keys = self._positioned("q", queries, cache), self._positioned("k", keys, cache)
        mixed = cache.attend(queries, keys, values, config.attention_scale)
        x = x + config.residual_scale * ops.linear(mixed, self.out)
        hidden = ops.swiglu(ops.linear(ops.rms_norm(x, self.feed_forward_norm), self.up_and_gate))
        return x + config.residual_scale * ops.linear(hidden, self.down)


class LanguageModel:
    def __init__(self, config: LanguageModelConfig, parameters: Parameters) -> None:
        self.config, decoder = config, parameters / "dec"
        self.depth = config.layers
        self.key_heads, self.head_size = config.key_heads, config.head_size
        shape = (config.vocabulary, config.width)
        is_tied = config.tied or not decoder.has("output.weight")
        self.head = decoder.linear("token_embd" if is_tied else "output", *shape, bias=False)
        self.embeddings = decoder.stored("token_embd.weight", shape, Role.MATRIX)
        self.blocks = [LanguageBlock(config, decoder / "blocks" / n) for n in range(config.layers)]
        self.final_norm = decoder.norm("output_norm", config.width, config.epsilon, bias=False)

    def embed(self, tokens: Sequence[int], positions: Indices | None = None) -> Floats:
        return self.embeddings.rows(tokens)

    def around(self, before: Sequence[int], audio: Floats, after: Sequence[int]) -> Floats:
        """`[rows, width]`: an embedded prompt, with the audio's embeddings in the middle."""
        return np.concatenate([self.embed(before), audio, self.embed(after)])

    def source_keys(self, frames: Tensor) -> list[tuple[Tensor, Tensor]]:
        return []

    def forward(self, x: Tensor, caches: Sequence[LayerCache]) -> Tensor:
        x = self.config.embedding_scale * x
        for block, cache in zip(self.blocks, caches, strict=True):
            x = block(x, cache)
        return x

    def logits(self, x: Tensor) -> Tensor:
        logits = ops.linear(ops.rms_norm(x, self.final_norm), self.head)
        return logits * (1 / self.config.logit_divisor)
