"""Parakeet's pieces, wherever a file keeps them, and the languages that they give away."""

from typing import Any

from speechenc.store.model_file import ModelFile, setting
from speechenc.store.vocabulary import (
    CONTROL,
    NORMAL,
    TOKEN_TYPES,
    TOKENS,
    UNKNOWN,
    read_vocabulary,
)

LANGUAGES = "general.languages"

_EUROPEAN = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_EUROPEAN_PIECES, _ENGLISH_PIECES = 8192, 1024


def _strings(file: ModelFile, key: str) -> list[str]:
    values = setting(file, key)
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise file.error(f"{key} is missing or no list of texts; download or convert it again")
    return values


def pieces(file: ModelFile) -> list[str]:
    """The text of every token, and last that of the blank."""
    if file.container == "checkpoint":
        size = setting(file, "vocab_size")
        if type(size) is not int or not 1 < size < 2**24:
            raise file.error(f"the setting vocab_size cannot be {size!r:.40}")
        return [*read_vocabulary(file.path, size - 1)[TOKENS], "<blank>"]
    if TOKENS in file.metadata:
        return _strings(file, TOKENS)
    return [*_strings(file, "parakeet.tokenizer.pieces|pieces"), "<blank>"]


def vocabulary_keys(tokens: list[str]) -> dict[str, Any]:
    """The GGUF keys of these pieces. Nothing is ever encoded with them, so they get no scores."""
    unknown = [number for number, token in enumerate(tokens) if token == "<unk>"]
    types = [UNKNOWN if token == "<unk>" else NORMAL for token in tokens[:-1]]
    return {
        "tokenizer.ggml.model": "bpe",
        TOKENS: tokens,
        TOKEN_TYPES: [*types, CONTROL],
        "tokenizer.ggml.blank_token_id": len(tokens) - 1,
        **({"tokenizer.ggml.unknown_token_id": unknown[0]} if unknown else {}),
    }


def languages(file: ModelFile, tokens: list[str]) -> list[str]:
    """Those that the file lists or else NVIDIA's two vocabularies imply; none if it is unknown."""
    if LANGUAGES in file.metadata:
        return _strings(file, LANGUAGES)
    if len(tokens) - 1 == _EUROPEAN_PIECES and "<|predict_lang|>" in tokens:
        return _EUROPEAN.split()
    is_english = {"\u2581the", "\u2581and", "\u2581you"} <= set(tokens)
    return ["en"] if len(tokens) - 1 == _ENGLISH_PIECES and is_english else []
