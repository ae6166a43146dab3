"""The published sizes of wav2vec 2.0, HuBERT and WavLM."""

from dataclasses import replace

from speechenc.models.character_head import RANDOM_SYMBOLS
from speechenc.models.family import Family, Published
from speechenc.models.wav2vec2.dialects import DIALECTS, WAVLM_DIALECTS
from speechenc.models.wav2vec2.network import Config, Wav2Vec2
from speechenc.models.wav2vec2.wavlm import WavLM, WavLMConfig

_BASE = Config(12, 768, 12, 3072)
_LARGE = Config(24, 1024, 16, 4096, norm_first=True, stem_bias=True, stem_layer_norms=True)

FAMILY = Family(
    "wav2vec2",
    Config,
    Wav2Vec2,
    dialects=DIALECTS,
    catalogue={
        name: Published(f"facebook/{name}", config)
        for name, config in {
            "wav2vec2-base-960h": replace(_BASE, symbols=RANDOM_SYMBOLS),
            "wav2vec2-base": _BASE,
            "wav2vec2-large-960h-lv60-self": replace(_LARGE, symbols=RANDOM_SYMBOLS),
            "wav2vec2-xls-r-300m": _LARGE,
            "hubert-base-ls960": _BASE,
            "hubert-large-ls960-ft": replace(_LARGE, symbols=RANDOM_SYMBOLS),
        }.items()
    },
)

_WAVLM_BASE = WavLMConfig(12, 768, 12, 3072, standardise=False)

WAVLM_FAMILY = Family(
    "wavlm",
    WavLMConfig,
    WavLM,
    dialects=WAVLM_DIALECTS,
    catalogue={
        name: Published(f"microsoft/{name}", config)
        for name, config in {
            "wavlm-base-plus": _WAVLM_BASE,
            "wavlm-base": _WAVLM_BASE,
            "wavlm-large": WavLMConfig(24, 1024, 16, 4096, norm_first=True, stem_layer_norms=True),
        }.items()
    },
)
