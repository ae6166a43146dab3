"""Seeded random weights, which let a checkpoint be rebuilt from the shapes of its tensors."""

import json
import math
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

SHAPES = "shapes.json"

_FIRST_DECODER_BLOCK = re.compile(r"((?:decoder|language_model(?:\.model)?)\.layers)\.0\.")


def random_tensor(name, shape):
    """Scaled to keep activations near one. NumPy promises never to change this generator."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) > 1:
        values *= math.sqrt(3 / math.prod(shape[1:]))
    else:
        values = 0.3 * values + name.endswith(("weight", "running_var"))
    return np.asarray(values, np.float32)


def write_random_weights(shapes, folder):
    tensors = {name: random_tensor(name, shape) for name, shape in shapes.items()}
    save_file(tensors, Path(folder, "model.safetensors"), metadata={"format": "pt"})


def rebuild(stored, folder):
    """Make a whole checkpoint in `folder` from the settings and shapes in `stored`."""
    shutil.copytree(stored, folder, ignore=shutil.ignore_patterns("*.npz", SHAPES))
    write_random_weights(json.loads(Path(stored, SHAPES).read_text()), folder)
    return folder


def rebuild_with_two_decoder_blocks(stored, folder):
    """Like `rebuild`. One block would show neither a prompt's mask nor caches that are mixed up."""
    shutil.copytree(stored, folder, ignore=shutil.ignore_patterns("*.npz", SHAPES))
    shapes = json.loads(Path(stored, SHAPES).read_text())
    shapes |= {_FIRST_DECODER_BLOCK.sub(r"\1.1.", name): shape for name, shape in shapes.items()}
    write_random_weights(shapes, folder)
    config = json.loads(Path(stored, "config.json").read_text())
    if text := config.get("text_config"):
        text["num_hidden_layers"] = 2
        text.pop("layer_types", None)
    else:
        config |= dict.fromkeys(config.keys() & {"decoder_layers", "decoder_num_hidden_layers"}, 2)
    Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def rebuild_with_lively_joint(stored, folder):
    """Like `rebuild`. As it is, a random transducer would write one token, and never a blank."""
    path = rebuild(stored, folder) / "model.safetensors"
    tensors = load_file(path)
    frames = np.load(Path(stored, "expected.npz"))["output"]
    tensors["decoder.embedding.weight"] *= 15
    tensors["decoder.lstm.weight_ih_l1"] *= 6
    tensors["decoder.decoder_projector.weight"] *= 12
    projector, head = tensors["encoder_projector.weight"], tensors["joint.head.weight"]
    projector *= 3 / frames.std(0).mean()
    tensors["encoder_projector.bias"] -= projector @ frames.mean(0)
    head -= head.mean(1, keepdims=True)
    bias, blank = tensors["joint.head.bias"], len(tensors["decoder.embedding.weight"]) - 1
    bias[blank] += 2 if len(bias) > blank + 1 else 6
    bias[blank + 1 : blank + 2] -= 3  # Too many durations of 0 would hold a TDT at one frame.
    save_file(tensors, path, metadata={"format": "pt"})
    return folder


def transducer_clips():
    """Those whose greedy steps are stored."""
    return [voice_like(count, seed) for seed, count in enumerate((64000, 9000, 40000))]


def decoder_sources(frames):
    """The encoder frames that each of the two stored sequences of tokens was given."""
    return [frames, frames[len(frames) // 2 :]]


def voice_like(count, seed=0):
    """Samples at 16 kHz whose pitch and loudness wander, with a little noise and an offset."""
    random, time = np.random.RandomState(seed), np.arange(count) / 16000
    phase = 2 * np.pi * (140 * time + 9 * np.sin(5 * time))
    tone = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    loudness = 0.1 * (1.1 + np.sin(11 * time + random.uniform(0, 6)))
    return (loudness * tone + random.normal(0.01, 0.02, count)).astype(np.float32)
