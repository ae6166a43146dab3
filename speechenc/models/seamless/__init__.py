"""The published sizes of SeamlessM4T and w2v-BERT 2.0."""

from dataclasses import replace

from speechenc.models.family import Decoder, Family, Published
from speechenc.models.seamless import checkpoints, decoder, dialects
from speechenc.models.seamless.network import Config, Seamless, W2vBert
from speechenc.models.seamless.transcriber import SeamlessTranscriber
from speechenc.models.seamless.unity_cpp import UNITY_CPP

_W2V_BERT = Config(24, 1024, 16, 4096)
_VERSION_2 = replace(_W2V_BERT, expansion=True, adaptor_layers=1)
_VERSION_1 = replace(_VERSION_2, causal=False, positions="relative")
_MEDIUM_TEXT = decoder.DecoderConfig(
    12, 1024, 4096, 256206, languages=("eng",), language_tokens=(4,)
)
_LARGE_TEXT = replace(_MEDIUM_TEXT, layers=24, hidden=8192, vocabulary=256102)

FAMILY = Family(
    "seamless",
    Config,
    Seamless,
    dialects=(dialects.SEAMLESS, checkpoints.SEAMLESS, UNITY_CPP),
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
        decoder.DecoderConfig,
        decoder.text_decoder,
        SeamlessTranscriber,
        is_in=decoder.holds_decoder,
    ),
    extras=decoder.extras,
)

W2V_BERT_FAMILY = Family(
    "w2v-bert",
    Config,
    W2vBert,
    dialects=(dialects.W2V_BERT, checkpoints.W2V_BERT),
    catalogue={"w2v-bert-2.0": Published("facebook/w2v-bert-2.0", _W2V_BERT)},
)
