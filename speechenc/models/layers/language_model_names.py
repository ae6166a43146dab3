"""The names of a `LanguageModel`'s settings and tensors in each kind of file."""

from speechenc.models.dialect import Dialect, Key, Names, keys_under, leading_size
from speechenc.store.model_file import ARCHITECTURE

CHECKPOINT_KEYS = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "key_heads": "num_key_value_heads",
    "head_size": "head_dim",
    "hidden": "intermediate_size",
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings",
    "epsilon": "rms_norm_eps",
    "rotary_base": "rope_parameters.rope_theta|rope_theta",
}
CRISPASR_KEYS = {
    "layers": "n_layers",
    "width": "d_model",
    "heads": "n_heads",
    "key_heads": "n_kv_heads",
    "head_size": "head_dim",
    "hidden": "ff_dim",
    "vocabulary": "vocab_size",
    "epsilon": "rms_norm_eps",
    "rotary_base": "rope_theta",
}
TRANSCRIBE_CPP_KEYS = CRISPASR_KEYS | {
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "context": "max_position_embeddings",
    "tied": "tie_word_embeddings",
}

CHECKPOINT_TENSORS = {
    "dec": "",
    "token_embd": "embed_tokens",
    "blocks": "layers",
    "norm_attn": "input_layernorm",
    "attn": "self_attn",
    "norm_ffn": "post_attention_layernorm",
    "ffn": "mlp",
    **{name: f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")},
    "output_norm": "norm",
    "dec.output": "lm_head",
}
LLAMA_CPP_TENSORS = {
    "dec": "",
    "blocks": "blk",
    "norm_attn": "attn_norm",
    **{f"attn.{name}": f"attn_{name}" for name in ("q", "k", "v", "q_norm", "k_norm")},
    "attn.o": "attn_output",
    "norm_ffn": "ffn_norm",
    **{f"ffn.{name}": f"ffn_{name}" for name in ("gate", "up", "down")},
}


def llama_cpp_keys(architecture: str) -> dict[str, Key]:
    return keys_under(
        f"{architecture}.",
        layers="block_count",
        width="embedding_length",
        heads="attention.head_count",
        key_heads="attention.head_count_kv",
        head_size="attention.key_length|rope.dimension_count",
        hidden="feed_forward_length",
        context="context_length",
        epsilon="attention.layer_norm_rms_epsilon",
        rotary_base="rope.freq_base",
    ) | {"vocabulary": lambda file: leading_size(file, "token_embd.weight")}


def llama_cpp_partner(architecture: str, **keys: Key) -> Dialect:
    """The dialect of llama.cpp's text model, which lies beside the `mmproj` file."""
    names = Names(llama_cpp_keys(architecture) | keys, LLAMA_CPP_TENSORS)
    return Dialect("llama.cpp", {ARCHITECTURE: architecture}, Names({}), decoder=names)
