"""Qwen3-ASR's published sizes, and what transcribe.cpp wants in a file beside the weights."""

from dataclasses import replace
from functools import partial
from typing import Any

from speechenc.audio import SAMPLE_RATE
from speechenc.models.family import Decoder, Extras, Family, Published
from speechenc.models.layers.language_model import LanguageModel, LanguageModelConfig
from speechenc.models.qwen3_asr.dialects import DIALECTS
from speechenc.models.qwen3_asr.network import BANK, HOP, Config, Qwen3Asr
from speechenc.models.qwen3_asr.transcriber import LANGUAGES, Qwen3AsrTranscriber
from speechenc.models.transcribe_cpp import CENTRED_MEL, front_end, mel_tensors
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import TOKENS, read_chat_template, read_vocabulary
from speechenc.text.languages import usual_code

_SPECIAL_TOKENS = {
    "stt.qwen3_asr.audio_token_id": "<|audio_pad|>",
    "stt.qwen3_asr.audio_start_token_id": "<|audio_start|>",
    "stt.qwen3_asr.audio_end_token_id": "<|audio_end|>",
    "tokenizer.ggml.eos_token_id": "<|im_end|>",
    "tokenizer.ggml.padding_token_id": "<|endoftext|>",
}

_FRONT_END = front_end(
    **CENTRED_MEL,
    normalize="per_utterance",
    mel_norm="slaney",
    # Left over from Whisper: audio is neither padded nor cut to these.
    chunk_length=30,
    n_samples=30 * SAMPLE_RATE,
    nb_max_frames=30 * SAMPLE_RATE // HOP,
)


def _tokenizer(source: ModelFile, size: int) -> dict[str, Any]:
    keys = read_vocabulary(source.path, size) | read_chat_template(source.path)
    for key, token in _SPECIAL_TOKENS.items():
        if token not in keys[TOKENS]:
            raise source.error(f"its tokenizer has no {token}; download it again")
        keys[key] = keys[TOKENS].index(token)
    return keys | {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.add_bos_token": False,
    }


def _extras(source: ModelFile, config: Config, decoder: LanguageModelConfig) -> Extras:
    return Extras(
        {
            "general.languages": list(map(usual_code, LANGUAGES)),
            "stt.variant": "qwen3-asr-0.6b" if config.output_width <= 1024 else "qwen3-asr-1.7b",
            "stt.capability.lang_detect": True,
            "stt.qwen3_asr.encoder.max_source_positions": 1500,
            "stt.qwen3_asr.encoder.conv_chunksize": 500,
            "stt.qwen3_asr.decoder.rope_mrope_section_t": 24,
            "stt.qwen3_asr.decoder.rope_mrope_section_h": 20,
            "stt.qwen3_asr.decoder.rope_mrope_section_w": 20,
            "stt.qwen3_asr.decoder.rope_mrope_interleaved": True,
            **_FRONT_END,
            **_tokenizer(source, decoder.vocabulary),
        },
        mel_tensors(BANK, BANK.fft_size),
    )


def _decoder(width: int) -> LanguageModelConfig:
    sizes: dict[str, Any] = dict(layers=28, heads=16, key_heads=8, head_size=128, vocabulary=151936)
    return LanguageModelConfig(**sizes, width=width, hidden=3 * width, tied=True, head_norms=True)


FAMILY = Family(
    "qwen3-asr",
    Config,
    Qwen3Asr,
    DIALECTS,
    catalogue={
        "qwen3-asr-0.6b": Published(
            "Qwen/Qwen3-ASR-0.6B", Config(18, 896, 14, 3584, 1024), _decoder(1024)
        ),
        "qwen3-asr-1.7b": Published(
            "Qwen/Qwen3-ASR-1.7B", Config(24, 1024, 16, 4096, 2048), _decoder(2048)
        ),
    },
    decoder=Decoder(LanguageModelConfig, LanguageModel, Qwen3AsrTranscriber),
    extras=_extras,
    full_attention=partial(replace, full_attention=True),
)
