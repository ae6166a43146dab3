"""Granite's language model: its settings, and its names in each GGUF dialect that holds it."""

from dataclasses import dataclass, replace

from speechenc.models.dialect import Names, keys_under, leading_size, may_be_zero
from speechenc.models.layers.language_model import LanguageModelConfig
from speechenc.models.layers.language_model_names import (
    CRISPASR_KEYS,
    LLAMA_CPP_TENSORS,
    TRANSCRIBE_CPP_KEYS,
    llama_cpp_partner,
)

GRANITE_3 = range(49_000, 50_000)
"""The size of its vocabulary, by which it is told from 4.x."""


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(LanguageModelConfig):
    audio_token: int = may_be_zero(100352)
    """Only for transcribe.cpp, which puts the projector's frames in its place."""
    end_token: int = may_be_zero(100257)


FACTOR_KEYS = {
    "embedding_scale": "embedding_multiplier",
    "attention_scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_divisor": "logits_scaling",
}
"""As transformers names them, which all but llama.cpp follow."""

TRANSCRIBE_CPP = Names(
    {
        **keys_under("stt.granite.decoder.", **TRANSCRIBE_CPP_KEYS, **FACTOR_KEYS),
        "audio_token": "stt.granite.audio_token_id",
        "end_token": "tokenizer.ggml.eos_token_id",
    }
)

CRISPASR = Names(
    {
        **keys_under("granite_speech.llm.", **CRISPASR_KEYS, **FACTOR_KEYS),
        "audio_token": "granite_speech.audio_token_index",
        "end_token": "granite_speech.llm.eos_token_id",
    },
    LLAMA_CPP_TENSORS,
)

_LLAMA_CPP = llama_cpp_partner(
    "granite",
    embedding_scale="granite.embedding_scale",
    attention_scale="granite.attention.scale",
    residual_scale="granite.residual_scale",
    logit_divisor="granite.logit_scale",
    end_token="tokenizer.ggml.eos_token_id",
    adjacent_pairs=lambda _: True,
)
LLAMA_CPP = replace(
    _LLAMA_CPP, needs_adapter=lambda file: leading_size(file, "token_embd.weight") in GRANITE_3
)
