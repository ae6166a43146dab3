"""SeamlessM4T's text side: the NLLB decoder, its vocabulary and its language tokens."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speechenc.arrays import Floats
from speechenc.engines import ops
from speechenc.errors import ModelError
from speechenc.models.dialect import may_be_zero
from speechenc.models.family import Extras
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.layers.transformer import BlockShape
from speechenc.models.parameters import Parameters
from speechenc.store.model_file import ModelFile
from speechenc.store.unity import SCORES
from speechenc.store.vocabulary import (
    CONTROL,
    NORMAL,
    TOKEN_TYPES,
    TOKENS,
    UNKNOWN,
    filler,
    read_vocabulary,
)

_LANGUAGE_TOKEN = re.compile(r"__([a-z]{3}(?:_[A-Z][a-z]{3})?)__")
_LANGUAGE_SETTING = "generation.text_decoder_lang_to_code_id."
_PADDING, _UNKNOWN, _BEGIN = 0, 1, 2
_MOST_POSITIONS = 2**14  # The table is computed, so no tensor bounds it. Version 2 has 4096.


@dataclass(frozen=True)
class DecoderConfig:
    """The decoder's sizes and tokens. A prompt is `start_token`, then the language to write."""

    layers: int
    width: int
    hidden: int
    vocabulary: int
    heads: int = 16
    positions: int = 1024
    first_position: int = may_be_zero(2)
    """That of the start token: 2 in fairseq2, and 1 in transformers."""
    scale_embedding: bool = True
    start_token: int = may_be_zero(3)
    end_token: int = may_be_zero(3)
    languages: tuple[str, ...] = ()
    """Such as `eng` and `cmn_Hant`."""
    language_tokens: tuple[int, ...] = ()


def _sinusoids(config: DecoderConfig) -> Floats:
    """`[positions, width]`: sines, then cosines."""
    if config.positions > _MOST_POSITIONS:
        raise ValueError(f"{config.positions} text positions are too many")
    half = config.width // 2
    rates = np.exp(np.arange(half, dtype=np.float32) * np.float32(-math.log(10000) / (half - 1)))
    angles = np.outer(np.arange(config.positions, dtype=np.float32) + config.first_position, rates)
    return np.hstack([np.sin(angles), np.cos(angles)], dtype=np.float32)


def text_decoder(config: DecoderConfig, parameters: Parameters) -> TextDecoder:
    return TextDecoder(
        BlockShape(config.width, config.heads, config.hidden, activation=ops.relu),
        config.layers,
        config.vocabulary,
        parameters,
        positions=_sinusoids(config),
        embedding_scale=math.sqrt(config.width) if config.scale_embedding else 1.0,
    )


def holds_decoder(file: ModelFile) -> bool:
    """Whether a file has a decoder. unity.cpp's early layout is taken at its header's word."""
    return "nllb_config__num_decoder_layers" in file.metadata or any(
        name.startswith(("dec.", "text_decoder.")) for name in file.tensors
    )


def _languages(source: ModelFile) -> dict[str, int]:
    """Each language's token: from a checkpoint's list, or by its spelling in unity.cpp's files."""
    matches = map(_LANGUAGE_TOKEN.fullmatch, source.metadata.get(TOKENS, []))
    return {match[1]: number for number, match in enumerate(matches) if match} | {
        key.removeprefix(_LANGUAGE_SETTING): number
        for key, number in source.metadata.items()
        if key.startswith(_LANGUAGE_SETTING)
    }


LANGUAGE_KEYS = {
    "languages": lambda source: list(_languages(source)),
    "language_tokens": lambda source: list(_languages(source).values()),
}


def _read_sentencepiece(path: Path) -> tuple[list[str], list[float]]:
    """A model's pieces and scores, after the padding token that fairseq2 puts first."""
    from sentencepiece import SentencePieceProcessor

    try:
        model = SentencePieceProcessor(model_file=str(path))
    except (OSError, RuntimeError) as error:
        raise ModelError(f"{path}: not a SentencePiece model; download it again") from error
    numbers = list(range(len(model)))
    return ["<pad>", *model.id_to_piece(numbers)], [0.0, *model.get_score(numbers)]


def _scored(pieces: list[str], scores: list[float], config: DecoderConfig) -> dict[str, Any]:
    """Pieces with scores, filled or cut to the size of the decoder's head."""
    size, languages = config.vocabulary, zip(config.language_tokens, config.languages, strict=True)
    named = {number: f"__{language}__" for number, language in languages}
    texts = dict(enumerate(pieces)) | named
    kinds = dict.fromkeys(range(len(pieces)), NORMAL) | {_UNKNOWN: UNKNOWN}
    kinds |= dict.fromkeys([_PADDING, _BEGIN, config.end_token, *named], CONTROL)
    return {
        TOKENS: [texts.get(number, filler(number)) for number in range(size)],
        TOKEN_TYPES: [kinds.get(number, CONTROL) for number in range(size)],
        SCORES: (scores + [0.0] * size)[:size],
    }


def _vocabulary(source: ModelFile, config: DecoderConfig) -> dict[str, Any]:
    if TOKENS in source.metadata:
        return _scored(source.metadata[TOKENS], source.metadata[SCORES].tolist(), config)
    if (source.path / "tokenizer.json").is_file():
        return read_vocabulary(source.path, config.vocabulary)
    if (model := source.path / "sentencepiece.bpe.model").is_file():
        return _scored(*_read_sentencepiece(model), config)
    return {}


def extras(source: ModelFile, _: object, decoder: DecoderConfig | None) -> Extras:
    if not decoder or not (vocabulary := _vocabulary(source, decoder)):
        return Extras()
    return Extras(
        {
            "tokenizer.ggml.model": "bpe",
            "tokenizer.ggml.padding_token_id": _PADDING,
            "tokenizer.ggml.unknown_token_id": _UNKNOWN,
            "tokenizer.ggml.bos_token_id": _BEGIN,
            "tokenizer.ggml.eos_token_id": decoder.end_token,
            **vocabulary,
        }
    )
