"""The names that transformers gives to w2v-BERT 2.0 and to both versions of SeamlessM4T."""

from speechenc.audio import SAMPLE_RATE
from speechenc.models import character_head
from speechenc.models.dialect import Dialect, Key, Names
from speechenc.models.seamless.decoder import LANGUAGE_KEYS
from speechenc.models.seamless.network import BANDS
from speechenc.store.model_file import ModelFile, setting

BLOCK_TENSORS = {
    "norm_ff1": "ffn1_layer_norm",
    "ff1": "ffn1",
    "norm_attn": "self_attn_layer_norm",
    "attn": "self_attn",
    "norm_ff2": "ffn2_layer_norm",
    "ff2": "ffn2",
    "pointwise1": "pointwise_conv1",
    "depthwise": "depthwise_conv",
    "bn": "batch_norm",
    "pointwise2": "pointwise_conv2",
    "norm_residual": "residual_layer_norm",
    "pool_residual": "residual_conv",
    "pool_attn": "self_attn_conv",
    "norm_ffn": "ffn_layer_norm",
    "norm_self": "self_attn_layer_norm",
    "dec.blocks": "text_decoder.layers",
    "dec.final_norm": "text_decoder.layer_norm",
}
"""The names that transformers has kept from fairseq2."""

_ENCODER_TENSORS = {
    **BLOCK_TENSORS,
    "enc.proj_norm": "feature_projection.layer_norm",
    "enc.proj": "feature_projection.projection",
    "enc.blocks": "encoder.layers",
    "fc1": "intermediate_dense",
    "fc2": "output_dense",
    **{name: f"linear_{name}" for name in ("q", "k", "v", "out", "pos")},
    "bias_u": "pos_bias_u",
    "bias_v": "pos_bias_v",
    "rel_pos_emb": "distance_embedding",
    "norm_conv": "conv_module.layer_norm",
    "conv": "conv_module",
    "ln": "depthwise_layer_norm",
    "norm_post": "final_layer_norm",
    "enc.final_norm": "encoder.layer_norm",
    "adaptor.expand": "intermediate_ffn",
    "adaptor.proj": "adapter.proj",
    "adaptor.proj_norm": "adapter.proj_layer_norm",
    "adaptor.blocks": "adapter.layers",
    "adaptor.final_norm": "inner_layer_norm",
    "ctc": "lm_head",
}


def _adaptor_layers(file: ModelFile) -> object:
    return setting(file, "num_adapter_layers") if setting(file, "add_adapter") else 0


def _adaptor_width(file: ModelFile) -> object:
    width = setting(file, "output_hidden_size")
    return width if setting(file, "add_adapter") and width != setting(file, "hidden_size") else 0


_KEYS: dict[str, Key] = {
    "width": "hidden_size",
    "kernel": "conv_depthwise_kernel_size",
    "positions": "position_embeddings_type",
    "left_reach": "left_max_position_embeddings",
    "right_reach": "right_max_position_embeddings",
    "adaptor_layers": _adaptor_layers,
}
_FRONT_END = {
    f"{scope}.{key}": value
    for scope in ("preprocessor", "processor.feature_extractor")
    for key, value in {"sampling_rate": SAMPLE_RATE, "num_mel_bins": BANDS, "stride": 2}.items()
}

W2V_BERT = Dialect(
    "checkpoint",
    {"model_type": "wav2vec2-bert"},
    Names(
        {
            **_KEYS,
            "layers": "num_hidden_layers",
            "heads": "num_attention_heads",
            "hidden": "intermediate_size",
            "epsilon": "layer_norm_eps",
            "expansion": "use_intermediate_ffn_before_adapter",
            "adaptor_kernel": "adapter_kernel_size",
            "adaptor_stride": "adapter_stride",
            "adaptor_width": _adaptor_width,
            **character_head.CHECKPOINT_KEYS,
        },
        _ENCODER_TENSORS,
        prefixes=("wav2vec2_bert.", ""),
    ),
    requires={"hidden_act": "swish", "adapter_act": "relu", **_FRONT_END},
)

SEAMLESS = Dialect(
    "checkpoint",
    {"model_type": ("seamless_m4t", "seamless_m4t_v2")},
    Names(
        {
            **_KEYS,
            "layers": "speech_encoder_layers",
            "heads": "speech_encoder_attention_heads",
            "hidden": "speech_encoder_intermediate_size",
            "causal": lambda file: setting(file, "model_type") == "seamless_m4t_v2",
            "expansion": lambda _: True,
            "adaptor_kernel": "adaptor_kernel_size",
            "adaptor_stride": "adaptor_stride",
        },
        _ENCODER_TENSORS,
        prefixes=("speech_encoder.", ""),
    ),
    decoder=Names(
        {
            "layers": "decoder_layers",
            "width": "hidden_size",
            "heads": "decoder_attention_heads",
            "hidden": "decoder_ffn_dim",
            "vocabulary": "vocab_size",
            "positions": "max_position_embeddings",
            "first_position": lambda _: 1,
            "scale_embedding": "scale_embedding",
            "start_token": "decoder_start_token_id",
            "end_token": "eos_token_id",
            **LANGUAGE_KEYS,
        },
        {
            **BLOCK_TENSORS,
            "dec.token_embd": "shared|text_decoder.embed_tokens|lm_head",
            "norm_cross": "cross_attention_layer_norm",
            "cross_attn": "cross_attention",
            **{name: f"{name}_proj" for name in ("q", "k", "v", "out")},
        },
    ),
    requires={
        "speech_encoder_hidden_act": "swish",
        "activation_function": "relu",
        "layer_norm_eps": 1e-5,
        "pad_token_id": 0,  # Text positions are counted on from it.
        "tie_word_embeddings": True,
        "speech_encoder_chunk_size": 20000,  # Frames: 400 s, so attention is in effect global.
        **_FRONT_END,
    },
    needed=(
        *("speech_encoder.", "text_decoder.", "shared.", "lm_head."),
        # A speech encoder that was saved alone has no prefix.
        *("feature_projection.", "encoder.", "intermediate_ffn.", "adapter.", "inner_layer_norm."),
    ),
)
