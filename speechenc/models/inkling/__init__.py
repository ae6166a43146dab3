"""Inkling's published sizes, and what llama.cpp wants in a file beside the weights."""

from speechenc.models.family import Extras, Family, Published
from speechenc.models.inkling.dialects import DIALECTS
from speechenc.models.inkling.network import Config, Inkling
from speechenc.models.inkling.vision import DEVIATION, EPSILON, MEAN, PATCH
from speechenc.store.model_file import ModelFile


def _extras(source: ModelFile, config: Config, decoder: None) -> Extras:
    metadata = {
        "general.type": "mmproj",
        "clip.audio.embedding_length": config.width,
        "clip.audio.block_count": 0,
        "clip.vision.projection_dim": config.width,
        "clip.vision.image_size": PATCH,
        "clip.vision.image_mean": MEAN,
        "clip.vision.image_std": DEVIATION,
    }
    for tower in ("audio", "vision"):
        metadata |= {
            f"clip.has_{tower}_encoder": True,
            f"clip.{tower}.feed_forward_length": 0,
            f"clip.{tower}.attention.head_count": 1,
            f"clip.{tower}.attention.layer_norm_epsilon": EPSILON,
        }
    return Extras(metadata)


FAMILY = Family(
    "inkling",
    Config,
    Inkling,
    dialects=DIALECTS,
    catalogue={
        "inkling": Published("thinkingmachines/Inkling", Config(6144)),
        "inkling-small": Published("thinkingmachines/Inkling-Small", Config(4096)),
    },
    extras=_extras,
)
