"""Between text and token numbers, with the vocabulary of a GGUF."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers import decoders, pre_tokenizers

from speechenc.models.writing import may_part
from speechenc.store.cursor import Cursor
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import TOKENS

_SILENT_TYPES = (2, 3, 5)
"""Unknown, control and unused."""
_SPECIAL = re.compile(
    r"<\|.+\|>|</?s>|<(?:unk|pad|asr_text)>|<<ST_\d+>>|\[PAD\d+\]|__[a-z]{3}(?:_[A-Z][a-z]{3})?__"
)
"""Many files have no token types, or call Whisper's times and NLLB's languages ordinary."""
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_SPLITS = {
    "gpt2": None,
    "qwen2": _SPLIT % "",
    "granite": _SPLIT % "{1,3}",
    # llama.cpp's names for the same patterns.
    "gpt-2": None,
    "dbrx": _SPLIT % "{1,3}",
}


class Tokenizer:
    def __init__(self, file: ModelFile, pre: str | None = None) -> None:
        """`pre` names the split pattern of a byte-level vocabulary, for a file that does not."""
        self._file = file
        self._tokens = self._list(TOKENS, str) if TOKENS in file.metadata else _tokens_beside(file)
        self._types = self._list("tokenizer.ggml.token_type", int)
        kind = file.metadata.get("tokenizer.ggml.model", "gpt2" if pre else "bpe")
        self._is_byte_level = str(kind) == "gpt2"
        named = str(file.metadata.get("tokenizer.ggml.pre", "default"))
        self._pre = (pre or "gpt2") if named == "default" else named
        self._decoder = (
            decoders.ByteLevel()
            if self._is_byte_level
            else decoders.Sequence([decoders.Replace("\u2581", " "), decoders.ByteFallback()])
        )

    def __len__(self) -> int:
        return len(self._tokens)

    def number(self, token: str) -> int | None:
        return self._numbers.get(token)

    def token(self, number: int) -> str:
        """As the vocabulary spells it. Some models have more logits than tokens: those are empty."""
        return self._tokens[number] if 0 <= number < len(self) else ""

    def is_special(self, number: int) -> bool:
        is_silent = 0 <= number < len(self._types) and self._types[number] in _SILENT_TYPES
        return is_silent or bool(_SPECIAL.fullmatch(self.token(number)))

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        """Special tokens are left out unless `special` is set."""
        text = self._text(ids, special)
        return text if self._is_byte_level else text.removeprefix(" ")

    def encode(self, text: str) -> list[int]:
        """Adds no special token and finds none, whatever the text spells."""
        whole = text.encode("utf-8", "replace").decode()  # An argument may hold lone surrogates.
        ids: list[int] = self._encoder.encode(whole).ids
        return ids

    def words(self, ids: Iterable[int]) -> list[tuple[str, int]]:
        """Each word, with its punctuation and no space, and how many tokens it takes.

        The counts add up to the number of ids: a token with no text counts with the word before
        it. In a script without spaces, every token that ends a character may end a word.
        """
        words: list[str] = []
        counts: list[int] = []
        is_open, leading = False, 0
        for text, count in self._whole_characters(ids):
            if visible := text.strip():
                if not is_open or text[0].isspace() or may_part(words[-1][-1], text[0]):
                    words.append("")
                    counts.append(0)
                words[-1] += visible
            if text:
                is_open = not text[-1].isspace()
            if counts:
                counts[-1] += leading + count
            leading = 0 if counts else leading + count
        return list(zip(words, counts, strict=True))

    def _whole_characters(self, ids: Iterable[int]) -> Iterator[tuple[str, int]]:
        """The shortest runs of tokens that end where a character does: their text and length."""
        run: list[int] = []
        for number in ids:
            run.append(number)
            if not (text := self._text(run)).endswith("\ufffd"):
                yield text, len(run)
                run = []
        if run:
            yield self._text(run), len(run)

    def _text(self, ids: Iterable[int], special: bool = False) -> str:
        tokens = [self.token(number) for number in ids if special or not self.is_special(number)]
        text: str = self._decoder.decode([token for token in tokens if token])
        return text

    def _list(self, key: str, kind: type) -> list[Any]:
        value = self._file.metadata.get(key, [])
        values = value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(values, list) or not all(isinstance(each, kind) for each in values[:1]):
            raise self._file.error(f"{key} is not a list of {kind.__name__}; convert it again")
        return values

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self._tokens) if token}

    @cached_property
    def _encoder(self) -> tokenizers.Tokenizer:
        listed = self._list("tokenizer.ggml.merges", str)
        if not self._is_byte_level or not listed:
            raise self._file.error("its vocabulary has no byte-level merges, so it takes no text")
        if self._pre not in _SPLITS:
            raise self._file.error(f"its tokenizer splits text in an unknown way, {self._pre!r}")
        numbers = self._numbers
        # The library panics on a merge whose result is not a token.
        merges = [
            (left, right)
            for left, _, right in (merge.partition(" ") for merge in listed)
            if left in numbers and right in numbers and left + right in numbers
        ]
        encoder = tokenizers.Tokenizer(tokenizers.models.BPE(numbers, merges))
        pattern = _SPLITS[self._pre]
        steps = [pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")] if pattern else []
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern)
        encoder.pre_tokenizer = pre_tokenizers.Sequence([*steps, to_bytes])
        if self._pre == "qwen2":
            encoder.normalizer = tokenizers.normalizers.NFC()
        return encoder


def _tokens_beside(file: ModelFile) -> list[str]:
    """CrispASR keeps Moonshine's vocabulary in a second file: each token after its length."""
    path = file.path.with_name("tokenizer.bin")
    if not path.exists():
        raise file.error(f"it holds no vocabulary; put its {path.name} in the same folder")
    cursor, tokens = Cursor(path), list[str]()
    while cursor.left or not tokens:
        length = cursor.number("B")
        length += 128 * (cursor.number("B") - 1) if length >= 128 else 0
        tokens.append(str(cursor.take(length), "utf-8", "replace"))
    return tokens
