"""Between text and token numbers, with the vocabulary of a GGUF."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from speechenc.store.gguf_reader import Strings
from speechenc.store.model_file import ModelFile, setting
from speechenc.store.ranked_tokens import spelled
from speechenc.store.tokenizer_rules import PRE_TOKENIZERS, PreTokenizer, is_special
from speechenc.store.vocabulary import MERGES, TOKEN_TYPES, TOKENS, read_tokens_beside
from speechenc.text.boundaries import may_part

_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
_BYTE_OF = {spelled(bytes([byte])): bytes([byte]) for byte in range(256)}
"""Each byte, by the character that stands for it in a byte-level vocabulary."""


class Tokenizer:
    def __init__(self, file: ModelFile, pre: str | None = None) -> None:
        """`pre` names the split pattern of a byte-level vocabulary, for a file that does not."""
        self._file = file
        has_tokens = TOKENS in file.metadata
        self._tokens = self._list(TOKENS, str) if has_tokens else read_tokens_beside(file)
        self._types = self._list(TOKEN_TYPES, int)
        kind = file.metadata.get("tokenizer.ggml.model", "gpt2" if pre else "bpe")
        self._is_byte_level = str(kind) == "gpt2"
        named = str(file.metadata.get("tokenizer.ggml.pre", "default"))
        self._pre = (pre or "gpt2") if named == "default" else named

    def name_placeholders(self, tokens: Mapping[int, str]) -> None:
        """Spell these tokens, by number, where a converter has left `[PAD<number>]`."""
        lost = {n: token for n, token in tokens.items() if self.token(n) == f"[PAD{n}]"}
        if lost:
            self._tokens = [lost.get(number, token) for number, token in enumerate(self._tokens)]
            vars(self).pop("_numbers", None)

    def __len__(self) -> int:
        return len(self._tokens)

    def number(self, token: str) -> int | None:
        return self._numbers.get(token)

    def token(self, number: int) -> str:
        """A token as the vocabulary spells it, or nothing for a number beyond the last."""
        return self._tokens[number] if 0 <= number < len(self) else ""

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        """The text of the tokens, without the special ones unless `special` is set."""
        text = b"".join(self._bytes(number, special) for number in ids).decode("utf-8", "replace")
        return text if self._is_byte_level else text.removeprefix(" ")

    def encode(self, text: str) -> list[int]:
        """The tokens of plain text. None is special, whatever the text spells."""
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
        decoder, text, count = codecs.getincrementaldecoder("utf-8")("replace"), "", 0
        for number in ids:
            text, count = text + decoder.decode(self._bytes(number)), count + 1
            unfinished, _ = decoder.getstate()
            if not unfinished:
                yield text, count
                text, count = "", 0
        if count:
            yield text + decoder.decode(b"", final=True), count

    def _bytes(self, number: int, special: bool = False) -> bytes:
        token = self.token(number)
        kind = self._types[number] if 0 <= number < len(self._types) else None
        if not special and is_special(token, kind):
            return b""
        if self._is_byte_level:
            return b"".join(_BYTE_OF.get(each) or each.encode() for each in token)
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        return token.replace("\u2581", " ").encode()

    def _list(self, key: str, kind: type) -> Sequence[Any]:
        if kind is str and isinstance(strings := self._file.metadata.get(key), Strings):
            return strings.detached()
        values = setting(self._file, key) if key in self._file.metadata else []
        if not isinstance(values, list) or not all(isinstance(each, kind) for each in values[:1]):
            raise self._file.error(f"{key} is not a list of {kind.__name__}; convert it again")
        return values

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self._tokens) if token}

    @cached_property
    def _encoder(self) -> Any:
        listed = self._list(MERGES, str)
        if not self._is_byte_level or not listed:
            raise self._file.error("its vocabulary has no byte-level merges, so it takes no text")
        if self._pre not in PRE_TOKENIZERS:
            raise self._file.error(f"its tokenizer splits text in an unknown way, {self._pre!r}")
        numbers = self._numbers
        # The library panics on a merge whose result is not a token.
        merges = [
            (left, right)
            for left, _, right in (merge.partition(" ") for merge in listed)
            if left in numbers and right in numbers and left + right in numbers
        ]
        return _byte_pair_encoder(numbers, merges, PRE_TOKENIZERS[self._pre])


def _byte_pair_encoder(
    numbers: dict[str, int], merges: list[tuple[str, str]], pre: PreTokenizer
) -> Any:
    import tokenizers

    library: Any = tokenizers
    # From version 1.0, the model maps the bytes itself, and a tokenizer must be compiled.
    is_compiled = hasattr(library.Tokenizer, "compile")
    options = {"byte_level": True} if is_compiled else {}
    encoder = library.Tokenizer(library.models.BPE(numbers, merges, **options))
    patterns = [r"\p{N}"] * pre.lone_digits + [pre.pattern]
    steps = [library.pre_tokenizers.Split(library.Regex(each), "isolated") for each in patterns]
    if not is_compiled:
        steps.append(library.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    encoder.pre_tokenizer = library.pre_tokenizers.Sequence(steps)
    if pre.nfc:
        encoder.normalizer = library.normalizers.NFC()
    return encoder.compile() if is_compiled else encoder
