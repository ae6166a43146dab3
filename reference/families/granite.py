import sys
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import torch
import transformers
from safetensors.numpy import save_file
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from reference.base import SpeechLanguageModel
from reference.checkpoints import random_tensor

# The front end is torchaudio's, in plain PyTorch. Its wheel also loads a CUDA library on import,
# which fails beside a CPU build of PyTorch, so that part is left out.
sys.modules.setdefault("torchaudio._extension", Mock(_IS_TORCHAUDIO_EXT_AVAILABLE=False))

MODEL_TYPES = ("granite_speech", "granite_speech_plus")


class Model(SpeechLanguageModel):
    stored_samples = 16000

    def __init__(self, folder):
        super().__init__()
        self.whole = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(
            folder, dtype=torch.float32
        ).eval()
        self.extractor = transformers.GraniteSpeechFeatureExtractor.from_pretrained(folder)

    def features(self, samples):
        return self.extractor(torch.from_numpy(samples)[None])["input_features"]

    def forward(self, features):
        return self.whole.model.projector(self.whole.model.encoder(features).last_hidden_state)

    def taps(self):
        return self.whole.model.encoder.layers, {}

    @torch.inference_mode()
    def layers(self, samples):
        """The feedback and the joining of taps are no modules, so their readers are hooked."""
        encoder, inputs = self.whole.model.encoder, {}
        middle = len(encoder.layers) // 2
        readers = {
            "features": encoder.input_linear,
            str(middle): encoder.layers[middle],
            "encoder": self.whole.model.projector,
        }
        hooks = [
            module.register_forward_pre_hook(
                lambda _, given, layer=layer: inputs.update({layer: given[0][0].clone().numpy()})
            )
            for layer, module in readers.items()
        ]
        found = super().layers(samples) | inputs
        for hook in hooks:
            hook.remove()
        last = torch.from_numpy(found[str(len(encoder.layers))])
        return found | {"ctc": encoder.out(last).log_softmax(-1).numpy()}


_SPECIAL = ["<|end_of_text|>", "<|pad|>", "<|start_of_role|>", "<|end_of_role|>", "<|audio|>"]
_PLAIN_TEMPLATE = "USER: {{ messages[0]['content'] }}\n ASSISTANT:"
_ROLE_TEMPLATE = (
    "{% for message in messages %}<|start_of_role|>{{ message['role'] }}<|end_of_role|>"
    "{{ message['content'] }}<|end_of_text|>\n{% endfor %}"
    "<|start_of_role|>assistant<|end_of_role|>"
)


def _save_tokenizer(folder, is_plus):
    tokens = [*_SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, [("t", "h")]))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=is_plus)
    digits = pre_tokenizers.Split(Regex(r"\p{N}{1,3}"), "isolated")
    tokenizer.pre_tokenizer = as_bytes if is_plus else pre_tokenizers.Sequence([digits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(_SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "chat_template.jinja").write_text(_ROLE_TEMPLATE if is_plus else _PLAIN_TEMPLATE)
    return tokenizer


def save(folder, encoder, projector, text_width, tapped=None):
    """A random checkpoint whose language model has one thin layer, and ends its text at once."""
    folder, is_plus = Path(folder), bool(tapped)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _save_tokenizer(folder, is_plus)
    end = tokenizer.token_to_id("<|end_of_text|>")
    config = transformers.AutoConfig.for_model(
        MODEL_TYPES[is_plus],
        encoder_config=encoder | ({"cat_hidden_layers": tapped} if is_plus else {}),
        projector_config={
            "model_type": "blip_2_qformer",
            "num_hidden_layers": 2,
            "cross_attention_frequency": 1,
            "encoder_hidden_size": encoder["hidden_dim"] * (len(tapped or ()) + 1),
            **projector,
        },
        text_config={
            "model_type": "granite",
            "vocab_size": tokenizer.get_vocab_size(),
            "num_hidden_layers": 1,
            "hidden_size": text_width,
            "intermediate_size": 64,
            "num_attention_heads": text_width // 32,
            "num_key_value_heads": 1,
            "max_position_embeddings": 4096,
            "embedding_multiplier": 12.0,
            "attention_multiplier": 1 / 32,
            "residual_multiplier": 0.22,
            "logits_scaling": 8.0,
            "bos_token_id": end,
            "eos_token_id": end,
            "tie_word_embeddings": is_plus,
        },
        audio_token_index=tokenizer.token_to_id("<|audio|>"),
        has_lora_adapter=False,
        tie_word_embeddings=is_plus,
    )
    config.save_pretrained(folder)
    transformers.GraniteSpeechFeatureExtractor().save_pretrained(folder)
    with torch.device("meta"):
        tensors = transformers.AutoModelForSpeechSeq2Seq.from_config(config).state_dict()
    if is_plus:
        del tensors["lm_head.weight"]
    shapes = {_published_name(name): tensor.shape for name, tensor in tensors.items()}
    weights = {name: random_tensor(name, shape) for name, shape in shapes.items()}
    # Random text never ends, which transcribe.cpp takes for an error. Equal logits pick token 0.
    weights["language_model.model.norm.weight"][:] = 0
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})


def _published_name(name):
    name = name.removeprefix("model.").replace("language_model.", "language_model.model.")
    return name.replace("lm_head", "language_model.lm_head")


def save_small(folder, tapped=None, **encoder):
    sizes = {"num_layers": 4, "hidden_dim": 64, "num_heads": 2, "dim_head": 32, "output_dim": 348}
    projector = {"hidden_size": 96, "num_attention_heads": 4, "intermediate_size": 128}
    save(folder, sizes | encoder, projector, 64, tapped)


_published = partial(
    save,
    encoder={"num_layers": 16, "hidden_dim": 1024, "dim_head": 128, "output_dim": 348},
    projector={"hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096},
    text_width=2048,
)

# Short blocks, so that the stored second of audio has several.
SMALL = {
    "granite": partial(save_small, context_size=20, max_pos_emb=24),
    "granite-plus": partial(
        save_small, tapped=[0, 2], context_size=16, max_pos_emb=16, output_dim=256
    ),
}
PUBLISHED = {
    "granite-speech-4.1-2b": _published,
    "granite-speech-4.1-2b-plus": partial(_published, tapped=[3]),
}
