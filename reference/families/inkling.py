import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import load_file
from transformers.models.inkling import modeling_inkling, processing_inkling

from reference.base import Reference
from reference.checkpoints import write_random_weights

MODEL_TYPES = ("inkling_mm_model",)

_LEVELS = {"dmel_min_value": -7.0, "dmel_max_value": 2.0}


class Model(Reference):
    """The two towers alone: the whole model would need its language model."""

    def __init__(self, folder):
        super().__init__()
        config = transformers.AutoConfig.from_pretrained(folder)
        self.extractor = transformers.InklingFeatureExtractor.from_pretrained(folder)
        self.weights = load_file(Path(folder, "model.safetensors"))
        self.audio = modeling_inkling.InklingAudioModel(config.audio_config).eval()
        self._fill(self.audio.embed_audio_tokens.embed_audio_tokens, "audio.encoder")
        self._fill(self.audio.norm, "audio.final_norm")
        self.vision_config = config.vision_config
        # A whole processor would need a tokenizer and torchvision.
        centres = torch.linspace(*_LEVELS.values(), 16, dtype=torch.float64).float()
        self.levels = partial(
            processing_inkling.InklingProcessor._extract_dmel_bins,
            SimpleNamespace(bin_centers=centres, **_LEVELS),
        )

    def _fill(self, module, name):
        """In the checkpoint's shape, since transformers cannot narrow the image tower."""
        module.weight = torch.nn.Parameter(self.weights[f"model.{name}.weight"].float())

    def features(self, samples):
        return self.extractor(samples, sampling_rate=16000, return_tensors="pt").input_features

    def forward(self, features):
        return self.audio(self.levels(features)).last_hidden_state

    @torch.inference_mode()
    def layers(self, samples):
        features = self.features(samples)
        output, summed = self(features), self.audio.embed_audio_tokens(self.levels(features))
        found = {"features": features, "0": summed, "encoder": output, "output": output}
        return {layer: values[0].numpy() for layer, values in found.items()}

    def image_tower(self):
        with torch.device("meta"):
            tower = modeling_inkling.InklingVisionModel(self.vision_config).eval()
        for number, layer in enumerate(tower.encoder_layers):
            self._fill(layer.projection, f"visual.layers.linear_{number}")
            if layer.add_norm:
                self._fill(layer.layer_norm, f"visual.layers.norm_{number}")
        self._fill(tower.final_norm, "visual.final_norm")
        return tower

    @torch.inference_mode()
    def image_rows(self, pixel_values):
        """From `[patches, 2, 40, 40, 3]` to a row per patch."""
        return self.image_tower()(torch.as_tensor(pixel_values)).last_hidden_state[:, 0].numpy()


def save(folder, width, image_widths, **image_settings):
    """A random checkpoint with the published names, and no language model."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {
        "model_type": MODEL_TYPES[0],
        "text_config": {"hidden_size": width},
        "audio_config": {"n_mel_bins": 80, "mel_vocab_size": 16, **_LEVELS},
        "vision_config": {"patch_size": 40, "temporal_patch_size": 2, "n_layers": 4},
    }
    processor = {
        "feature_extractor": transformers.InklingFeatureExtractor().to_dict(),
        "image_processor": image_settings,
    }
    for name, settings in (("config", config), ("processor_config", processor)):
        (folder / f"{name}.json").write_text(json.dumps(settings, indent=2) + "\n")
    shapes = {
        "audio.encoder": (80 * 16, width),
        "audio.final_norm": (width,),
        "visual.layers.linear_3": (width, 2 * image_widths[-1]),
        "visual.final_norm": (width,),
    }
    for number, (fold, inputs) in enumerate(zip((5, 2, 4), (3, *image_widths), strict=False)):
        shapes[f"visual.layers.linear_{number}"] = (image_widths[number], fold**2 * inputs)
        shapes[f"visual.layers.norm_{number}"] = (image_widths[number],)
    write_random_weights({f"model.{name}.weight": shape for name, shape in shapes.items()}, folder)


SMALL = {"inkling": partial(save, width=96, image_widths=(32, 64, 96))}
PUBLISHED = {"inkling": partial(save, width=6144, image_widths=(128, 320, 4800))}
