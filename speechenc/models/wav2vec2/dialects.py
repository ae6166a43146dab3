"""The names of wav2vec 2.0, HuBERT and WavLM in our own files and in checkpoints."""

from dataclasses import replace

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.storage import Stored
from speechenc.models import character_head
from speechenc.models.dialect import Dialect, Names, keys_under
from speechenc.models.transcribe_cpp import SIZES
from speechenc.models.wav2vec2.crispasr import CRISPASR
from speechenc.store.model_file import ARCHITECTURE, ModelFile, setting

SPEECHENC = Dialect(
    "speechenc",
    {ARCHITECTURE: "speechenc_wav2vec2"},
    Names(
        {
            **keys_under("stt.wav2vec2.encoder.", **SIZES),
            "norm_first": "stt.wav2vec2.encoder.norm_first",
            "epsilon": "stt.wav2vec2.encoder.layer_norm_eps",
            "standardise": "stt.frontend.standardize",
            "channels": "stt.wav2vec2.conv_stem.channels",
            "kernels": "stt.wav2vec2.conv_stem.kernel_sizes",
            "strides": "stt.wav2vec2.conv_stem.strides",
            "stem_bias": "stt.wav2vec2.conv_stem.bias",
            "stem_layer_norms": "stt.wav2vec2.conv_stem.layer_norms",
            "projection_norm": "stt.wav2vec2.projection.layer_norm",
            "position_kernel": "stt.wav2vec2.pos_conv.kernel_size",
            "position_groups": "stt.wav2vec2.pos_conv.groups",
            **character_head.GGUF_KEYS,
        }
    ),
    requires={"stt.frontend.sample_rate": SAMPLE_RATE},
)

_WEIGHT_NORM_NAMES = {
    "weight_g": "weight_v",
    "parametrizations.weight.original0": "parametrizations.weight.original1",
}


def _fold_weight_norm(checkpoint: ModelFile) -> dict[str, Stored]:
    """The positional kernel, from the direction and the length for each tap that are saved."""
    folded = {}
    for name, length in checkpoint.tensors.items():
        for length_name, direction_name in _WEIGHT_NORM_NAMES.items():
            stem = name.removesuffix(length_name)
            if stem != name and stem + direction_name in checkpoint.tensors:
                direction = checkpoint.tensors[stem + direction_name].floats()
                norms = np.sqrt(np.square(direction, dtype=np.float64).sum((0, 1)))
                weight = direction * (length.floats() / norms)
                folded[f"{stem}weight"] = Stored.of(weight.astype(np.float32))
    return folded


CHECKPOINT = Dialect(
    "checkpoint",
    {"model_type": ("wav2vec2", "hubert")},
    Names(
        {
            "layers": "num_hidden_layers",
            "width": "hidden_size",
            "heads": "num_attention_heads",
            "hidden": "intermediate_size",
            "norm_first": "do_stable_layer_norm",
            "epsilon": "layer_norm_eps",
            "standardise": "preprocessor.do_normalize|processor.feature_extractor.do_normalize",
            "channels": "conv_dim",
            "kernels": "conv_kernel",
            "strides": "conv_stride",
            "stem_bias": "conv_bias",
            "stem_layer_norms": lambda file: setting(file, "feat_extract_norm") == "layer",
            "projection_norm": "feat_proj_layer_norm",
            "position_kernel": "num_conv_pos_embeddings",
            "position_groups": "num_conv_pos_embedding_groups",
            **character_head.CHECKPOINT_KEYS,
        },
        {
            "enc.stem": "feature_extractor.conv_layers",
            "norm": "layer_norm",
            "enc.proj_norm": "feature_projection.layer_norm",
            "enc.proj": "feature_projection.projection",
            "enc.pos_conv": "encoder.pos_conv_embed.conv",
            "enc.outer_norm": "encoder.layer_norm",
            "enc.blocks": "encoder.layers",
            "norm_attn": "layer_norm",
            **{f"attn.{name}": f"attention.{name}_proj" for name in ("q", "k", "v", "out")},
            "norm_ffn": "final_layer_norm",
            "ffn.fc1": "feed_forward.intermediate_dense",
            "ffn.fc2": "feed_forward.output_dense",
            "ctc": "lm_head",
        },
        prefixes=("wav2vec2.", "hubert.", ""),
    ),
    requires={
        "hidden_act": "gelu",
        "feat_extract_activation": "gelu",
        "add_adapter": False,
        "adapter_attn_dim": None,
        "conv_pos_batch_norm": False,
        "preprocessor.sampling_rate": SAMPLE_RATE,
    },
    derive=_fold_weight_norm,
)


DIALECTS = (SPEECHENC, CRISPASR, CHECKPOINT)

WAVLM_DIALECTS = (
    replace(
        SPEECHENC,
        marks={ARCHITECTURE: "speechenc_wavlm"},
        encoder=Names(
            {
                **SPEECHENC.encoder.keys,
                "buckets": "stt.wavlm.rel_bias.n_buckets",
                "farthest": "stt.wavlm.rel_bias.max_distance",
            }
        ),
    ),
    replace(
        CHECKPOINT,
        marks={"model_type": "wavlm"},
        encoder=Names(
            {
                **CHECKPOINT.encoder.keys,
                "buckets": "num_buckets",
                "farthest": "max_bucket_distance",
            },
            {
                **CHECKPOINT.encoder.tensors,
                "attn.rel_bias": "attention.rel_attn_embed",
                "attn.gate": "attention.gru_rel_pos_linear",
                "attn.gate_gain": "attention.gru_rel_pos_const",
            },
            prefixes=("wavlm.", ""),
        ),
    ),
)
