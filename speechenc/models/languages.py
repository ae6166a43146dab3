"""The names of languages, as users type them and as the families' prompts want them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from speechenc.arrays import Floats
from speechenc.errors import UsageError


class Language(NamedTuple):
    code: str
    """What results carry: ISO 639-1 where there is one."""
    long_code: str
    """ISO 639-3, as SeamlessM4T has it."""
    name: str


_TABLE = """
    ar arb Arabic, cs ces Czech, da dan Danish, de deu German, el ell Greek, en eng English,
    es spa Spanish, fa pes Persian, fi fin Finnish, fil tgl Filipino, fr fra French, hi hin Hindi,
    hu hun Hungarian, id ind Indonesian, it ita Italian, ja jpn Japanese, ko kor Korean,
    mk mkd Macedonian, ms zlm Malay, nl nld Dutch, pl pol Polish, pt por Portuguese,
    ro ron Romanian, ru rus Russian, sv swe Swedish, th tha Thai, tr tur Turkish,
    vi vie Vietnamese, yue yue Cantonese, zh cmn Chinese
"""
LANGUAGES = tuple(Language(*entry.split()) for entry in _TABLE.split(","))
"""Those of Qwen3-ASR. Whisper's and SeamlessM4T's others are known by their codes alone."""


def _spellings(text: str) -> list[str]:
    text = text.strip().lower()
    same = [each for each in LANGUAGES if text.partition("-")[0] in map(str.lower, each)]
    return [text, *(spelling.lower() for each in same for spelling in each)]


def usual_code(text: str) -> str:
    return next((each.code for each in LANGUAGES if each.code in _spellings(text)), text)


def choose_language(text: str, offered: Collection[str]) -> str:
    """The one of a model's own spellings that `text` means, be it `de`, `deu` or `German`."""
    by_spelling = {each.lower(): each for each in offered}
    for spelling in _spellings(text):
        if spelling in by_spelling:
            return by_spelling[spelling]
    codes = " ".join(sorted(map(usual_code, offered)))
    raise UsageError(f"this model has no language {text!r}; choose from: {codes}")


def likeliest(logits: Floats, tokens: Mapping[str, int]) -> str:
    """The language whose token a decoder would write."""
    return max(tokens, key=lambda code: logits[tokens[code]])
