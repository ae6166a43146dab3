"""The names in unity.cpp's files, which are fairseq2's.

Their settings changed from one converter to the next, so sizes come from the tensors' shapes.
"""

import itertools
import math

from speechenc.errors import ModelError
from speechenc.models.dialect import Dialect, Key, Names
from speechenc.models.seamless.checkpoints import BLOCK_TENSORS
from speechenc.models.seamless.decoder import LANGUAGE_KEYS
from speechenc.models.seamless.network import BANDS
from speechenc.store.model_file import ModelFile, setting
from speechenc.store.unity import LAYOUT

_BLOCKS, _ADAPTOR = "speech_encoder.inner.layers", "speech_encoder.adaptor_layers"

_TENSORS = {
    **BLOCK_TENSORS,
    "enc.proj_norm": "speech_encoder_frontend.post_extract_layer_norm",
    "enc.proj": "speech_encoder_frontend.model_dim_proj",
    "enc.blocks": _BLOCKS,
    "fc1": "inner_proj",
    "fc2": "output_proj",
    **{name: f"{name}_proj" for name in "qkv"},
    "out": "output_proj",
    "pos": "sdpa.r_proj",
    "bias_u": "sdpa.u_bias",
    "bias_v": "sdpa.v_bias",
    "norm_conv": "conv_layer_norm",
    "norm_post": "layer_norm",
    # transformers has the names of these two norms the other way round.
    "enc.final_norm": "speech_encoder.inner_layer_norm",
    "adaptor.final_norm": "speech_encoder.layer_norm",
    "adaptor.expand.fc1": "speech_encoder.proj1",
    "adaptor.expand.fc2": "speech_encoder.proj2",
    "adaptor.blocks": _ADAPTOR,
    # The released layout's own embedding table has been multiplied by its scale already.
    "dec.token_embd": "final_proj",
    "norm_cross": "encoder_decoder_attn_layer_norm",
    "cross_attn": "encoder_decoder_attn",
}


def _missing(file: ModelFile, name: str) -> ModelError:
    return file.error(f"{name} is missing: the file is cut short, or its model only takes text")


def _size(name: str, axis: int) -> Key:
    def read(file: ModelFile) -> int:
        if name not in file.tensors:
            raise _missing(file, name)
        return file.tensors[name].shape[axis]

    return read


def _count(blocks: str, key: str) -> Key:
    """The number of blocks: as a setting has it, or else as the names of their norms show."""

    def read(file: ModelFile) -> object:
        names = (f"{blocks}.{n}.self_attn_layer_norm.weight" for n in itertools.count())
        if not (found := list(itertools.takewhile(file.tensors.get, names))):
            raise _missing(file, blocks)
        return setting(file, key) or len(found)

    return read


def _first_position(file: ModelFile) -> int | None:
    """The first token's position, on which converters differ. The table begins with its sine."""
    if (table := file.tensors.get("text_decoder_frontend.pos_encoder")) is None:
        return None
    sine = table.floats().flat[0]
    for position in (0, 1, 2):
        if abs(math.sin(position) - sine) < 0.01:
            return position
    raise file.error("its table of text positions is of an unknown kind")


def _text_key(name: str) -> str:
    return f"mt_model_config__{name}|nllb_config__{name}"


UNITY_CPP = Dialect(
    "unity.cpp",
    {LAYOUT: ("released", "early")},
    Names(
        {
            "layers": _count(_BLOCKS, "w2v2_encoder_config__num_encoder_layers"),
            "width": _size("speech_encoder_frontend.model_dim_proj.weight", 0),
            "heads": _size(f"{_BLOCKS}.0.self_attn.sdpa.u_bias", 0),
            "hidden": _size(f"{_BLOCKS}.0.ffn1.inner_proj.weight", 0),
            "kernel": _size(f"{_BLOCKS}.0.conv.depthwise_conv.weight", -1),
            "causal": lambda _: False,
            "positions": lambda _: "relative",
            "expansion": lambda _: True,
            "adaptor_layers": _count(_ADAPTOR, "num_adaptor_layers"),
            "adaptor_kernel": _size(f"{_ADAPTOR}.0.residual_conv.weight", -1),
            "adaptor_stride": "adaptor_stride",
        },
        _TENSORS,
    ),
    decoder=Names(
        {
            "layers": _count("text_decoder.layers", _text_key("num_decoder_layers")),
            "width": _size("final_proj.weight", -1),
            "heads": "text_decoder.layers.0.self_attn.num_heads|"
            + _text_key("num_decoder_attn_heads"),
            "hidden": _size("text_decoder.layers.0.ffn.inner_proj.weight", 0),
            "vocabulary": _size("final_proj.weight", 0),
            "positions": _text_key("max_seq_len"),
            "first_position": _first_position,
            **LANGUAGE_KEYS,
        },
        _TENSORS,
    ),
    requires={
        "use_conformer_adaptor": 0,
        "use_gelu": 0,
        "adaptor_layer_norm": 1,
        "w2v2_encoder_config__num_fbank_channels": BANDS,
        "w2v2_encoder_config__fbank_stride": 2,
    },
)
