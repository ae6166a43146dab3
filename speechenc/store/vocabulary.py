"""Reading a tokenizer's own files, as the `tokenizer.ggml` keys of a GGUF."""

import re
from pathlib import Path
from typing import Any

from speechenc.errors import ModelError
from speechenc.store.checkpoint import read_json
from speechenc.store.cursor import Cursor
from speechenc.store.model_file import ModelFile

TOKENS = "tokenizer.ggml.tokens"
TOKEN_TYPES = "tokenizer.ggml.token_type"
MERGES = "tokenizer.ggml.merges"

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

TOKENS_FILE = "tokenizer.bin"
ENCODER_ONLY_KEY = "speechenc.encoder_only"
"""In a file whose source lacked what it takes to write text: what that was."""


class EncoderOnlyError(ModelError):
    """A checkpoint cannot give text, though its encoder may be whole."""

    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(folder, reason)
        self.reason = reason

    def __str__(self) -> str:
        return ": ".join(map(str, self.args))


def filler(number: int) -> str:
    return f"<|unused_{number}|>"


def _added_tokens(folder: Path, whole: dict[str, Any]) -> dict[int, dict[str, Any]]:
    listed = read_json(folder / "added_tokens.json")
    added = {number: {"content": text, "special": True} for text, number in listed.items()}
    settings = read_json(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
    added |= {int(number): token for number, token in settings.items()}
    return added | {token["id"]: token for token in whole.get("added_tokens", [])}


def _merges(folder: Path, model: dict[str, Any]) -> list[str]:
    if "merges" in model:
        return [pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]]
    path = folder / "merges.txt"
    lines = path.read_text("utf-8-sig").split("\n") if path.exists() else []
    return [line for line in lines if line and not line.startswith("#version")]


def read_vocabulary(folder: Path, size: int) -> dict[str, Any]:
    """Tokens, their types and merges. Numbers below `size` with no token get a filler."""
    if not any((folder / name).exists() for name in ("tokenizer.json", "vocab.json")):
        lack = "it was saved without tokenizer.json or vocab.json"
        raise EncoderOnlyError(folder, f"{lack} (copy in the tokenizer that it was trained with)")
    try:
        return _read_vocabulary(folder, size)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"{folder}: its tokenizer files are malformed: {error}") from error


def _read_vocabulary(folder: Path, size: int) -> dict[str, Any]:
    whole = read_json(folder / "tokenizer.json")
    model = whole.get("model", {})
    numbers = model.get("vocab") or read_json(folder / "vocab.json")
    if not numbers or not all(isinstance(number, int) for number in numbers.values()):
        raise ModelError(f"{folder}: no vocabulary: expected tokenizer.json or vocab.json")
    added = _added_tokens(folder, whole)
    texts = {number: text for text, number in numbers.items()}
    texts |= {number: token["content"] for number, token in added.items()}

    def kind(number: int) -> int:
        if number not in texts:
            return CONTROL
        if texts[number] == model.get("unk_token"):
            return UNKNOWN
        if number in added:
            return CONTROL if added[number].get("special") else USER_DEFINED
        return BYTE if re.fullmatch("<0x[0-9A-F]{2}>", texts[number]) else NORMAL

    return {
        TOKENS: [texts.get(number, filler(number)) for number in range(size)],
        TOKEN_TYPES: [kind(number) for number in range(size)],
        MERGES: _merges(folder, model),
    }


def read_chat_template(folder: Path) -> dict[str, str]:
    """The chat template under its GGUF key, from whichever of three files has it."""
    path = folder / "chat_template.jinja"
    older = read_json(folder / "tokenizer_config.json") | read_json(folder / "chat_template.json")
    try:
        template = path.read_text("utf-8-sig") if path.exists() else older.get("chat_template")
    except (OSError, ValueError) as error:
        raise ModelError(f"{path}: cannot read: {error}") from error
    if not isinstance(template, str):
        raise ModelError(f"{folder}: no chat template: expected chat_template.jinja")
    return {"tokenizer.chat_template": template}


def read_tokens_beside(file: ModelFile) -> list[str]:
    """The tokens of CrispASR's `tokenizer.bin` beside a model, each stored after its length."""
    path = file.path.with_name(TOKENS_FILE)
    if not path.exists():
        remedy = f"convert a source that has one or, for CrispASR's, put its {path.name} beside it"
        raise file.error(f"it holds no vocabulary; {remedy}")
    cursor, tokens = Cursor(path), list[str]()
    while cursor.left or not tokens:
        length = cursor.number("B")
        if length >= 128:
            length += 128 * (cursor.number("B") - 1)
        tokens.append(str(cursor.take(length), "utf-8", "replace"))
    return tokens
