from functools import partial

import torch
from tokenizers import Tokenizer, models
from transformers import (
    AutoConfig,
    AutoModelForSpeechSeq2Seq,
    GenerationConfig,
    SeamlessM4TFeatureExtractor,
)

from reference.base import EncoderDecoder
from reference.checkpoints import write_random_weights
from reference.families.w2v_bert import Conformer

MODEL_TYPES = ("seamless_m4t", "seamless_m4t_v2")

TOKENS = ["<pad>", "<unk>", "<s>", "</s>", *"▁abé", "▁a", "__eng__", "__cmn_Hant__"]


class Model(Conformer, EncoderDecoder):
    def __init__(self, folder):
        super().__init__(folder)
        self.whole = AutoModelForSpeechSeq2Seq.from_pretrained(folder).eval()
        self.network = self.whole.speech_encoder

    def taps(self):
        return self.network.encoder.layers, {"encoder": self.network.encoder.layer_norm}


def _save_text_settings(folder, config):
    numbers = {token: number for number, token in enumerate(TOKENS)}
    languages = {token.strip("_"): numbers[token] for token in TOKENS[-2:]}
    tokenizer = Tokenizer(models.BPE(numbers, [("▁", "a")], unk_token="<unk>"))
    tokenizer.add_special_tokens(TOKENS[:4] + TOKENS[-2:])
    tokenizer.save(str(folder / "tokenizer.json"))
    generation = GenerationConfig.from_model_config(config)
    generation.update(text_decoder_lang_to_code_id=languages, allow_custom_entries=True)
    generation._from_model_config = False
    generation.save_pretrained(folder)


def save(model_type, folder, **settings):
    """Random weights, with a text decoder of one block. The default sizes are the large models'."""
    text = dict(vocab_size=len(TOKENS), decoder_layers=1, decoder_ffn_dim=128)
    config = AutoConfig.for_model(model_type, **text | settings)
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForSpeechSeq2Seq.from_config(config)
    state, tied = model.state_dict(), model._tied_weights_keys
    write_random_weights({name: state[name].shape for name in state if name not in tied}, folder)
    SeamlessM4TFeatureExtractor().save_pretrained(folder)
    _save_text_settings(folder, config)


save_small = partial(
    save,
    hidden_size=64,
    speech_encoder_layers=2,
    speech_encoder_attention_heads=4,
    speech_encoder_intermediate_size=96,
    decoder_attention_heads=2,
    max_position_embeddings=32,
)

SMALL = {
    "seamless": partial(save_small, "seamless_m4t"),
    # Narrow, since a converted copy is kept in `tests/saved`.
    "seamless-v2": partial(
        save_small, "seamless_m4t_v2", hidden_size=32, speech_encoder_attention_heads=2
    ),
}

PUBLISHED = {
    "seamless-m4t-medium": partial(save, "seamless_m4t", speech_encoder_layers=12),
    "seamless-m4t-large": partial(save, "seamless_m4t"),
    "seamless-m4t-v2-large": partial(save, "seamless_m4t_v2"),
}
