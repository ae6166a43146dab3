"""Choosing among a model's languages, which each family spells in its own way."""

from collections.abc import Collection

from speechenc.errors import UsageError
from speechenc.iso639 import find_language


def _spellings(text: str) -> list[str]:
    language = find_language(text)
    return [text.strip().lower(), *(language.spellings if language else ())]


def usual_code(text: str) -> str:
    language = find_language(text)
    return language.code if language else text


def choose_language(text: str, offered: Collection[str]) -> str:
    """The one of a model's own spellings that `text` means, be it `de`, `deu` or `German`."""
    by_spelling = {each.lower(): each for each in offered}
    for spelling in _spellings(text):
        if spelling in by_spelling:
            return by_spelling[spelling]
    codes = " ".join(sorted(map(usual_code, offered)))
    raise UsageError(f"this model has no language {text!r}; choose from: {codes}")
