from functools import partial

import torch
from transformers import Wav2Vec2FeatureExtractor, WavLMConfig, WavLMModel

from reference.families.wav2vec2 import Model as Model
from reference.families.wav2vec2 import save_small

MODEL_TYPES = ("wavlm",)

# The stored clip has 27 frames, so it meets exact, logarithmic and clipped distances.
_save = partial(
    save_small, "wavlm", num_conv_pos_embeddings=16, num_buckets=16, max_bucket_distance=19
)

SMALL = {
    "wavlm": partial(_save, standardise=False),
    "wavlm-large": partial(
        _save,
        symbols=["<pad>", "<s>", "</s>", "<unk>", *"|ABCDE"],
        do_stable_layer_norm=True,
        feat_extract_norm="layer",
    ),
}

_LARGE = {
    **{"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16},
    **{"intermediate_size": 4096, "do_stable_layer_norm": True, "feat_extract_norm": "layer"},
}


def _save_published(settings, folder):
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


PUBLISHED = {
    "wavlm-base-plus": partial(_save_published, {}),
    "wavlm-large": partial(_save_published, _LARGE),
}
