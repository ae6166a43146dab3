"""Small models and short recordings, under the names that the manual's examples use."""

import json
import re
import shutil
import string

import numpy as np
import soundfile
from PIL import Image
from safetensors.numpy import load_file, save_file

from reference.checkpoints import SHAPES, random_tensor, rebuild, voice_like, write_random_weights
from speechenc.models.registry import CATALOGUE
from tests.foreign_files import write_whisper_bin
from tests.helpers import SAMPLE, STORED, write_clip
from tests.recordings import write_encoded

_TEXT = "Good morning."


def _configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def _deepened(name, folder, depth):
    """The small checkpoints have two blocks, and examples ask for later ones."""
    _configure(rebuild(STORED / name, folder), num_hidden_layers=depth)
    shapes = json.loads((STORED / name / SHAPES).read_text())
    deeper = {
        re.sub(r"encoder\.layers\.0", f"encoder.layers.{number}", tensor): shape
        for tensor, shape in shapes.items()
        for number in range(depth)
    }
    write_random_weights(deeper, folder)
    return folder


def _with_indifferent_head(folder):
    """It knows every letter and hardly prefers any, so `align` accepts any transcript."""
    symbols = ["<pad>", "<s>", "</s>", "<unk>", "|", "'", *string.ascii_uppercase]
    (folder / "vocab.json").write_text(json.dumps({each: n for n, each in enumerate(symbols)}))
    _configure(folder, vocab_size=len(symbols))
    tensors = load_file(folder / "model.safetensors")
    for name in ("lm_head.weight", "lm_head.bias"):
        tensors[name] = random_tensor(name, (len(symbols), *tensors[name].shape[1:])) / 100
    save_file(tensors, folder / "model.safetensors")
    return folder


def models(checkpoint, folder):
    """By name. An existing path wins over any other reading of a name, so links will do."""
    tokens = [bytes([byte]) for byte in range(256)]
    special = {
        "wav2vec2": _with_indifferent_head(_deepened("wav2vec2-base", folder / "wav2vec2", 12)),
        "w2v-bert": _deepened("w2v-bert", folder / "w2v-bert", 24),
        "whisper": write_whisper_bin(checkpoint("whisper"), folder / "whisper.bin", tokens),
    }
    named = {
        "seamlessM4T_medium.ggml": checkpoint("seamless"),
        "ibm-granite/granite-speech-4.1-2b-GGUF/mmproj-model-f16.gguf": checkpoint("granite"),
    }
    for name, (family, published) in CATALOGUE.items():
        small = special.get(family.name) or checkpoint(family.name)
        named |= dict.fromkeys([name, f"random:{name}", published.repository], small)
    return named


def write_inputs(folder):
    voice = voice_like(16000)
    for name in ("samples", "videos", "data/train"):
        (folder / name).mkdir(parents=True)
    shutil.copy(SAMPLE, folder / "samples")
    for name, codec in {"talk.mp3": "mp3", "talk.mp4": "aac", "videos/talk.mp4": "aac"}.items():
        write_encoded(folder / name, codec, voice)
    write_encoded(folder / "lecture.mp4", "aac", np.tile(voice, 11))
    soundfile.write(folder / "call.wav", np.stack([voice, voice[::-1]], 1), 16000)
    (folder / "dump.pcm").write_bytes((voice * 32768).astype("<i2").tobytes())
    Image.new("RGB", (48, 48), "teal").save(folder / "picture.png")
    clips = {name: f"recordings/{name}.wav" for name in "ab"}
    for seed, path in enumerate(clips.values()):
        write_clip(folder / path, seed=seed)
    entries = [json.dumps({"audio_filepath": path, "text": _TEXT}) for path in clips.values()]
    texts = {
        "talk.txt": [_TEXT],
        "late.srt": ["1", "00:00:05,000 --> 00:00:06,000", _TEXT],
        "train.jsonl": entries,
        "dev.jsonl": entries,
        "data/train/wav.scp": [f"{name} {path}" for name, path in clips.items()],
    }
    for name, lines in texts.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
    return folder
