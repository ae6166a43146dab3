import json
from functools import partial
from pathlib import Path

import torch
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCTC,
    Wav2Vec2CTCTokenizer,
    Wav2Vec2FeatureExtractor,
)

from reference.base import Reference

MODEL_TYPES = ("wav2vec2", "hubert")


class Model(Reference):
    def __init__(self, folder):
        super().__init__()
        has_head = Path(folder, "vocab.json").exists()
        model = (AutoModelForCTC if has_head else AutoModel).from_pretrained(folder).eval()
        self.network, self.head = model.base_model, getattr(model, "lm_head", None)
        self.extractor = Wav2Vec2FeatureExtractor.from_pretrained(folder)
        self.tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(folder) if has_head else None

    def features(self, samples):
        return self.extractor(samples, sampling_rate=16000, return_tensors="pt").input_values

    def forward(self, features):
        return self.network(features).last_hidden_state

    @torch.inference_mode()
    def text(self, samples):
        return self.tokenizer.decode(self.head(self(self.features(samples)))[0].argmax(-1))

    def taps(self):
        return self.network.encoder.layers, {}

    @torch.inference_mode()
    def layers(self, samples):
        found = super().layers(samples)
        if self.head:
            found["ctc"] = self.head(torch.from_numpy(found["output"])).log_softmax(-1).numpy()
        return found


def save_tokenizer(folder, symbols, **settings):
    vocabulary = Path(folder, "vocab.json")
    vocabulary.write_text(json.dumps({symbol: number for number, symbol in enumerate(symbols)}))
    Wav2Vec2CTCTokenizer(vocabulary, **settings).save_pretrained(folder)


def save_small(model_type, folder, symbols=None, tokenizer=None, standardise=True, **settings):
    config = AutoConfig.for_model(
        model_type,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=96,
        conv_dim=[32] * 7,
        num_conv_pos_embedding_groups=4,
        vocab_size=len(symbols or "?"),
        **settings,
    )
    (AutoModelForCTC if symbols else AutoModel).from_config(config).save_pretrained(folder)
    Wav2Vec2FeatureExtractor(do_normalize=standardise).save_pretrained(folder)
    if symbols:
        save_tokenizer(folder, symbols, **tokenizer or {})


SMALL = {
    "wav2vec2-base": partial(
        save_small,
        "wav2vec2",
        symbols=["<pad>", "<s>", "</s>", "<unk>", *"|ABCDE"],
        num_conv_pos_embeddings=16,
    ),
    "wav2vec2-large": partial(
        save_small,
        "wav2vec2",
        symbols=[*"aé|ß", "[UNK]", "[PAD]"],
        tokenizer={"pad_token": "[PAD]", "unk_token": "[UNK]"},
        num_conv_pos_embeddings=15,
        do_stable_layer_norm=True,
        feat_extract_norm="layer",
        conv_bias=True,
    ),
    "hubert": partial(
        save_small,
        "hubert",
        standardise=False,
        num_conv_pos_embeddings=16,
        feat_proj_layer_norm=False,
    ),
}


def _save_base(folder):
    AutoModel.from_config(AutoConfig.for_model("wav2vec2")).save_pretrained(folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)


PUBLISHED = {"wav2vec2-base-960h": _save_base}
