"""Write `tests/stored` from transformers: `python -m reference [NAME...]`."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors import safe_open

from reference import family_modules, load_reference
from reference.checkpoints import (
    SHAPES,
    decoder_sources,
    rebuild,
    rebuild_with_lively_joint,
    rebuild_with_two_decoder_blocks,
    transducer_clips,
    voice_like,
)

STORED = Path(__file__).parents[1] / "tests" / "stored"


def store(name, save):
    folder = STORED / name
    shutil.rmtree(folder, ignore_errors=True)
    save(folder)
    weights = folder / "model.safetensors"
    with safe_open(weights, "pt") as file:
        shapes = {key: file.get_slice(key).get_shape() for key in sorted(file.keys())}
    weights.unlink()
    (folder / SHAPES).write_text(json.dumps(shapes) + "\n")
    with tempfile.TemporaryDirectory() as scratch:
        reference = load_reference(rebuild(folder, Path(scratch, name)))
        layers = reference.layers(voice_like(reference.stored_samples))
    np.savez_compressed(folder / "expected.npz", samples=reference.stored_samples, **layers)
    if hasattr(reference, "logits"):
        store_logits(folder, layers["output"])
    if reference.is_transducer:
        store_transducer(folder, layers["output"])


def store_transducer(folder, frames):
    """The joint's logits after a blank and random tokens; and some clips' greedy steps and text."""
    with tempfile.TemporaryDirectory() as scratch:
        reference = load_reference(rebuild_with_lively_joint(folder, Path(scratch, "model")))
        blank, clips = reference.whole.config.blank_token_id, transducer_clips()
        tokens = np.array([blank, *np.random.RandomState(0).randint(0, blank, 5)])
        logits, texts = reference.joint_logits(frames, tokens), list(map(reference.text, clips))
        steps = {f"steps{number}": reference.steps(clip) for number, clip in enumerate(clips)}
    np.savez_compressed(folder / "joint.npz", tokens=tokens, logits=logits, texts=texts, **steps)


def store_logits(folder, frames):
    """`[2, 12]` random tokens, and the `[2, 12, vocabulary]` logits that follow each."""
    with tempfile.TemporaryDirectory() as scratch:
        reference = load_reference(rebuild_with_two_decoder_blocks(folder, Path(scratch, "model")))
        vocabulary = reference.whole.get_output_embeddings().out_features
        # Not token 0: SeamlessM4T gives padding no position, and no decoding ever feeds it.
        tokens = np.random.RandomState(0).randint(1, vocabulary, (2, 12))
        logits = list(map(reference.logits, decoder_sources(frames), tokens, strict=True))
    np.savez_compressed(folder / "decoder.npz", tokens=tokens, logits=logits)


for module in family_modules():
    for name, save in module.SMALL.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            store(name, save)
