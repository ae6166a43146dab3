"""The Llama-style language model that reads audio embeddings: that of Qwen3-ASR and Granite."""

from dataclasses import dataclass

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
    """Qwen3's RMS norm on each head of the queries and keys."""
    adjacent_pairs: bool = False
    """llama.cpp reorders some models' queries and keys so that RoPE turns neighbours."""
    embedding_scale: float = 1.0
    attention_scale: float = 0.0
    """Zero for the usual one."""
    residual_scale: float = 1.0
    logit_divisor: float = 1.0


class LanguageBlock:
    def __init__(self, config: LanguageModelConfig, parameters: Parameters) -> None:
        width, size = config.width, config.head_size
        self.sizes = {"q": config.heads * size, **dict.fromkeys("kv", config.key_heads * size)}
        self.attention_norm, self.feed_forward_norm = (
            parameters.norm(name, width, config.epsilon, bias=False)
            for name in ("norm_attn", "norm_ffn")
        )
        attention, feed_forward = parameters / "attn", parameters / "ffn"
        self.qkv = attention.stack(self.sizes, width, biased=False)
        self.head_norms = [
            attention.norm(name, size, config.epsilon, bias=False)
            for name in (("q_norm", "k_norm") if config.head_norms else ())
        ]
        self.out = attention.linear("o", width, self.sizes["q"], bias=False)
        self.up_and_gate = feed_forward.stack(
            dict.fromkeys(("up", "gate"), config.hidden), width, False
        )
        self.down = feed_forward.linear("down", width, config.hidden, bias=False)


class LanguageModel:
    def __init__(self, config: LanguageModelConfig, parameters: Parameters) -> None:
        self.config, decoder = config, parameters / "dec"
        shape = (config.vocabulary, config.width)
        is_tied = config.tied or not decoder.has("output.weight")
        self.head = decoder.linear("token_embd" if is_tied else "output", *shape, bias=False)
        self.embeddings = decoder.stored("token_embd.weight", shape, Role.MATRIX)
        self.blocks = [LanguageBlock(config, decoder / "blocks" / n) for n in range(config.layers)]
        self.final_norm = decoder.norm("output_norm", config.width, config.epsilon, bias=False)
