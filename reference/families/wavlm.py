from functools import partial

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
