"""Granite Speech's published sizes, and what transcribe.cpp wants in a file that we write."""

from dataclasses import replace
from typing import Any

from speechenc.models.family import Decoder, Extras, Family, Published
from speechenc.models.granite.decoder import DecoderConfig
from speechenc.models.granite.dialects import DIALECTS
from speechenc.models.granite.network import BANK, WINDOW_SIZE, Config, Granite
from speechenc.models.granite.transcriber import GraniteTranscriber
from speechenc.models.layers.language_model import LanguageModel
from speechenc.models.transcribe_cpp import CENTRED_MEL, front_end, mel_tensors
from speechenc.store.checkpoint import read_json
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import read_chat_template, read_vocabulary


def _tokenizer(source: ModelFile, decoder: DecoderConfig) -> dict[str, Any]:
    splitter = read_json(source.path / "tokenizer.json").get("pre_tokenizer") or {}
    return {
        "tokenizer.ggml.model": "gpt2",
        # Granite 4 brings a pattern of its own; the others use the one built into `ByteLevel`.
        "tokenizer.ggml.pre": "gpt2" if splitter.get("type") == "ByteLevel" else "granite",
        "tokenizer.ggml.bos_token_id": decoder.end_token,
        "tokenizer.ggml.eos_token_id": decoder.end_token,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.add_eos_token": False,
        **read_vocabulary(source.path, decoder.vocabulary),
        **read_chat_template(source.path),
    }


def _variant(source: ModelFile, is_plus: bool) -> str:
    """transcribe.cpp picks its instruction by this. That of 4.0 is the one that all understand."""
    if is_plus:
        return "granite-speech-4.1-2b-plus"
    # Its settings are those of 4.0. A copy under another name still has its second CTC head.
    punctuating = "granite-speech-4.1-2b"
    if punctuating in str(source.path.resolve()) or (source.path / "out_llm.safetensors").exists():
        return punctuating
    return "granite-4.0-1b-speech"


def _extras(source: ModelFile, config: Config, decoder: DecoderConfig) -> Extras:
    is_plus = bool(config.tapped)
    return Extras(
        {
            "stt.variant": _variant(source, is_plus),
            "stt.capability.lang_detect": False,
            "stt.capability.translate": not is_plus,
            "stt.capability.word_timestamps": is_plus,
            "stt.capability.speaker_diarization": is_plus,
            "stt.granite.projector.max_pos_emb": 2048,
            "stt.granite.projector.position_embedding_type": "absolute",
            **front_end(**CENTRED_MEL, normalize="per_utterance", mel_norm="htk"),
            **_tokenizer(source, decoder),
        },
        mel_tensors(BANK, WINDOW_SIZE),
    )


_DECODER_4 = DecoderConfig(
    layers=40,
    width=2048,
    heads=16,
    key_heads=4,
    head_size=128,
    hidden=4096,
    vocabulary=100353,
    attention_scale=1 / 128,
)
_DECODER_3_2B = replace(
    _DECODER_4, heads=32, key_heads=8, head_size=64, hidden=8192, vocabulary=49160, tied=True
)
_DECODER_3_8B = replace(_DECODER_3_2B, width=4096, head_size=128, hidden=12800)

FAMILY = Family(
    "granite",
    Config,
    Granite,
    dialects=DIALECTS,
    catalogue={
        name: Published(f"ibm-granite/{name}", *configs)
        for name, configs in {
            "granite-4.0-1b-speech": (Config(), _DECODER_4),
            "granite-speech-4.1-2b": (Config(), _DECODER_4),
            "granite-speech-4.1-2b-plus": (Config(tapped=(3,)), replace(_DECODER_4, tied=True)),
            "granite-speech-3.3-2b": (Config(symbols=256), _DECODER_3_2B),
            "granite-speech-3.3-8b": (Config(symbols=256, output_width=4096), _DECODER_3_8B),
        }.items()
    },
    decoder=Decoder(DecoderConfig, LanguageModel, GraniteTranscriber),
    extras=_extras,
)
