"""WavLM at its published sizes against transformers, on random weights."""

import shutil
from dataclasses import replace

import pytest
import torch
from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMModel

import speechenc
from reference import load_reference
from reference.checkpoints import voice_like
from reference.corpus import relative_error
from speechenc.models.registry import CATALOGUE

LARGE = {
    **{"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16},
    **{"intermediate_size": 4096, "do_stable_layer_norm": True, "feat_extract_norm": "layer"},
}


def save_published(folder, settings):
    """Weights that keep activations near one, with biases large enough to steer attention."""
    with torch.device("meta"):
        model = WavLMModel(WavLMConfig(**settings))
    generator = torch.Generator().manual_seed(0)
    for name, values in model.to_empty(device="cpu").state_dict().items():
        bound = 3 if "rel_attn" in name else (3 / values[0].numel()) ** 0.5
        values.uniform_(-1, 1, generator=generator).mul_(bound if values.ndim > 1 else 0.3)
        values += name.endswith("norm.weight")
    model.save_pretrained(folder)
    Wav2Vec2FeatureExtractor(do_normalize=bool(settings)).save_pretrained(folder)
    return folder


# 17 s reach past the farthest bucket, of 800 frames.
@pytest.mark.parametrize(
    ("name", "settings", "seconds"), [("wavlm-base-plus", {}, 17), ("wavlm-large", LARGE, 2)]
)
def test_every_layer(tmp_path, empty_cache, name, settings, seconds):
    folder, samples = save_published(tmp_path / name, settings), voice_like(seconds * 16000)
    expected = load_reference(folder).layers(samples)
    with speechenc.load(f"{folder}:f32", device="cpu") as model:
        config = replace(model.network.config, epsilon=1e-5)  # A GGUF rounds it to float32.
        found = model.encode(samples, sample_rate=16000, layer="all").embeddings
    shutil.rmtree(tmp_path)  # It holds gigabytes.
    assert config == CATALOGUE[name][1].config
    for layer, values in enumerate(found):
        assert relative_error(values, expected[str(layer)]) < 1e-4, layer
