"""Files in other programs' formats, written from their descriptions and without our own code."""

import json
import re
import struct

import gguf
import numpy as np
from safetensors.numpy import load_file, save_file

Type = gguf.GGMLQuantizationType


def renamed(name, rules):
    for pattern, replacement in rules.items():
        name = re.sub(pattern, replacement, name)
    return name


def write_gguf(path, metadata, tensors, alignment=None):
    """A tensor is an array, or the bytes of its rows and their type."""
    writer = gguf.GGUFWriter(path, metadata["general.architecture"])
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, value in metadata.items():
        if key != "general.architecture":
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind.UINT32 if kind == kind.INT32 else kind)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def read_gguf(path):
    """The metadata, and the tensors as `write_gguf` takes them."""
    reader = gguf.GGUFReader(path)
    metadata = {k: field.contents() for k, field in reader.fields.items() if k[:5] != "GGUF."}
    return metadata, {each.name: (each.data, each.tensor_type) for each in reader.tensors}


_WHISPER_CPP = {
    r"^model\.": "",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"encoder\.layer_norm": "encoder.ln_post",
    r"decoder\.layer_norm": "decoder.ln",
    r"\.layers\.": ".blocks.",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "_layer_norm": "_ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}


def write_whisper_bin(folder, path, tokens, vocabulary=51865, kind=Type.F32):
    """From a checkpoint, whose embedding is repeated to fill the vocabulary."""
    config = json.loads((folder / "config.json").read_text())
    width, bands = config["d_model"], config["num_mel_bins"]
    audio = (1500, width, config["encoder_attention_heads"], config["encoder_layers"])
    text = (config["max_target_positions"], width, config["decoder_attention_heads"])
    header = (vocabulary, *audio, *text, config["decoder_layers"], bands, 2001)
    parts = [struct.pack("<I13i", 0x67676D6C, *header, bands, 201), bytes(4 * bands * 201)]
    parts += [struct.pack("<i", len(tokens)), *(struct.pack("<i", len(t)) + t for t in tokens)]
    for name, values in load_file(folder / "model.safetensors").items():
        name = renamed(name, _WHISPER_CPP)
        if "token_embedding" in name:
            values = np.resize(values, (vocabulary, width))
        own = kind if values.ndim == 2 and name.endswith("weight") else Type.F32
        if re.search(r"conv.\.bias", name):
            values = values[:, None]
        numbers = (values.ndim, len(name), own, *values.shape[::-1])
        parts += [struct.pack(f"<{len(numbers)}i", *numbers), name.encode()]
        parts.append(gguf.quantize(values, own).tobytes())
    path.write_bytes(b"".join(parts))
    return path


_CRISPASR = {
    r"^(wav2vec2|hubert)\.": "",
    r"feature_extractor\.conv_layers\.(\d)\.layer_norm": r"cnn.\1.norm",
    r"feature_extractor\.conv_layers": "cnn",
    r"feature_projection\.layer_norm": "feat_proj.ln",
    r"feature_projection\.projection": "feat_proj",
    r"encoder\.pos_conv_embed\.conv": "pos_conv",
    r"encoder\.layer_norm": "enc.ln",
    r"encoder\.layers": "enc",
    "final_layer_norm": "ln2",
    "layer_norm": "ln1",
    r"attention\.(\w+)_proj": r"attn.\1",
    r"feed_forward\.intermediate_dense": "ffn.fc1",
    r"feed_forward\.output_dense": "ffn.fc2",
}


def crispasr_wav2vec2(folder):
    """The metadata and tensors that CrispASR's converter makes of a checkpoint, faults included."""
    config = json.loads((folder / "config.json").read_text())
    tensors = {renamed(n, _CRISPASR): x for n, x in load_file(folder / "model.safetensors").items()}
    length, direction = (
        tensors.pop(f"pos_conv.parametrizations.weight.original{n}") for n in (0, 1)
    )
    tensors["pos_conv.weight"] = length * direction / np.sqrt((direction**2).sum((0, 1)))
    is_hubert = config["model_type"] == "hubert"
    copied = "hidden_size num_hidden_layers num_attention_heads intermediate_size vocab_size"
    copied += " layer_norm_eps num_conv_pos_embeddings num_conv_pos_embedding_groups"
    keys = {key: config[key] for key in copied.split()} | {
        "num_feat_extract_layers": 7,
        "feat_extract_norm_type": int(is_hubert or config["feat_extract_norm"] == "layer"),
        "do_stable_layer_norm": int(is_hubert or config["do_stable_layer_norm"]),
        "global_ln_before_encoder": int(not (is_hubert or config["do_stable_layer_norm"])),
        "pad_token_id": 0,
    }
    for n in range(7):
        keys |= {f"{key}_{n}": config[key][n] for key in ("conv_dim", "conv_kernel", "conv_stride")}
        keys[f"cnn_has_norm_{n}"] = int(f"cnn.{n}.norm.weight" in tensors)
    metadata = {f"wav2vec2.{key}": value for key, value in keys.items()}
    if (folder / "vocab.json").exists():
        numbers = json.loads((folder / "vocab.json").read_text())
        metadata["tokenizer.ggml.tokens"] = sorted(numbers, key=numbers.get)
        metadata["tokenizer.ggml.padding_token_id"] = 1
    return {"general.architecture": "wav2vec2", **metadata}, tensors


def shard(folder):
    """Split a checkpoint's weights in two, and return the files."""
    tensors, places = load_file(folder / "model.safetensors"), {}
    paths = [folder / f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for start, path in enumerate(paths):
        part = dict(list(tensors.items())[start::2])
        save_file(part, path)
        places |= dict.fromkeys(part, path.name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (folder / "model.safetensors").unlink()
    return paths
