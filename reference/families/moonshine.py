from functools import partial

import torch
from tokenizers import Tokenizer, models
from transformers import MoonshineConfig, MoonshineForConditionalGeneration

from reference.base import EncoderDecoder

MODEL_TYPES = ("moonshine",)


class Model(EncoderDecoder):
    def __init__(self, folder):
        super().__init__()
        self.whole = MoonshineForConditionalGeneration.from_pretrained(folder).eval()
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")

    def features(self, samples):
        return torch.from_numpy(samples)[None]

    def forward(self, features):
        return self.whole.model.encoder(features).last_hidden_state

    def text(self, samples):
        return self.tokenizer.decode(self.whole.generate(self.features(samples))[0].tolist())

    def taps(self):
        return self.whole.model.encoder.layers, {}


def _save(folder, **sizes):
    tokens = ["<unk>", "<s>", "</s>", *"▁abc", "▁a"]
    config = MoonshineConfig(vocab_size=len(tokens), decoder_num_hidden_layers=1, **sizes)
    MoonshineForConditionalGeneration(config).save_pretrained(folder)
    numbers = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(numbers, [("▁", "a")], unk_token="<unk>"))
    tokenizer.add_special_tokens(tokens[:3])
    tokenizer.save(str(folder / "tokenizer.json"))


SMALL = {
    "moonshine": partial(_save, hidden_size=96, intermediate_size=128, encoder_num_hidden_layers=2)
}
PUBLISHED = {"moonshine-tiny": _save}
