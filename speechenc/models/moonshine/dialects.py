"""Moonshine's names in the files of transcribe.cpp and CrispASR, and in checkpoints."""

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import PRESENT, Dialect, Key, Names, keys_under
from speechenc.models.moonshine.network import KERNELS, STRIDES
from speechenc.models.transcribe_cpp import SIZES
from speechenc.store.model_file import ARCHITECTURE


def _transcribe_cpp_keys(side: str) -> dict[str, Key]:
    return {
        **keys_under(f"stt.moonshine.{side}.", **SIZES),
        "rotary_share": "stt.moonshine.partial_rotary_factor",
        "rotary_base": "stt.moonshine.rope_theta",
    }


TRANSCRIBE_CPP = Dialect(
    "transcribe.cpp",
    {ARCHITECTURE: "moonshine", "stt.moonshine.encoder.n_layers": PRESENT},
    encoder=Names(_transcribe_cpp_keys("encoder")),
    decoder=Names(
        {
            **_transcribe_cpp_keys("decoder"),
            "vocabulary": "stt.moonshine.decoder.vocab_size",
            "positions": "stt.moonshine.decoder.max_position_embeddings",
            "start_token": "stt.moonshine.decoder_start_token_id",
            "end_token": "stt.moonshine.eos_token_id",
        }
    ),
    requires={
        "stt.moonshine.encoder.activation": "gelu",
        "stt.moonshine.decoder.activation": "silu",
        "stt.moonshine.decoder.tie_word_embeddings": True,
        "stt.moonshine.attention_bias": False,
        "stt.moonshine.conv_stem.kernel_sizes": list(KERNELS),
        "stt.moonshine.conv_stem.strides": list(STRIDES),
        "stt.moonshine.conv_stem.groupnorm_num_groups": 1,
        "stt.frontend.sample_rate": SAMPLE_RATE,
    },
)


def _crispasr_keys(side: str) -> dict[str, str]:
    return {
        "layers": f"moonshine.{side}.block_count",
        "width": f"moonshine.{side}.embedding_length",
        "heads": f"moonshine.{side}.attention.head_count",
        "hidden": f"moonshine.{side}.feed_forward_length",
        "rotary_share": f"moonshine.{side}.partial_rotary_factor",
        "rotary_base": "moonshine.rope.freq_base",
    }


_CRISPASR_TENSORS = {
    "enc": "encoder",
    "dec": "decoder",
    **{f"conv.{number}": f"conv{number + 1}" for number in range(3)},
    "conv.norm": "groupnorm",
    "token_embd": "embed_tokens",
    "blocks": "layers",
    "norm_attn": "attn_norm",
    "norm_self": "attn_norm",
    "self_attn": "attn",
    "norm_cross": "cross_attn_norm",
    "out": "o",
    "norm_ffn": "ffn_norm",
    "final_norm": "output_norm",
}

CRISPASR = Dialect(
    "CrispASR",
    {ARCHITECTURE: "moonshine", "moonshine.encoder.block_count": PRESENT},
    encoder=Names(_crispasr_keys("encoder"), _CRISPASR_TENSORS),
    decoder=Names(
        {
            **_crispasr_keys("decoder"),
            "vocabulary": "moonshine.vocab_size",
            "start_token": "moonshine.bos_token_id",
            "end_token": "moonshine.eos_token_id",
        },
        _CRISPASR_TENSORS,
    ),
    requires={
        "moonshine.attention.layer_norm_epsilon": float(np.float32(1e-5)),
        **{f"moonshine.encoder.conv{n}.stride": step for n, step in enumerate(STRIDES, 1)},
    },
)


def _checkpoint_keys(side: str) -> dict[str, str]:
    return {
        "layers": f"{side}_num_hidden_layers",
        "width": "hidden_size",
        "heads": f"{side}_num_attention_heads",
        "hidden": "intermediate_size",
        "rotary_share": "rope_parameters.partial_rotary_factor|partial_rotary_factor",
        "rotary_base": "rope_parameters.rope_theta|rope_theta",
    }


_PROJECTIONS = {"q": "q_proj", "k": "k_proj", "v": "v_proj", "out": "o_proj", "ffn": "mlp"}

CHECKPOINT = Dialect(
    "checkpoint",
    {"model_type": "moonshine"},
    encoder=Names(
        _checkpoint_keys("encoder"),
        {
            "enc": "encoder|",  # An encoder that was saved alone has no prefix.
            **{f"conv.{number}": f"conv{number + 1}" for number in range(3)},
            "conv.norm": "groupnorm",
            "blocks": "layers",
            "norm_attn": "input_layernorm",
            "attn": "self_attn",
            "norm_ffn": "post_attention_layernorm",
            "final_norm": "layer_norm",
            **_PROJECTIONS,
        },
        prefixes=("model.", ""),
    ),
    decoder=Names(
        {
            **_checkpoint_keys("decoder"),
            "vocabulary": "vocab_size",
            "positions": "max_position_embeddings",
            "start_token": "decoder_start_token_id",
            "end_token": "eos_token_id",
        },
        {
            "dec.token_embd": "decoder.embed_tokens",
            "dec.blocks": "decoder.layers",
            "norm_self": "input_layernorm",
            "norm_cross": "post_attention_layernorm",
            "cross_attn": "encoder_attn",
            "norm_ffn": "final_layernorm",
            "dec.final_norm": "decoder.norm",
            **_PROJECTIONS,
        },
        prefixes=("model.", ""),
    ),
    requires={
        "encoder_hidden_act": "gelu",
        "decoder_hidden_act": "silu",
        "attention_bias": False,
        "tie_word_embeddings": True,
        "preprocessor.do_normalize": False,
    },
)


DIALECTS = (TRANSCRIBE_CPP, CRISPASR, CHECKPOINT)
