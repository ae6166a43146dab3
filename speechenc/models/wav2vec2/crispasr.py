"""CrispASR's files of wav2vec 2.0 and HuBERT. Where their keys mislead, the tensors decide."""

from itertools import count, takewhile

from speechenc.models.character_head import find_blank
from speechenc.models.dialect import PRESENT, Dialect, Key, Names
from speechenc.store.model_file import ARCHITECTURE, ModelFile, setting
from speechenc.store.vocabulary import TOKENS, filler


def _per_convolution(key: str) -> Key:
    def values(file: ModelFile) -> list[int] | None:
        found = (setting(file, f"wav2vec2.{key}_{number}") for number in count())
        return list(takewhile(lambda value: value is not None, found)) or None

    return values


def _has_layer_norms(file: ModelFile) -> bool:
    return "cnn.1.norm.weight" in file.tensors


def _is_norm_first(file: ModelFile) -> object:
    """Whether norms come first. Every HuBERT says so, but a base model's stem gives it away."""
    is_mislabelled = setting(file, "wav2vec2.feat_extract_norm_type") and not _has_layer_norms(file)
    stated = setting(file, "wav2vec2.do_stable_layer_norm")
    return _has_layer_norms(file) if is_mislabelled or stated is None else stated


def _position_kernel(file: ModelFile) -> object:
    if "pos_conv.0.weight" in file.tensors:
        raise file.error("data2vec models are not supported; wav2vec2 and HuBERT are")
    return setting(file, "wav2vec2.num_conv_pos_embeddings")


def _symbols(file: ModelFile) -> list[str]:
    """The CTC symbols. A fine-tune's head may have more rows than its list has tokens, or fewer."""
    head, tokens = file.tensors.get("lm_head.weight"), setting(file, TOKENS)
    if head is None or not isinstance(tokens, list):
        return []
    return tokens[: head.shape[0]] + [filler(n) for n in range(len(tokens), head.shape[0])]


CRISPASR = Dialect(
    "CrispASR",
    {ARCHITECTURE: "wav2vec2", "wav2vec2.hidden_size": PRESENT},
    Names(
        {
            "layers": "wav2vec2.num_hidden_layers",
            "width": "wav2vec2.hidden_size",
            "heads": "wav2vec2.num_attention_heads",
            "hidden": "wav2vec2.intermediate_size",
            "norm_first": _is_norm_first,
            "epsilon": "wav2vec2.layer_norm_eps",
            "channels": _per_convolution("conv_dim"),
            "kernels": _per_convolution("conv_kernel"),
            "strides": _per_convolution("conv_stride"),
            "stem_bias": lambda file: "cnn.0.conv.bias" in file.tensors,
            "stem_layer_norms": _has_layer_norms,
            "projection_norm": lambda file: "feat_proj.ln.weight" in file.tensors,
            "position_kernel": _position_kernel,
            "position_groups": "wav2vec2.num_conv_pos_embedding_groups",
            "symbols": _symbols,
            "blank": lambda file: find_blank(_symbols(file)),
        },
        {
            "enc.stem": "cnn",
            "enc.proj_norm": "feat_proj.ln",
            "enc.proj": "feat_proj",
            "enc.pos_conv": "pos_conv",
            "enc.outer_norm": "enc.ln",
            "enc.blocks": "enc",
            "norm_attn": "ln1",
            "norm_ffn": "ln2",
            "ctc": "lm_head",
        },
    ),
)
