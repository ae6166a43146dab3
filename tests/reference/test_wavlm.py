"""WavLM at its published sizes against transformers, on random weights."""

import shutil
from dataclasses import replace

import pytest

import speechenc
from reference import load_reference
from reference.checkpoints import voice_like
from reference.corpus import relative_error
from reference.families.wavlm import PUBLISHED
from speechenc.models.registry import CATALOGUE


# 17 s reach past the farthest bucket, of 800 frames.
@pytest.mark.parametrize(("name", "seconds"), [("wavlm-base-plus", 17), ("wavlm-large", 2)])
def test_every_layer(tmp_path, empty_cache, name, seconds):
    folder, samples = tmp_path / name, voice_like(seconds * 16000)
    PUBLISHED[name](folder)
    expected = load_reference(folder).layers(samples)
    with speechenc.load(f"{folder}:f32", device="cpu") as model:
        config = replace(model.network.config, epsilon=1e-5)  # A GGUF rounds it to float32.
        found = model.encode(samples, sample_rate=16000, layer="all").embeddings
    shutil.rmtree(tmp_path)  # It holds gigabytes.
    assert config == CATALOGUE[name][1].config
    for layer, values in enumerate(found):
        assert relative_error(values, expected[str(layer)]) < 1e-4, layer
