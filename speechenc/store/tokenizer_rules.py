"""What a GGUF's vocabulary leaves implied: how text is split, and which tokens are not text."""

import re
from typing import NamedTuple

from speechenc.store.vocabulary import CONTROL, UNKNOWN, UNUSED


class PreTokenizer(NamedTuple):
    pattern: str
    nfc: bool = False
    lone_digits: bool = False
    """Whether each digit is split off before the pattern applies."""


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BY_DIGITS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PRE_TOKENIZERS = {
    **dict.fromkeys(("gpt2", "gpt-2", "granite-docling"), PreTokenizer(_GPT2)),
    **dict.fromkeys(("refact", "starcoder"), PreTokenizer(_GPT2, lone_digits=True)),
    **dict.fromkeys(("granite", "dbrx"), PreTokenizer(_BY_DIGITS % "{1,3}")),
    "qwen2": PreTokenizer(_BY_DIGITS % "", nfc=True),
}
"""By the value of `tokenizer.ggml.pre`, as transcribe.cpp and llama.cpp write it."""

_SPECIAL_SPELLINGS = re.compile(
    r"<\|.+\|>|</?s>|<(?:unk|pad|asr_text)>|<<ST_\d+>>|\[PAD\d+\]|__[a-z]{3}(?:_[A-Z][a-z]{3})?__"
)


def is_special(token: str, kind: int | None) -> bool:
    """Whether a token is no text. Many files have no types, or call times and languages normal."""
    return kind in (UNKNOWN, CONTROL, UNUSED) or bool(_SPECIAL_SPELLINGS.fullmatch(token))
