"""SeamlessM4T and w2v-BERT 2.0: the GGUF dialect that we write, and their published sizes."""

from dataclasses import replace

from speechenc.audio import SAMPLE_RATE
from speechenc.models import character_head
from speechenc.models.dialect import Dialect, Key, Names
from speechenc.models.family import Decoder, Family, Published
from speechenc.models.seamless import checkpoints, text
from speechenc.models.seamless.network import BANDS, Config, Seamless, W2vBert
from speechenc.models.seamless.transcriber import SeamlessTranscriber
from speechenc.models.seamless.unity_cpp import UNITY_CPP
from speechenc.store.model_file import ARCHITECTURE

_SIZES = {"layers": "n_layers", "width": "d_model", "heads": "n_heads", "hidden": "ffn_dim"}
_ENCODER_KEYS = {
    **{field: f"encoder.{key}" for field, key in _SIZES.items()},
    "epsilon": "encoder.layer_norm_eps",
    "kernel": "encoder.conv_kernel",
    "causal": "encoder.conv_causal",
    "positions": "encoder.position_type",
    "left_reach": "encoder.left_max_position",
    "right_reach": "encoder.right_max_position",
    "expansion": "adaptor.expansion",
    "adaptor_layers": "adaptor.n_layers",
    "adaptor_kernel": "adaptor.kernel_size",
    "adaptor_stride": "adaptor.stride",
    "adaptor_width": "adaptor.projection_dim",
}
_DECODER_KEYS = {
    **{field: f"decoder.{key}" for field, key in _SIZES.items()},
    "vocabulary": "decoder.vocab_size",
    "positions": "decoder.max_position_embeddings",
    "first_position": "decoder.first_position",
    "scale_embedding": "decoder.scale_embedding",
    "start_token": "decoder_start_token_id",
    "end_token": "eos_token_id",
    "language_tokens": "language_token_ids",
}
_FRONT_END = {
    "stt.frontend.type": "kaldi_fbank",
    "stt.frontend.sample_rate": SAMPLE_RATE,
    "stt.frontend.num_mels": BANDS,
}


def _scoped(name: str, keys: dict[str, str]) -> dict[str, Key]:
    return {field: f"stt.{name}.{key}" for field, key in keys.items()}


_SEAMLESS_GGUF = Dialect(
    "speechenc",
    {ARCHITECTURE: "speechenc_seamless"},
    Names(_scoped("seamless", _ENCODER_KEYS)),
    decoder=Names(_scoped("seamless", _DECODER_KEYS) | {"languages": "general.languages"}),
    requires=_FRONT_END,
)
_W2V_BERT_GGUF = Dialect(
    "speechenc",
    {ARCHITECTURE: "speechenc_w2v_bert"},
    Names(_scoped("w2v_bert", _ENCODER_KEYS) | character_head.GGUF_KEYS),
    requires=_FRONT_END,
)

_W2V_BERT = Config(24, 1024, 16, 4096)
_VERSION_2 = replace(_W2V_BERT, expansion=True, adaptor_layers=1)
_VERSION_1 = replace(_VERSION_2, causal=False, positions="relative")
_MEDIUM_TEXT = text.DecoderConfig(12, 1024, 4096, 256206, languages=("eng",), language_tokens=(4,))
_LARGE_TEXT = replace(_MEDIUM_TEXT, layers=24, hidden=8192, vocabulary=256102)

FAMILY = Family(
    "seamless",
    Config,
    Seamless,
    dialects=(_SEAMLESS_GGUF, checkpoints.SEAMLESS, UNITY_CPP),
    catalogue={
        # Without `hf-`, the first two repositories hold fairseq2's own checkpoints.
        "seamless-m4t-medium": Published(
            "facebook/hf-seamless-m4t-medium", replace(_VERSION_1, layers=12), _MEDIUM_TEXT
        ),
        "seamless-m4t-large": Published("facebook/hf-seamless-m4t-large", _VERSION_1, _LARGE_TEXT),
        "seamless-m4t-v2-large": Published(
            "facebook/seamless-m4t-v2-large", _VERSION_2, _LARGE_TEXT
        ),
    },
    decoder=Decoder(
        text.DecoderConfig, text.text_decoder, SeamlessTranscriber, is_in=text.holds_decoder
    ),
    extras=text.extras,
)

W2V_BERT_FAMILY = Family(
    "w2v-bert",
    Config,
    W2vBert,
    dialects=(_W2V_BERT_GGUF, checkpoints.W2V_BERT),
    catalogue={"w2v-bert-2.0": Published("facebook/w2v-bert-2.0", _W2V_BERT)},
)
