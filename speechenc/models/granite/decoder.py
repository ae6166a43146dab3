"""Granite's language model: its settings, and its names in each dialect that holds it."""

from dataclasses import dataclass

from speechenc.models.dialect import Names, may_be_zero, setting
from speechenc.models.language_model import LanguageModelConfig
from speechenc.models.llama_cpp import TENSORS, text_file
from speechenc.store.model_file import ModelFile


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(LanguageModelConfig):
    audio_token: int = may_be_zero(100352)
    """The projector's frames take its place in the prompt."""
    end_token: int = may_be_zero(100257)


def _under(prefix: str, **leaves: str) -> dict[str, str]:
    """With the four factors, which all dialects name as transformers does."""
    leaves |= {
        "vocabulary": "vocab_size",
        "epsilon": "rms_norm_eps",
        "embedding_scale": "embedding_multiplier",
        "attention_scale": "attention_multiplier",
        "residual_scale": "residual_multiplier",
        "logit_divisor": "logits_scaling",
    }
    return {name: prefix + leaf for name, leaf in leaves.items()}


_COUNTS = {
    "layers": "n_layers",
    "heads": "n_heads",
    "key_heads": "n_kv_heads",
    "head_size": "head_dim",
    "rotary_base": "rope_theta",
}
_SIZES = {
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "context": "max_position_embeddings",
}

TRANSCRIBE_CPP = Names(
    {
        **_under("stt.granite.decoder.", **_COUNTS, **_SIZES, tied="tie_word_embeddings"),
        "audio_token": "stt.granite.audio_token_id",
        "end_token": "tokenizer.ggml.eos_token_id",
    }
)

CRISPASR = Names(
    {
        **_under("granite_speech.llm.", **_COUNTS, width="d_model", hidden="ff_dim"),
        "audio_token": "granite_speech.audio_token_index",
        "end_token": "granite_speech.llm.eos_token_id",
    },
    TENSORS,
)

LLAMA_CPP = text_file(
    "granite",
    embedding_scale="granite.embedding_scale",
    attention_scale="granite.attention.scale",
    residual_scale="granite.residual_scale",
    logit_divisor="granite.logit_scale",
    end_token="tokenizer.ggml.eos_token_id",
    adjacent_pairs=lambda _: True,
)


def _head_size(checkpoint: ModelFile) -> object:
    width, heads, size = (
        setting(checkpoint, f"text_config.{key}")
        for key in ("hidden_size", "num_attention_heads", "head_dim")
    )
    return size or width // heads  # Both are checked before this field is read.


def _is_tied(checkpoint: ModelFile) -> bool:
    """A head that is there is used. The two flags may disagree, as they do in `-plus`."""
    names = CHECKPOINT.stored_names("dec.output.weight")
    if any(name in checkpoint.tensors for name in names):
        return False
    if not any(setting(checkpoint, f"{part}tie_word_embeddings") for part in ("", "text_config.")):
        raise checkpoint.error("the tensor lm_head.weight is missing; download it again")
    return True


CHECKPOINT: Names = Names(
    {
        **_under(
            "text_config.",
            **_SIZES,
            layers="num_hidden_layers",
            heads="num_attention_heads",
            key_heads="num_key_value_heads",
            end_token="eos_token_id",
        ),
        "head_size": _head_size,
        "rotary_base": "text_config.rope_parameters.rope_theta|text_config.rope_theta",
        "tied": _is_tied,
        "audio_token": "audio_token_index",
    },
    {
        "dec.token_embd": "embed_tokens",
        "dec.output": "lm_head",
        "dec.output_norm": "norm",
        "dec.blocks": "layers",
        "norm_attn": "input_layernorm",
        **{f"attn.{name}": f"self_attn.{name}_proj" for name in "qkvo"},
        "norm_ffn": "post_attention_layernorm",
        **{f"ffn.{name}": f"mlp.{name}_proj" for name in ("gate", "up", "down")},
    },
    prefixes=("language_model.model.", "language_model.", "model.language_model.", ""),
)
