from functools import partial
from pathlib import Path

import torch
import transformers
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from reference.base import SpeechLanguageModel
from reference.checkpoints import random_tensor

MODEL_TYPES = ("qwen3_asr",)


class Model(SpeechLanguageModel):
    stored_samples = 24000

    def __init__(self, folder):
        super().__init__()
        self.whole = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(
            folder, dtype=torch.float32
        ).eval()
        self.extractor = transformers.Qwen3ASRFeatureExtractor.from_pretrained(folder)

    def features(self, samples):
        """Not yet filled up to whole chunks, so that their length gives the mask."""
        return self.extractor(samples, sampling_rate=16000, padding=True, n_window=0).input_features

    def forward(self, features):
        tower = self.whole.model.audio_tower
        fill = partial(torch.nn.functional.pad, pad=(0, -features.shape[2] % (2 * tower.n_window)))
        mask = torch.ones_like(features[:, 0], dtype=torch.long)
        encoded = tower(fill(features), fill(mask)).last_hidden_state
        return self.whole.model.multi_modal_projector(encoded)

    def taps(self):
        tower = self.whole.model.audio_tower
        return tower.layers, {"encoder": tower.ln_post}

    def layers(self, samples):
        return super().layers(samples) | {"features": self.features(samples)[0].T.numpy()}


_SPECIAL = [
    f"<|{name}|>"
    for name in ("im_end", "im_start", "endoftext", "audio_start", "audio_end", "audio_pad")
]
_TEMPLATE = (
    "<|im_start|>system\n<|im_end|>\n<|im_start|>user\n"
    "<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n<|im_start|>assistant\n"
)


def _save_tokenizer(folder):
    """transcribe.cpp wants each role as one token."""
    roles = ("system", "user", "assistant")
    merges = [(role[:n], role[n]) for role in roles for n in range(1, len(role))]
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.add_tokens(["<asr_text>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    return tokenizer


def save(folder, **tower):
    """A random checkpoint whose language model has one thin layer, and ends its text at once."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _save_tokenizer(folder)
    config = transformers.Qwen3ASRConfig(
        audio_config={"n_window": 50, "n_window_infer": 800, **tower},
        text_config={
            "model_type": "qwen3",
            "vocab_size": tokenizer.get_vocab_size(),
            "num_hidden_layers": 1,
            "hidden_size": tower["output_dim"],
            "intermediate_size": 64,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 128,
            "max_position_embeddings": 65536,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
            "tie_word_embeddings": True,
        },
        audio_token_id=tokenizer.token_to_id("<|audio_pad|>"),
        pad_token_id=tokenizer.token_to_id("<|endoftext|>"),
        eos_token_id=[tokenizer.token_to_id(end) for end in ("<|endoftext|>", "<|im_end|>")],
        tie_word_embeddings=True,
    )
    config.save_pretrained(folder)
    transformers.Qwen3ASRFeatureExtractor().save_pretrained(folder)
    with torch.device("meta"):
        tensors = transformers.Qwen3ASRForConditionalGeneration(config).named_parameters()
    weights = {name: random_tensor(name, tensor.shape) for name, tensor in tensors}
    # Equal logits pick token 0, which is the end.
    weights["model.language_model.norm.weight"][:] = 0
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


save_small = partial(
    save,
    encoder_layers=2,
    d_model=64,
    encoder_attention_heads=2,
    encoder_ffn_dim=128,
    downsample_hidden_size=16,
    output_dim=96,
)

# Attention within a second, so that the stored audio has two windows.
SMALL = {"qwen3-asr": partial(save_small, n_window_infer=100)}
PUBLISHED = {
    "qwen3-asr-0.6b": partial(
        save,
        encoder_layers=18,
        d_model=896,
        encoder_attention_heads=14,
        encoder_ffn_dim=3584,
        downsample_hidden_size=480,
        output_dim=1024,
    )
}
