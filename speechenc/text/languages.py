"""The names of languages, as users type them and as the families' prompts want them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from speechenc.arrays import Floats
from speechenc.errors import UsageError


class Language(NamedTuple):
    code: str
    """What results carry: ISO 639-1 where there is one."""
    long_code: str
    """ISO 639-3, of the individual language where `code` names a group."""
    name: str


_TABLE = """
    zh cmn Chinese, en eng English, yue yue Cantonese, ar arb Arabic, de deu German, fr fra French,
    es spa Spanish, pt por Portuguese, id ind Indonesian, it ita Italian, ko kor Korean,
    ru rus Russian, th tha Thai, vi vie Vietnamese, ja jpn Japanese, tr tur Turkish, hi hin Hindi,
    ms zlm Malay, nl nld Dutch, sv swe Swedish, da dan Danish, fi fin Finnish, pl pol Polish,
    cs ces Czech, fil tgl Filipino, fa pes Persian, el ell Greek, ro ron Romanian, hu hun Hungarian,
    mk mkd Macedonian
"""
LANGUAGES = tuple(Language(*entry.split()) for entry in _TABLE.split(","))
"""The languages known by name; others go by code alone. A model may offer this very list."""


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
