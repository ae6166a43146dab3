"""The names that transformers gives to Granite Speech."""

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import Dialect, Names, keys_under
from speechenc.models.granite.decoder import FACTOR_KEYS
from speechenc.models.granite.lora import merge_adapter
from speechenc.models.granite.network import BANK, HOP, WINDOW_SIZE
from speechenc.models.layers.language_model_names import CHECKPOINT_KEYS, CHECKPOINT_TENSORS
from speechenc.store.model_file import ModelFile, setting

FRONT_END = {
    "sample_rate": SAMPLE_RATE,
    "n_fft": BANK.fft_size,
    "win_length": WINDOW_SIZE,
    "hop_length": HOP,
}
SPELT_OUT = {"q": "query", "k": "key", "v": "value"}


def _head_size(checkpoint: ModelFile) -> object:
    width, heads, size = (
        setting(checkpoint, f"text_config.{key}")
        for key in ("hidden_size", "num_attention_heads", "head_dim")
    )
    return size or width // heads  # Both are checked before this field is read.


def _is_tied(checkpoint: ModelFile) -> bool:
    """Whether the embeddings are the head. A stored head wins: in `-plus` two flags disagree."""
    names = _DECODER.stored_names("dec.output.weight")
    if any(name in checkpoint.tensors for name in names):
        return False
    if not any(setting(checkpoint, f"{part}tie_word_embeddings") for part in ("", "text_config.")):
        raise checkpoint.error("the tensor lm_head.weight is missing; download it again")
    return True


_DECODER: Names = Names(
    {
        **keys_under("text_config.", **CHECKPOINT_KEYS, **FACTOR_KEYS, end_token="eos_token_id"),
        "head_size": _head_size,
        "tied": _is_tied,
        "audio_token": "audio_token_index",
    },
    CHECKPOINT_TENSORS,
    prefixes=("language_model.model.", "language_model.", "model.language_model.", ""),
)

_BERT_ATTENTIONS = {"self_attn": "attention", "cross_attn": "crossattention"}

CHECKPOINT = Dialect(
    "checkpoint",
    {"model_type": ("granite_speech", "granite_speech_plus")},
    Names(
        {
            "layers": "encoder_config.num_layers",
            "width": "encoder_config.hidden_dim",
            "heads": "encoder_config.num_heads",
            "hidden_factor": "encoder_config.feedforward_mult",
            "kernel": "encoder_config.conv_kernel_size",
            "convolution_factor": "encoder_config.conv_expansion_factor",
            "attention_block": "encoder_config.context_size",
            "longest_distance": "encoder_config.max_pos_emb",
            "symbols": "encoder_config.output_dim",
            "tapped": "encoder_config.cat_hidden_layers",
            "window": "window_size",
            "downsampling": "downsample_rate",
            "projector_layers": "projector_config.num_hidden_layers",
            "projector_width": "projector_config.hidden_size",
            "projector_heads": "projector_config.num_attention_heads",
            "projector_hidden": "projector_config.intermediate_size",
            "projector_epsilon": "projector_config.layer_norm_eps",
            "output_width": "text_config.hidden_size",
        },
        {
            "enc": "encoder",
            "ctc_proj": "out",
            "ctc_bypass": "out_mid",
            "blocks": "layers",
            **{f"norm_{name}": f"{name}.pre_norm" for name in ("ff1", "attn", "ff2")},
            "fc1": "up_proj",
            "fc2": "down_proj",
            **{f"attn.{name}": f"attn.to_{name}" for name in ("q", "kv", "out")},
            "norm_conv": "conv.norm",
            "pointwise1": "up_conv",
            "depthwise": "depth_conv.conv",
            "bn": "batch_norm",
            "pointwise2": "down_conv",
            "norm_post": "post_norm",
            "proj": "projector",
            "query_norm": "qformer.layernorm",
            "qformer.blocks": "qformer.encoder.layer",
            **{
                f"{kind}.{name}": f"{module}.attention.{word}"
                for kind, module in _BERT_ATTENTIONS.items()
                for name, word in SPELT_OUT.items()
            },
            **{f"{ours}.out": f"{its}.output.dense" for ours, its in _BERT_ATTENTIONS.items()},
            **{f"norm_{ours}": f"{its}.output.LayerNorm" for ours, its in _BERT_ATTENTIONS.items()},
            "ffn.fc1": "intermediate_query.dense",
            "ffn.fc2": "output_query.dense",
            "norm_ffn": "output_query.LayerNorm",
        },
        prefixes=("", "model."),
    ),
    _DECODER,
    requires={
        "projector_config.cross_attention_frequency": 1,
        "projector_config.hidden_act": "gelu",
        "text_config.model_type": "granite",
        "text_config.hidden_act": "silu",
        "text_config.attention_bias": False,
        "text_config.mlp_bias": False,
        "text_config.rope_parameters.rope_type|text_config.rope_scaling.rope_type": "default",
        **{
            f"{part}.melspec_kwargs.{name}": value
            for part in ("preprocessor", "processor.audio_processor")
            for name, value in FRONT_END.items()
        },
    },
    derive=merge_adapter,
)
