from functools import partial
from pathlib import Path

import torch
from transformers import (
    SeamlessM4TFeatureExtractor,
    Wav2Vec2BertConfig,
    Wav2Vec2BertForCTC,
    Wav2Vec2BertModel,
    Wav2Vec2CTCTokenizer,
)

from reference.base import Reference
from reference.families.wav2vec2 import save_tokenizer

MODEL_TYPES = ("wav2vec2-bert",)


class Conformer(Reference):
    """What w2v-BERT and SeamlessM4T share. A subclass sets `network`."""

    stored_samples = 23800
    """73 frames, which is beyond the reach of relative keys, and half of another."""

    def __init__(self, folder):
        super().__init__()
        self.extractor = SeamlessM4TFeatureExtractor.from_pretrained(folder)

    def features(self, samples):
        # By default an odd frame would be paired with padding, and the pair then masked.
        options = dict(sampling_rate=16000, pad_to_multiple_of=None, return_tensors="pt")
        return self.extractor(samples, **options).input_features

    def forward(self, features):
        return self.network(features).last_hidden_state

    def layers(self, samples):
        return super().layers(samples) | {"features": self.features(samples)[0].numpy()}


class Model(Conformer):
    def __init__(self, folder):
        super().__init__(folder)
        has_head = Path(folder, "vocab.json").exists()
        model = (Wav2Vec2BertForCTC if has_head else Wav2Vec2BertModel).from_pretrained(folder)
        self.network, self.head = model.eval().base_model, getattr(model, "lm_head", None)
        self.tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(folder) if has_head else None

    def taps(self):
        blocks = self.network.encoder.layers
        return blocks, {"encoder": blocks[-1]}

    def layers(self, samples):
        found = super().layers(samples)
        if self.head:
            logits = self.head(torch.from_numpy(found["output"])).detach()
            found["ctc"] = logits.log_softmax(-1).numpy()
        return found


def save(folder, symbols=None, **settings):
    sizes = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=96)
    config = Wav2Vec2BertConfig(vocab_size=len(symbols or "?"), **sizes | settings)
    (Wav2Vec2BertForCTC if symbols else Wav2Vec2BertModel)(config).save_pretrained(folder)
    SeamlessM4TFeatureExtractor().save_pretrained(folder)
    if symbols:
        save_tokenizer(folder, symbols, pad_token="[PAD]", unk_token="[UNK]")


SMALL = {
    "w2v-bert": save,
    "w2v-bert-ctc": partial(save, symbols=[*"|abcé", "[UNK]", "[PAD]"], add_adapter=True),
}
_SIZES = dict(hidden_size=1024, num_hidden_layers=24, intermediate_size=4096)
PUBLISHED = {"w2v-bert-2.0": partial(save, **_SIZES, num_attention_heads=16)}
