"""A Parakeet checkpoint as three other converters would write it, without our own code."""

import json
import re
import struct

import gguf
import numpy as np
from safetensors.numpy import load_file

from tests.foreign_files import Type, renamed

_NEMO = {
    r"subsampling\.layers": "pre_encode.conv",
    r"subsampling\.linear": "pre_encode.out",
    "relative_k_proj": "linear_pos",
    "o_proj": "linear_out",
    r"([qkv])_proj": r"linear_\1",
    r"self_attn\.bias_": "self_attn.pos_bias_",
    r"conv\.norm": "conv.batch_norm",
    r"decoder\.embedding": "decoder.prediction.embed",
    r"decoder\.lstm": "decoder.prediction.dec_rnn.lstm",
    r"decoder\.decoder_projector": "joint.pred",
    "encoder_projector": "joint.enc",
    r"joint\.head": "joint.joint_net.2",
    "ctc_head": "decoder.decoder_layers.0",
}
_TRANSCRIBE_CPP = {
    r"^encoder\.layers": "enc.blocks",
    "^encoder": "enc",
    "feed_forward": "ff",
    "self_attn?": "attn",
    r"(pointwise|depthwise)_conv": r"\1",
    "batch_norm": "bn",
    r"decoder\.prediction\.embed": "pred.embed",
    r".*weight_ih_l(\d)": r"pred.lstm.\1.Wx",
    r".*weight_hh_l(\d)": r"pred.lstm.\1.Wh",
    r".*bias_ih_l(\d)": r"pred.lstm.\1.bias",
    r"joint_net\.2": "out",
    r"decoder\.decoder_layers\.0": "head.ctc",
}
_SPECTRUM = {"sample_rate": 16000, "n_fft": 512, "win_length": 400, "hop_length": 160}


def _nemo(folder):
    """The config, the encoder's config, the pieces without the blank, and NeMo's tensors."""
    config = json.loads((folder / "config.json").read_text())
    numbers = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    tensors = {renamed(n, _NEMO): x for n, x in load_file(folder / "model.safetensors").items()}
    return config, config["encoder_config"], sorted(numbers, key=numbers.get), tensors


def _under(prefix, **keys):
    return {f"{prefix}.{key}": value for key, value in keys.items()}


def _encoder_keys(encoder):
    return {
        "n_layers": encoder["num_hidden_layers"],
        "d_model": encoder["hidden_size"],
        "n_heads": encoder["num_attention_heads"],
        "conv_kernel": encoder["conv_kernel_size"],
        "subsampling_factor": 8,
        "pos_emb_max_len": 5000,
        "use_bias": encoder["attention_bias"],
        "xscaling": encoder["scale_input"],
    }


def transcribe_cpp(folder):
    """The metadata and tensors of its `convert-parakeet.py`."""
    config, encoder, pieces, nemo = _nemo(folder)
    head, durations = config["model_type"].removeprefix("parakeet_"), config.get("durations", [])
    metadata = {
        "general.architecture": "parakeet",
        "stt.parakeet.head_kind": head,
        **_under("tokenizer.ggml", model="bpe", tokens=[*pieces, "<blank>"]),
        **_under("tokenizer.ggml", blank_token_id=len(pieces)),
        **_under("stt.parakeet.encoder", **_encoder_keys(encoder)),
        "stt.parakeet.encoder.d_ff": encoder["intermediate_size"],
        "stt.parakeet.encoder.subsampling_channels": encoder["subsampling_conv_channels"],
        **_under("stt.frontend", **_SPECTRUM, type="mel", num_mels=encoder["num_mel_bins"]),
        **_under("stt.frontend", window="hann", normalize="per_feature", pre_emphasis=0.97),
        **_under("stt.frontend", f_min=0.0, f_max=8000.0),
    }
    if hidden := config.get("decoder_hidden_size"):
        metadata |= {
            **_under("stt.parakeet.predictor", hidden=hidden, n_layers=2, vocab=len(pieces) + 1),
            **_under("stt.parakeet.joint", hidden=hidden, activation="relu"),
            **_under("stt.parakeet.joint", num_extra_outputs=len(durations)),
        }
    if durations:
        metadata |= _under("stt.parakeet.tdt", durations=durations, max_symbols=10)
    for name in [name for name in nemo if "bias_hh" in name]:
        nemo[name.replace("_hh", "_ih")] = nemo[name.replace("_hh", "_ih")] + nemo.pop(name)
    return metadata, {renamed(n, _TRANSCRIBE_CPP): x for n, x in nemo.items() if x.ndim}


