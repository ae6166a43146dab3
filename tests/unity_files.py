"""unity.cpp's files, written from a SeamlessM4T checkpoint without our own code.

A file is a list of parts: its sections, with one part for each tensor.
"""

import json
import struct

import numpy as np
from safetensors.numpy import load_file

from tests.foreign_files import renamed

PIECES = ["<pad>", "<unk>", "<s>", "</s>", " ", "\0", "b", "é", " a", "__eng__", "__cmn_Hant__"]

_FAIRSEQ2 = {
    r"^shared": "final_proj",
    r"\.feature_projection\.layer_norm": "_frontend.post_extract_layer_norm",
    r"\.feature_projection\.projection": "_frontend.model_dim_proj",
    r"\.inner_layer_norm": ".layer_norm",
    r"\.encoder\.layer_norm": ".inner_layer_norm",
    r"intermediate_ffn\.intermediate_dense": "proj1",
    r"intermediate_ffn\.output_dense": "proj2",
    r"\.encoder\.layers": ".inner.layers",
    r"adapter\.layers": "adaptor_layers",
    "intermediate_dense|fc1": "inner_proj",
    "output_dense|fc2|linear_out|out_proj": "output_proj",
    "linear_([qkv])": r"\1_proj",
    "linear_pos": "sdpa.r_proj",
    "pos_bias_([uv])": r"sdpa.\1_bias",
    r"conv_module\.layer_norm": "conv_layer_norm",
    "conv_module": "conv",
    "final_layer_norm": "layer_norm",
    "cross_attention": "encoder_decoder_attn",
}
_TYPE_CODES = {"float32": 0, "float16": 1, "int8": 16, "int32": 18}


def _string(text):
    return struct.pack("<i", len(text.encode())) + text.encode()


def _record(values):
    numbers = (values.ndim, _TYPE_CODES[values.dtype.name], *values.shape[::-1])
    return struct.pack(f"<2i{values.ndim}q", *numbers) + values.tobytes()


def _named_records(tensors, dtype):
    return [
        _string(name) + _record(np.atleast_1d(x).astype("int32" if "tracked" in name else dtype))
        for name, x in tensors.items()
    ]


def _table(entries):
    return struct.pack("<q", len(entries)) + b"".join(
        _string(key) + struct.pack("<d" if isinstance(value, float) else "<q", value)
        for key, value in entries.items()
    )


def _vocabulary(pieces):
    lengths = np.array([len(piece.encode()) for piece in pieces], np.int8)
    scores = -np.arange(len(pieces), dtype=np.float32)
    text = _string("\0".join(pieces))
    return [struct.pack("<q", len(pieces)), text, _record(lengths), _record(scores)]


def _read(folder):
    tensors = load_file(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    return config, {renamed(name, _FAIRSEQ2): tensors[name] for name in sorted(tensors)}


def text_positions(count, width, first):
    rates = 10000 ** -np.linspace(0, 1, width // 2)
    angles = np.outer(np.arange(first, first + count), rates)
    return np.hstack([np.sin(angles), np.cos(angles)])


def _as_released(name, values):
    if name.endswith(".bias") and "adaptor" not in name:
        return values[None]
    return values.squeeze() if "wise_conv" in name else values


def released_parts(folder, dtype="float32", first_position=2, settings=()):
    """The last part is the target vocabulary, which older files lack."""
    config, tensors = _read(folder)
    width, positions = config["hidden_size"], config["max_position_embeddings"]
    distances = np.outer(np.arange(127, -128, -1), 10000 ** -(np.arange(0, width, 2) / width))
    tensors = {name: _as_released(name, values) for name, values in tensors.items()} | {
        "text_decoder_frontend.embed.weight": tensors["final_proj.weight"] * width**0.5,
        "text_decoder_frontend.pos_encoder": text_positions(positions, width, first_position),
        "speech_encoder.pos_enc": np.dstack([np.sin(distances), np.cos(distances)]).reshape(
            -1, width
        ),
        "t2u_model.final_proj.weight": np.ones((3, width)),
    }
    hyperparameters = {
        "model_dim": width,
        "w2v2_encoder_config__num_fbank_channels": 80,
        "w2v2_encoder_config__fbank_stride": 2,
        "w2v2_encoder_config__num_encoder_layers": config["speech_encoder_layers"],
        "w2v2_encoder_config__dropout_p": 0.1,
        "mt_model_config__max_seq_len": positions,
        "mt_model_config__num_decoder_layers": config["decoder_layers"],
        "use_conformer_adaptor": 0,
        "num_adaptor_layers": 1,
        "adaptor_stride": 8,
        "adaptor_layer_norm": 1,
    }
    layers = {
        "text_decoder.layer_norm.eps": 1e-5,
        "text_decoder.layers.0.self_attn.num_heads": config["decoder_attention_heads"],
    }
    return [
        b"lmgg",
        _table(hyperparameters | dict(settings)),
        _table(layers),
        *_vocabulary(PIECES),
        struct.pack("<2q", len(tensors), 2**40),
        *_named_records(tensors, dtype),
        struct.pack("<q", 0),
    ]


def early_parts(folder, dtype="float32"):
    config, tensors = _read(folder)
    width, hidden = config["hidden_size"], config["speech_encoder_intermediate_size"]
    speech = (config["speech_encoder_layers"], config["speech_encoder_attention_heads"], hidden)
    text = (config["max_position_embeddings"], config["vocab_size"], 0, 7, config["decoder_layers"])
    header = [
        struct.pack("<5qf", width, width, 4096, 160, 1, 0),
        struct.pack("<14q3fiq", 0, 0, 0, 0, 80, 2, 1, 0, 0, 0, 1, *speech, 0, 0, 0, 0, 31),
        struct.pack("<9qf", width, *text, 8, config["decoder_attention_heads"], 128, 0.1),
        struct.pack("<9qf", width, 2048, 10082, 1, 4, 4, 16, 16, 8192, 0.1),
        struct.pack("<6qfq8s", 1, 0, 1, 8, 8, 1, 0.1, 2**40, b"hparams_"),
    ]
    embedding = {"text_decoder_frontend.embed.weight": tensors["final_proj.weight"]}
    return [b"lmgg", b"".join(header), *_named_records(embedding | tensors, dtype)]


LAYOUTS = {"released": released_parts, "early": early_parts}


def write_parts(path, parts):
    path.write_bytes(b"".join(parts))
    return path
