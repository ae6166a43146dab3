import json
import warnings
from functools import partial
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import (
    AutoProcessor,
    ParakeetFeatureExtractor,
    ParakeetForCTC,
    ParakeetForRNNT,
    ParakeetForTDT,
    ParakeetProcessor,
    ParakeetTokenizer,
)
from transformers.models.parakeet.modeling_parakeet import ParakeetEncoderModelOutput

from reference.base import Reference

_CLASSES = {
    each.config_class.model_type: each for each in (ParakeetForTDT, ParakeetForRNNT, ParakeetForCTC)
}
MODEL_TYPES = tuple(_CLASSES)
_BATCH = 4


class Model(Reference):
    stored_samples = 19500
    """121 frames of features, so that each convolution meets an odd length."""

    def __init__(self, folder):
        super().__init__()
        kind = json.loads(Path(folder, "config.json").read_text())["model_type"]
        self.whole = _CLASSES[kind].from_pretrained(folder, dtype=torch.float32).eval()
        self.processor = AutoProcessor.from_pretrained(folder)
        self.is_transducer = kind != "parakeet_ctc"

    def features(self, samples):
        # The extractor adds a frame of padding, and masks it.
        inputs = self.processor(samples, sampling_rate=16000)
        return inputs.input_features[:, : inputs.attention_mask.sum()]

    def forward(self, features):
        return self.whole.encoder(features).last_hidden_state

    def taps(self):
        return self.whole.encoder.layers, {}

    @torch.inference_mode()
    def layers(self, samples):
        found = super().layers(samples) | {"features": self.features(samples)[0].numpy()}
        if not self.is_transducer:
            logits = self.whole.ctc_head(torch.from_numpy(found["output"])[None])
            found["ctc"] = logits[0].log_softmax(-1).numpy()
        return found

    @torch.inference_mode()
    def joint_logits(self, frames, tokens):
        """`[frames, tokens, outputs]`: the joint network's, after each of the tokens in turn."""
        projected = self.whole.encoder_projector(torch.as_tensor(frames)[None])
        encoded = ParakeetEncoderModelOutput(pooler_output=projected)
        tokens = torch.as_tensor(tokens)[None]
        return self.whole(encoder_outputs=encoded, decoder_input_ids=tokens).logits[0].numpy()

    def generate(self, clips):
        with warnings.catch_warnings(action="ignore"):  # It warns of its own limit on the length.
            return self.whole.generate(**self.processor(clips, sampling_rate=16000))

    def steps(self, samples):
        """`[steps, 2]`: the token of each greedy step, and the frames that it moves on by."""
        output = self.generate([samples])
        return torch.stack([output.sequences[0, 1:], output.durations[0, 1:]], 1).numpy()

    def text(self, samples):
        return self.texts([samples])[0]

    def texts(self, clips):
        order, texts = sorted(range(len(clips)), key=lambda index: len(clips[index])), {}
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            output = self.generate([clips[index] for index in batch])
            tokens = getattr(output, "sequences", output)
            found = self.processor.batch_decode(tokens, skip_special_tokens=True)
            texts |= zip(batch, found, strict=True)
        return [texts[index] for index in range(len(clips))]


def _save(kind, folder, bands=80, **settings):
    pieces = ["<unk>", "<pad>", "▁the", "▁a", "▁cat", "▁b", "▁", *"abcst7,."]
    is_ctc, blank = kind is ParakeetForCTC, len(pieces)
    sizes = dict(hidden_size=64, num_hidden_layers=2, num_attention_heads=4, intermediate_size=96)
    encoder = sizes | dict(num_mel_bins=bands, subsampling_conv_channels=32) | settings
    head = dict(pad_token_id=1, blank_token_id=blank, decoder_hidden_size=32)
    head = dict(pad_token_id=blank) if is_ctc else head
    model = kind(kind.config_class(encoder_config=encoder, vocab_size=blank + 1, **head))
    if not is_ctc:
        model.generation_config.decoder_start_token_id = blank
        durations = range(blank + 1, model.joint.head.out_features)
        model.generation_config.suppress_tokens = list(durations) or None
    model.save_pretrained(folder)

    numbers = {piece: number for number, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(numbers, [], unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens([*pieces[:2], "<blank>"])
    padding = "<blank>" if is_ctc else "<pad>"
    tokenizer = ParakeetTokenizer(tokenizer_object=backend, unk_token="<unk>", pad_token=padding)
    decoder_type = model.config.model_type.removeprefix("parakeet_")
    processor = ParakeetProcessor(
        ParakeetFeatureExtractor(bands), tokenizer, decoder_type=decoder_type
    )
    processor.save_pretrained(folder)


_LIKE_V3 = dict(bands=128, attention_bias=False, convolution_bias=False, scale_input=False)
SMALL = {
    "parakeet": partial(_save, ParakeetForTDT, **_LIKE_V3),
    "parakeet-rnnt": partial(_save, ParakeetForRNNT),
    "parakeet-ctc": partial(_save, ParakeetForCTC),
}
_SIZES = dict(hidden_size=1024, num_hidden_layers=24, num_attention_heads=8, intermediate_size=4096)
PUBLISHED = {
    "parakeet-tdt-0.6b-v3": partial(SMALL["parakeet"], **_SIZES, subsampling_conv_channels=256)
}