def parakeet_cpp(folder):
    """The metadata and tensors of mudler's `convert_parakeet_to_gguf.py`."""
    config, encoder, pieces, nemo = _nemo(folder)
    metadata = {
        "general.architecture": "parakeet",
        "parakeet.arch": config["model_type"].removeprefix("parakeet_"),
        **_under("parakeet.encoder", **_encoder_keys(encoder), conv_norm_type="batch_norm"),
        "parakeet.encoder.feat_in": encoder["num_mel_bins"],
        "parakeet.encoder.ff_dim": encoder["intermediate_size"],
        "parakeet.encoder.subsampling_conv_channels": encoder["subsampling_conv_channels"],
        **_under("parakeet.preprocessor", **_SPECTRUM, n_mels=encoder["num_mel_bins"]),
        **_under("parakeet.preprocessor", preemph=0.97, mag_power=2.0, log_zero_guard=2**-24),
        "parakeet.preprocessor.normalize": "per_feature",
        **_under("parakeet", vocab_size=len(pieces), blank_id=len(pieces)),
        "parakeet.tokenizer.pieces": pieces,
    }
    if hidden := config.get("decoder_hidden_size"):
        metadata |= {
            **_under("parakeet.decoder", pred_hidden=hidden, pred_rnn_layers=2),
            **_under("parakeet.joint", joint_hidden=hidden, activation="relu"),
            "parakeet.decoding.max_symbols": 10,
        }
    if "durations" in config:
        metadata["parakeet.tdt.durations"] = config["durations"]
    return metadata, {name: values for name, values in nemo.items() if values.ndim}


def write_whisper_cpp(folder, path, kind=Type.F32):
    """As its `convert-parakeet-to-ggml.py` does, which drops most axes of size one."""
    config, encoder, pieces, nemo = _nemo(folder)
    bands, durations = encoder["num_mel_bins"], config["durations"]
    sizes = [encoder[key] for key in ("hidden_size", "num_attention_heads", "num_hidden_layers")]
    stem = (8, encoder["subsampling_conv_channels"], encoder["conv_kernel_size"])
    head = (config["decoder_hidden_size"], 2, len(durations), 10)
    header = (0x67676D6C, len(pieces), 5000, *sizes, bands, 1, 512, *stem, *head, bands, 257)
    parts = [struct.pack("<18i", *header), bytes(4 * bands * 257)]
    parts += [struct.pack("<i", 400), bytes(4 * 400), np.array(durations, "<u4").tobytes()]
    parts.append(struct.pack("<i", len(pieces)))
    parts += [struct.pack("<i", len(each)) + each for each in map(str.encode, pieces)]
    for name, values in nemo.items():
        values = values if values.ndim == 4 else values.squeeze()
        if re.search(r"pre_encode\.conv.*bias", name):
            values = values.reshape(1, -1, 1, 1)
        is_matrix = values.ndim == 2 and not re.search("bias|depthwise", name)
        own = kind if is_matrix else Type.F32
        numbers = (values.ndim, len(name), own, *values.shape[::-1])
        parts += [struct.pack(f"<{len(numbers)}i", *numbers), name.encode()]
        parts.append((gguf.quantize(values, own) if is_matrix else values).tobytes())
    path.write_bytes(b"".join(parts))
    return path
