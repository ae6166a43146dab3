"""Moonshine's files and published sizes."""

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import PRESENT, Dialect, Names
from speechenc.models.family import Decoder, Extras, Family, Published
from speechenc.models.moonshine.network import (
    KERNELS,
    STRIDES,
    Config,
    DecoderConfig,
    Moonshine,
    text_decoder,
)
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from speechenc.store.model_file import ARCHITECTURE, ModelFile
from speechenc.store.vocabulary import read_vocabulary


def _transcribe_cpp_keys(side: str) -> dict[str, str]:
    return {
        "layers": f"stt.moonshine.{side}.n_layers",
        "width": f"stt.moonshine.{side}.d_model",
        "heads": f"stt.moonshine.{side}.n_heads",
        "hidden": f"stt.moonshine.{side}.ffn_dim",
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
            "enc.conv.0": "encoder.conv1",
            "enc.conv.norm": "encoder.groupnorm",
            "enc.conv.1": "encoder.conv2",
            "enc.conv.2": "encoder.conv3",
            "enc.blocks": "encoder.layers",
            "norm_attn": "input_layernorm",
            "attn": "self_attn",
            "norm_ffn": "post_attention_layernorm",
            "enc.final_norm": "encoder.layer_norm",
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


def _extras(source: ModelFile, config: Config, decoder: DecoderConfig) -> Extras:
    return Extras(
        {
            "stt.variant": "moonshine-tiny" if config.width <= 288 else "moonshine-base",
            **{
                f"stt.capability.{name}": False
                for name in ("lang_detect", "translate", "timestamps")
            },
            "stt.frontend.type": "raw",
            "stt.frontend.num_mels": 1,
            "stt.moonshine.encoder.n_kv_heads": config.heads,
            "stt.moonshine.decoder.n_kv_heads": decoder.heads,
            "stt.moonshine.pad_head_dim_to_multiple_of": 8,
            "stt.moonshine.conv_stem.channels": [config.width, 2 * config.width, config.width],
            "stt.moonshine.conv_stem.groupnorm_eps": 1e-5,
            "stt.moonshine.bos_token_id": decoder.start_token,
            "stt.moonshine.pad_token_id": decoder.end_token,
            "tokenizer.ggml.model": "bpe",
            "tokenizer.ggml.pre": "default",
            "tokenizer.ggml.byte_fallback": True,
            "tokenizer.ggml.add_bos_token": True,
            "tokenizer.ggml.unknown_token_id": 0,
            "tokenizer.ggml.bos_token_id": decoder.start_token,
            "tokenizer.ggml.eos_token_id": decoder.end_token,
            "tokenizer.ggml.padding_token_id": decoder.end_token,
            **read_vocabulary(source.path, decoder.vocabulary),
        }
    )


FAMILY = Family(
    "moonshine",
    Config,
    Moonshine,
    dialects=(TRANSCRIBE_CPP, CRISPASR, CHECKPOINT),
    catalogue={
        name: Published(
            f"UsefulSensors/{name}", config, DecoderConfig(**vars(config), vocabulary=32768)
        )
        for name, config in {
            "moonshine-tiny": Config(6, 288, 8, 1152),
            "moonshine-base": Config(8, 416, 8, 1664, 0.62),
        }.items()
    },
    decoder=Decoder(DecoderConfig, text_decoder, MoonshineTranscriber),
    extras=_extras,
    kernel_type="f32",
)
