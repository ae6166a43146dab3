"""Whisper's published sizes."""

from speechenc.models.family import Decoder, Family, Published
from speechenc.models.whisper.dialects import CHECKPOINT, TRANSCRIBE_CPP, WHISPER_CPP, extras
from speechenc.models.whisper.network import Config, DecoderConfig, Whisper, text_decoder
from speechenc.models.whisper.transcriber import WhisperTranscriber

_SIZES = {
    ("tiny", "tiny.en"): Config(4, 384, 6, 1536),
    ("base", "base.en"): Config(6, 512, 8, 2048),
    ("small", "small.en"): Config(12, 768, 12, 3072),
    ("medium", "medium.en"): Config(24, 1024, 16, 4096),
    ("large", "large-v2"): Config(32, 1280, 20, 5120),
    ("large-v3", "large-v3-turbo"): Config(32, 1280, 20, 5120, bands=128),
}


def _decoder(size: str, encoder: Config) -> DecoderConfig:
    is_multilingual, extra_languages = not size.endswith(".en"), int("v3" in size)
    end, layers = 50256 + is_multilingual, 4 if "turbo" in size else encoder.layers
    return DecoderConfig(
        *(layers, encoder.width, encoder.heads, encoder.hidden),
        vocabulary=end + 1608 + extra_languages,
        positions=448,
        start_token=end + 1,
        end_token=end,
        no_timestamps_token=end + 106 + extra_languages,
        multilingual=is_multilingual,
    )


FAMILY = Family(
    "whisper",
    Config,
    Whisper,
    dialects=(TRANSCRIBE_CPP, CHECKPOINT, WHISPER_CPP),
    catalogue={
        f"whisper-{size}": Published(f"openai/whisper-{size}", config, _decoder(size, config))
        for sizes, config in _SIZES.items()
        for size in sizes
    },
    decoder=Decoder(DecoderConfig, text_decoder, WhisperTranscriber),
    extras=extras,
)
