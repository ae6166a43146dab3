"""Whisper's published sizes, and what transcribe.cpp wants in a file beside the weights."""

from speechenc.audio.spectral import MelBank
from speechenc.models.family import Decoder, Extras, Family, Published
from speechenc.models.transcribe_cpp import mel_tensors
from speechenc.models.whisper.dialects import DIALECTS, own_language, vocabulary_of
from speechenc.models.whisper.network import FFT_SIZE, Config, DecoderConfig, Whisper, text_decoder
from speechenc.models.whisper.transcriber import LANGUAGE_KEY, WhisperTranscriber
from speechenc.store.model_file import ModelFile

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


def _extras(source: ModelFile, config: Config, decoder: DecoderConfig) -> Extras:
    language = decoder.multilingual and own_language(source, decoder.languages)
    return Extras(
        {
            "stt.variant": "whisper",
            "stt.capability.translate": decoder.multilingual,
            "stt.capability.timestamps": True,
            "stt.translation.target_languages": ["en"] if decoder.multilingual else [],
            "stt.frontend.num_mels": config.bands,
            "stt.whisper.sot_token_id": decoder.start_token,
            "stt.whisper.transcribe_token_id": decoder.transcribe_token,
            "stt.whisper.translate_token_id": decoder.translate_token,
            "stt.whisper.prev_sot_token_id": decoder.previous_text_token,
            "tokenizer.ggml.model": "gpt2",
            "tokenizer.ggml.pre": "gpt2",
            "tokenizer.ggml.add_bos_token": False,
            "tokenizer.ggml.bos_token_id": decoder.end_token,
            "tokenizer.ggml.padding_token_id": decoder.end_token,
            **vocabulary_of(source),
            **({LANGUAGE_KEY: language} if language else {}),
        },
        mel_tensors(MelBank(config.bands, FFT_SIZE), FFT_SIZE),
    )


FAMILY = Family(
    "whisper",
    Config,
    Whisper,
    dialects=DIALECTS,
    catalogue={
        f"whisper-{size}": Published(f"openai/whisper-{size}", config, _decoder(size, config))
        for sizes, config in _SIZES.items()
        for size in sizes
    },
    decoder=Decoder(DecoderConfig, text_decoder, WhisperTranscriber),
    extras=_extras,
)
