"""Parakeet's names in transcribe.cpp, mudler's parakeet.cpp, whisper.cpp and checkpoints."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.storage import Stored
from speechenc.models.dialect import PRESENT, Dialect, Names, keys_under, leading_size
from speechenc.models.parakeet.network import (
    FFT_SIZE,
    FRAME,
    HOP,
    LOG_GUARD,
    PRE_EMPHASIS,
    SUBSAMPLING,
)
from speechenc.models.parakeet.vocabulary import pieces
from speechenc.models.transcribe_cpp import SIZES, front_end
from speechenc.store.model_file import ARCHITECTURE, ModelFile, setting
from speechenc.store.vocabulary import TOKENS

HEAD_KIND = "stt.parakeet.head_kind"

_MOST_LSTM_LAYERS = 8
_STORED_PRE_EMPHASIS = float(np.float32(PRE_EMPHASIS))
_SPECTRUM = {"sample_rate": SAMPLE_RATE, "n_fft": FFT_SIZE, "win_length": FRAME, "hop_length": HOP}
_NEMO_LEAVES = {
    **{f"attn.{name}": f"self_attn.linear_{name}" for name in ("q", "k", "v", "out", "pos")},
    **{f"attn.bias_{name}": f"self_attn.pos_bias_{name}" for name in "uv"},
    "fc1": "linear1",
    "fc2": "linear2",
}

TRANSCRIBE_CPP = Dialect(
    "transcribe.cpp",
    {ARCHITECTURE: "parakeet", "stt.parakeet.encoder.n_layers": PRESENT},
    encoder=Names(
        {
            **keys_under(
                "stt.parakeet.encoder.",
                **SIZES | {"hidden": "d_ff"},
                kernel="conv_kernel",
                channels="subsampling_channels",
                biased="use_bias",
                scaled="xscaling",
            ),
            "bands": "stt.frontend.num_mels",
        },
        {
            **{ours: theirs.removeprefix("self_") for ours, theirs in _NEMO_LEAVES.items()},
            "norm_post": "norm_out",
        },
    ),
    decoder=Names(
        keys_under(
            "stt.parakeet.",
            source_width="encoder.d_model",
            vocabulary="predictor.vocab",
            layers="predictor.n_layers",
            hidden="predictor.hidden",
            joint_width="joint.hidden",
            durations="tdt.durations",
            most_symbols="tdt.max_symbols",
        ),
        {"ih.weight": "Wx", "hh.weight": "Wh", "ih.bias": "bias"},
    ),
    requires={
        "stt.parakeet.encoder.subsampling_factor": SUBSAMPLING,
        "stt.parakeet.encoder.conv_norm_type": "batch_norm",
        "stt.parakeet.joint.activation": "relu",
        **front_end(
            **_SPECTRUM,
            type="mel",
            window="hann",
            normalize="per_feature",
            pre_emphasis=_STORED_PRE_EMPHASIS,
            f_min=0.0,
            f_max=SAMPLE_RATE / 2,
        ),
    },
)


def _lstm(prefix: str) -> dict[str, str]:
    """PyTorch's names, which end in the layer's number. `_summed_biases` makes the last."""
    names = {"ih.weight": "weight_ih", "hh.weight": "weight_hh", "ih.bias": "bias"}
    return {
        f"pred.lstm.{number}.{ours}": f"{prefix}.{theirs}_l{number}"
        for number in range(_MOST_LSTM_LAYERS)
        for ours, theirs in names.items()
    }


def _summed_biases(file: ModelFile) -> dict[str, Stored]:
    """One bias for each layer of the LSTM, where PyTorch has two."""
    return {
        name.replace("_ih_", "_"): Stored.of(stored.floats() + other.floats())
        for name, stored in file.tensors.items()
        if ".lstm.bias_ih_l" in name and (other := file.tensors.get(name.replace("_ih_", "_hh_")))
    }


_BLOCK = {
    "blocks": "layers",
    **{f"norm_ff{n}": f"norm_feed_forward{n}" for n in (1, 2)},
    **{f"ff{n}": f"feed_forward{n}" for n in (1, 2)},
    **{f"pointwise{n}": f"pointwise_conv{n}" for n in (1, 2)},
    "norm_attn": "norm_self_att",
    "norm_post": "norm_out",
    "depthwise": "depthwise_conv",
    **_NEMO_LEAVES,
}
_NEMO_ENCODER = {
    **_BLOCK,
    "enc": "encoder",
    "bn": "batch_norm",
    "head.ctc": "ctc_decoder.decoder_layers.0|decoder.decoder_layers.0",
}
_NEMO_DECODER = {
    "pred.embed": "decoder.prediction.embed",
    **_lstm("decoder.prediction.dec_rnn.lstm"),
    # The dropout before it is left out where there is none.
    "joint.out": "joint.joint_net.2|joint.joint_net.1",
}
_FIRST_LINEAR = "encoder.layers.0.feed_forward1.linear1"


def _has_biases(file: ModelFile) -> bool:
    return f"{_FIRST_LINEAR}.bias" in file.tensors


def _nemo_symbols(file: ModelFile) -> list[str]:
    heads = (f"{name}.weight" for name in _NEMO_ENCODER["head.ctc"].split("|"))
    return pieces(file) if leading_size(file, *heads) else []


def _vocabulary(file: ModelFile) -> int:
    return len(pieces(file))


PARAKEET_CPP = Dialect(
    "parakeet.cpp",
    {ARCHITECTURE: "parakeet", "parakeet.encoder.n_layers": PRESENT},
    encoder=Names(
        {
            **keys_under(
                "parakeet.encoder.",
                **SIZES | {"hidden": "ff_dim"},
                bands="feat_in",
                kernel="conv_kernel",
                channels="subsampling_conv_channels",
                scaled="xscaling",
            ),
            "biased": _has_biases,
            "symbols": _nemo_symbols,
        },
        _NEMO_ENCODER,
    ),
    decoder=Names(
        {
            **keys_under(
                "parakeet.",
                source_width="encoder.d_model",
                layers="decoder.pred_rnn_layers",
                hidden="decoder.pred_hidden",
                joint_width="joint.joint_hidden",
                durations="tdt.durations",
                most_symbols="decoding.max_symbols",
            ),
            "vocabulary": _vocabulary,
        },
        _NEMO_DECODER,
    ),
    requires={
        "parakeet.encoder.subsampling_factor": SUBSAMPLING,
        "parakeet.encoder.conv_norm_type": "batch_norm",
        "parakeet.joint.activation": "relu",
        **{f"parakeet.preprocessor.{name}": value for name, value in _SPECTRUM.items()},
        "parakeet.preprocessor.normalize": "per_feature",
        "parakeet.preprocessor.preemph": _STORED_PRE_EMPHASIS,
        "parakeet.preprocessor.mag_power": 2.0,
        "parakeet.preprocessor.log_zero_guard": LOG_GUARD,
    },
    derive=_summed_biases,
)


def _unsqueezed(file: ModelFile) -> dict[str, Stored]:
    """whisper.cpp's tensors in PyTorch's shapes, which the file that we write must have."""
    tensors = _summed_biases(file)
    for name, stored in file.tensors.items():
        if re.search(r"pre_encode\.conv\.\d\.bias", name):
            tensors[name] = stored.reshaped(max(stored.shape))
        elif name.endswith("depthwise_conv.weight"):
            tensors[name] = stored.reshaped(stored.shape[0], 1, stored.shape[-1])
        elif re.search(r"pointwise_conv\d\.weight", name):
            tensors[name] = stored.reshaped(*stored.shape[:2], 1)
    return tensors


WHISPER_CPP = Dialect(
    "whisper.cpp",
    {"n_pred_layers": PRESENT},
    encoder=Names(
        {
            "layers": "n_audio_layer",
            "width": "n_audio_state",
            "heads": "n_audio_head",
            "hidden": lambda file: leading_size(file, f"{_FIRST_LINEAR}.weight"),
            "bands": "n_mels",
            "kernel": "n_conv_kernel",
            "channels": "n_subsampling_channels",
            "biased": _has_biases,
        },
        _NEMO_ENCODER,
    ),
    decoder=Names(
        {
            "source_width": "n_audio_state",
            "vocabulary": _vocabulary,
            "layers": "n_pred_layers",
            "hidden": "n_pred_dim",
            "joint_width": lambda file: leading_size(file, "joint.enc.weight"),
            "durations": "durations",
            "most_symbols": "n_max_tokens",
        },
        _NEMO_DECODER,
    ),
    requires={"n_fft": FFT_SIZE, "subsampling_factor": SUBSAMPLING, "win_length": FRAME},
    derive=_unsqueezed,
)


def _encoder_key(name: str) -> str:
    """A checkpoint of the encoder alone has its settings at the top."""
    return f"encoder_config.{name}|{name}"


def _is_set(name: str, file: ModelFile) -> bool:
    return setting(file, _encoder_key(name)) is not False


def _is_biased(file: ModelFile) -> bool:
    if (is_biased := _is_set("attention_bias", file)) != _is_set("convolution_bias", file):
        raise file.error(
            "models whose attention_bias and convolution_bias differ are not supported"
        )
    return is_biased


def _size_with_blank(file: ModelFile, key: str) -> int:
    size = _vocabulary(file)
    if (blank := setting(file, key)) not in (None, size - 1):
        raise file.error(f"its blank is token {blank!r:.20}, and must be the last of {size}")
    return size


def _checkpoint_symbols(file: ModelFile) -> list[str]:
    has_head = "ctc_head.weight" in file.tensors
    return pieces(file) if has_head and _size_with_blank(file, "pad_token_id") else []


_EXTRACTOR = {
    "sampling_rate": SAMPLE_RATE,
    "n_fft": FFT_SIZE,
    "win_length": FRAME,
    "hop_length": HOP,
    "preemphasis": PRE_EMPHASIS,
}

CHECKPOINT = Dialect(
    "checkpoint",
    {"model_type": ("parakeet_tdt", "parakeet_rnnt")},
    encoder=Names(
        {
            "layers": _encoder_key("num_hidden_layers"),
            "width": _encoder_key("hidden_size"),
            "heads": _encoder_key("num_attention_heads"),
            "hidden": _encoder_key("intermediate_size"),
            "bands": _encoder_key("num_mel_bins"),
            "kernel": _encoder_key("conv_kernel_size"),
            "channels": _encoder_key("subsampling_conv_channels"),
            "biased": _is_biased,
            "scaled": partial(_is_set, "scale_input"),
            "symbols": _checkpoint_symbols,
        },
        {
            **_BLOCK,
            "enc": "encoder|",
            "pre_encode.conv": "subsampling.layers",
            "pre_encode.out": "subsampling.linear",
            **{f"attn.{name}": f"self_attn.{name}_proj" for name in "qkv"},
            "attn.out": "self_attn.o_proj",
            "attn.pos": "self_attn.relative_k_proj",
            **{f"attn.bias_{name}": f"self_attn.bias_{name}" for name in "uv"},
            "bn": "norm",
            "head.ctc": "ctc_head",
        },
    ),
    decoder=Names(
        {
            "source_width": "encoder_config.hidden_size",
            "vocabulary": partial(_size_with_blank, key="blank_token_id"),
            "layers": "num_decoder_layers",
            "hidden": "decoder_hidden_size",
            "joint_width": "decoder_hidden_size",
            "durations": "durations",
            "most_symbols": "max_symbols_per_step",
        },
        {
            "pred.embed": "decoder.embedding",
            **_lstm("decoder.lstm"),
            "joint.enc": "encoder_projector",
            "joint.pred": "decoder.decoder_projector",
            "joint.out": "joint.head",
        },
    ),
    requires={
        _encoder_key("hidden_act"): "silu",
        _encoder_key("subsampler_hidden_act"): "relu",
        _encoder_key("subsampling_factor"): SUBSAMPLING,
        _encoder_key("subsampling_conv_stride"): 2,
        **{
            f"processor.feature_extractor.{name}|preprocessor.{name}": value
            for name, value in _EXTRACTOR.items()
        },
    },
    derive=_summed_biases,
)

TRANSDUCER_DIALECTS = (
    TRANSCRIBE_CPP,
    PARAKEET_CPP,
    WHISPER_CPP,
    replace(CHECKPOINT, requires={**CHECKPOINT.requires, "hidden_act": "relu"}),
)
CTC_DIALECTS = (
    replace(
        TRANSCRIBE_CPP,
        marks={**TRANSCRIBE_CPP.marks, HEAD_KIND: "ctc"},
        encoder=replace(
            TRANSCRIBE_CPP.encoder, keys={**TRANSCRIBE_CPP.encoder.keys, "symbols": TOKENS}
        ),
        decoder=None,
    ),
    replace(PARAKEET_CPP, marks={**PARAKEET_CPP.marks, "parakeet.arch": "ctc"}, decoder=None),
    replace(CHECKPOINT, marks={"model_type": ("parakeet_ctc", "parakeet_encoder")}, decoder=None),
)
