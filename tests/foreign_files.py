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


_LLAMA_CPP_TEXT = {
    r"^dec\.": "",
    r"^blocks": "blk",
    "norm_(attn|ffn)": r"\1_norm",
    r"attn\.o\.": "attn_output.",
    r"(attn|ffn)\.": r"\1_",
}
_LLAMA_CPP_KEYS = {
    "block_count": "n_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "n_heads",
    "attention.head_count_kv": "n_kv_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "rope.freq_base": "rope_theta",
    "embedding_scale": "embedding_multiplier",
    "attention.scale": "attention_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
}


def llama_cpp_text(metadata, tensors, architecture):
    """The language model of a float32 file of transcribe.cpp, under llama.cpp's names."""
    own = {key.partition(".decoder.")[2]: value for key, value in metadata.items()}
    keys = {f"{architecture}.{k}": own[leaf] for k, leaf in _LLAMA_CPP_KEYS.items() if leaf in own}
    keys |= {key: value for key, value in metadata.items() if key.startswith("tokenizer.")}
    weights = {renamed(n, _LLAMA_CPP_TEXT): x for n, (x, _) in tensors.items() if n[:4] == "dec."}
    return {"general.architecture": architecture, **keys}, weights


def interleaved(rows, head_size):
    """Queries or keys as llama.cpp orders Granite's: the two halves of each head alternate."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def granite_pair(path):
    """The mmproj and the language model, as keys and tensors, from transcribe.cpp's file."""
    metadata, tensors = read_gguf(path)
    text_keys, text = llama_cpp_text(metadata, tensors, "granite")
    size = text_keys["granite.attention.key_length"]
    text |= {n: interleaved(x, size) for n, x in text.items() if re.search(r"attn_[qk]\.", n)}
    keys = {
        "block_count": "encoder.n_layers",
        "embedding_length": "encoder.hidden",
        "attention.head_count": "encoder.n_heads",
        "chunk_size": "encoder.context_size",
        "max_pos_emb": "encoder.max_pos_emb",
        "projector.head_count": "projector.n_heads",
        "projection_dim": "decoder.hidden_size",
    }
    audio_keys = {f"clip.audio.{key}": metadata[f"stt.granite.{its}"] for key, its in keys.items()}
    audio_keys |= {"general.architecture": "clip", "clip.projector_type": "granite_speech"}
    rules = {
        r"^enc\.input_linear": "a.input_projection",
        r"^enc\.ctc_proj": "a.enc_ctc_out",
        r"^enc\.ctc_bypass": "a.enc_ctc_out_mid",
        r"^enc\.blocks": "a.blk",
        r"^proj\.qformer\.blocks": "a.proj_blk",
        r"^proj\.qformer\.final_norm": "a.proj_norm",
        r"^proj\.": "a.proj_",
        "norm_ff1": "ffn_norm",
        "norm_ff2": "ffn_norm_1",
        r"ff1\.(up|down)": r"ffn_\1",
        r"ff2\.(up|down)": r"ffn_\1_1",
        "norm_attn": "ln1",
        "norm_post": "ln2",
        r"norm_(self_attn|cross_attn|ffn)": r"\1_norm",
        r"rel_pos_emb\.weight": "rel_pos_emb",
        r"conv\.pointwise": "conv_pw",
        r"conv\.depthwise": "conv_dw",
        r"conv\.bn": "conv_norm",
        r"(attn|ffn)\.": r"\1_",
    }
    audio = {renamed(n, rules): x for n, x in tensors.items() if n.startswith(("enc.", "proj."))}
    return (audio_keys, audio), (text_keys, text)


def qwen3_asr_cpp(path):
    """The keys and tensors of predict-woo's qwen3-asr.cpp, from transcribe.cpp's file."""
    metadata, tensors = read_gguf(path)
    keys, weights = llama_cpp_text(metadata, tensors, "qwen3-asr")
    for key, its in {
        "encoder.layer_count": "n_layers",
        "encoder.embedding_length": "d_model",
        "encoder.attention.head_count": "n_heads",
        "encoder.feed_forward_length": "ffn_dim",
        "num_mel_bins": "num_mel_bins",
        "conv_channels": "downsample_hidden",
    }.items():
        keys[f"qwen3-asr.audio.{key}"] = metadata[f"stt.qwen3_asr.encoder.{its}"]
    rules = {
        r"^enc\.": "audio.encoder.",
        r"conv\.(\d)": lambda match: f"conv{int(match[1]) + 1}",
        "blocks": "blk",
        "norm_(attn|ffn)": r"\1_norm",
        r"ffn\.fc1": "ffn_up",
        r"ffn\.fc2": "ffn_down",
        r"attn\.": "attn_",
    }
    return keys, weights | {renamed(n, rules): x for n, x in tensors.items() if n[:4] == "enc."}
