"""The names of Inkling's two towers in llama.cpp's files and in checkpoints."""

from collections.abc import Mapping

from speechenc.audio import SAMPLE_RATE
from speechenc.models.dialect import Dialect, Key, Names, leading_size
from speechenc.models.inkling.network import BANK, HIGHEST, HOP, LEVELS, LOWEST
from speechenc.models.inkling.vision import COLOURS, COPIES, FOLDS, PATCH
from speechenc.store.model_file import ARCHITECTURE, ModelFile

_IMAGE_LAYERS = len(FOLDS) + 1


def _names(keys: Mapping[str, Key], tensors: Mapping[str, str]) -> Names:
    """The names of both towers. No setting gives the image tower's inner widths; its tensors do."""

    def image_widths(file: ModelFile) -> list[int] | None:
        norms = [names.stored_names(f"v.hmlp.{n}.norm.weight") for n in range(len(FOLDS))]
        sizes = [size for norm in norms if (size := leading_size(file, *norm))]
        return sizes if len(sizes) == len(norms) else None

    names = Names({**keys, "image_widths": image_widths}, tensors)
    return names


LLAMA_CPP = Dialect(
    "llama.cpp",
    {ARCHITECTURE: "clip", "clip.audio.projector_type": "inkling"},
    encoder=_names(
        {
            "width": "clip.audio.projection_dim",
            "image_scale": "speechenc.inkling.image_scale",
            "longest_scaled_edge": "speechenc.inkling.longest_scaled_edge",
        },
        {},
    ),
    requires={
        "clip.audio.num_mel_bins": BANK.bands,
        "clip.vision.projector_type": "inkling",
        "clip.vision.patch_size": PATCH,
        "clip.vision.embedding_length": COLOURS,
        "clip.vision.block_count": _IMAGE_LAYERS,
    },
)

CHECKPOINT = Dialect(
    "checkpoint",
    {"model_type": "inkling_mm_model"},
    encoder=_names(
        {
            "width": "text_config.hidden_size",
            "image_scale": "processor.image_processor.rescale_image_frac",
            "longest_scaled_edge": "processor.image_processor.rescale_image_max_upscaled_long_edge",
        },
        # The published names, and then those of transformers' modules.
        {
            "a.dmel.embedding": "model.audio.encoder"
            "|model.audio_tower.embed_audio_tokens.embed_audio_tokens",
            "a.dmel.final_norm": "model.audio.final_norm|model.audio_tower.norm",
            "v.hmlp.final_norm": "model.visual.final_norm|model.vision_tower.final_norm",
            **{
                f"v.hmlp.{n}.{part}": f"model.visual.layers.{part}_{n}"
                f"|model.vision_tower.encoder_layers.{n}.{module}"
                for n in range(_IMAGE_LAYERS)
                for part, module in (("linear", "projection"), ("norm", "layer_norm"))
            },
        },
    ),
    requires={
        "audio_config.n_mel_bins": BANK.bands,
        "audio_config.mel_vocab_size": LEVELS,
        "audio_config.dmel_min_value": LOWEST,
        "audio_config.dmel_max_value": HIGHEST,
        "processor.dmel_min_value": LOWEST,
        "processor.dmel_max_value": HIGHEST,
        "processor.feature_extractor.sampling_rate": SAMPLE_RATE,
        "processor.feature_extractor.hop_length": HOP,
        "processor.feature_extractor.n_fft": BANK.fft_size,
        "vision_config.patch_size": PATCH,
        "vision_config.temporal_patch_size": COPIES,
    },
    needed=("model.audio.", "model.visual.", "model.audio_tower.", "model.vision_tower."),
)


DIALECTS = (LLAMA_CPP, CHECKPOINT)
