import json
from functools import partial

from tokenizers import Tokenizer, models
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

from reference.base import EncoderDecoder

MODEL_TYPES = ("whisper",)


class Model(EncoderDecoder):
    def __init__(self, folder):
        super().__init__()
        self.whole = WhisperForConditionalGeneration.from_pretrained(folder, dtype="float32").eval()
        self.tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.extractor = WhisperFeatureExtractor.from_pretrained(folder)

    def features(self, samples):
        return self.extractor(samples, sampling_rate=16000, return_tensors="pt").input_features

    def forward(self, features):
        return self.whole.model.encoder(features).last_hidden_state

    def taps(self):
        return self.whole.model.encoder.layers, {}

    def text(self, samples):
        """Greedy. Beyond 30 s it is transformers' own long-form decoding."""
        is_long = len(samples) > 30 * 16000
        features = self.extractor(
            samples,
            sampling_rate=16000,
            return_tensors="pt",
            truncation=False,
            padding="longest" if is_long else "max_length",
        ).input_features
        (tokens,) = self.whole.generate(features, language="en", return_timestamps=is_long)
        return self.tokenizer.decode(tokens[tokens < self.whole.config.eos_token_id].tolist())

    def layers(self, samples):
        """Only the frames that begin within the clip."""
        found = {name: x[: -(-len(samples) // 320)] for name, x in super().layers(samples).items()}
        return found | {"features": self.features(samples)[0].T[: -(-len(samples) // 160)].numpy()}


def _save(folder, bands, languages, width=64, layers=2, heads=2):
    tasks = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"]
    special = [f"<|{name}|>" for name in ["endoftext", "startoftranscript", *languages, *tasks]]
    numbers = {token: number for number, token in enumerate([*"Ġab", "Ġa"])}
    end = len(numbers)
    config = WhisperConfig(
        vocab_size=end + len(special),
        num_mel_bins=bands,
        d_model=width,
        encoder_layers=layers,
        decoder_layers=1,
        encoder_attention_heads=heads,
        decoder_attention_heads=heads,
        encoder_ffn_dim=4 * width,
        decoder_ffn_dim=4 * width,
        max_target_positions=16,
        pad_token_id=end,
        bos_token_id=end,
        eos_token_id=end,
        decoder_start_token_id=end + 1,
    )
    WhisperForConditionalGeneration(config).save_pretrained(folder)
    WhisperFeatureExtractor(feature_size=bands).save_pretrained(folder)
    generation = {
        "is_multilingual": len(languages) > 1,
        "suppress_tokens": [0, 2],
        "begin_suppress_tokens": [end],
        "alignment_heads": [[0, 1], [3, 0]],
    }
    (folder / "generation_config.json").write_text(json.dumps(generation) + "\n")
    tokenizer = Tokenizer(models.BPE(numbers, [("Ġ", "a")]))
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))


SMALL = {
    "whisper": partial(_save, bands=80, languages=["en"]),
    "whisper-v3": partial(_save, bands=128, languages=["en", "zh", "yue"]),
}
PUBLISHED = {
    "whisper-base": partial(SMALL["whisper"], width=512, layers=6, heads=8),
    "whisper-large-v3-turbo": partial(SMALL["whisper-v3"], width=1280, layers=32, heads=20),
}
