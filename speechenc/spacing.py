"""Joining words or segments into text. Chinese and Japanese take no space between them."""

import re
from collections.abc import Iterable
from itertools import pairwise

HAN_AND_KANA = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003ffff"
"""With their punctuation, as the ranges of a regular expression."""
_WIDE_MARKS = "\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_HANGUL = "\u1100-\u11ff\uac00-\ud7a3"


def _script(characters: Iterable[str]) -> str | None:
    """That of the first character to have one. Digits and most punctuation serve every script."""
    for each in characters:
        if each.isalpha() or each > "\u3000":
            if each < "\u1100":  # Spares most languages the time to compile the patterns.
                return "spaced"
            kinds = {"mark": _WIDE_MARKS, "han": HAN_AND_KANA, "hangul": _HANGUL}
            return next((k for k, span in kinds.items() if re.match(f"[{span}]", each)), "spaced")
    return None


def space_between(before: str, after: str) -> str:
    """A space, or nothing. Thai keeps it, since there it ends a sentence."""
    if not before or not after:
        return ""
    scripts = {_script(reversed(before)), _script(after)} - {None}
    is_unspaced = scripts == {"han"} or ("mark" in scripts and "hangul" not in scripts)
    return "" if is_unspaced and not (before[-1] + after[0]).isdecimal() else " "


def joined(texts: Iterable[str]) -> str:
    pairs = pairwise(["", *filter(None, texts)])
    return "".join(space_between(before, text) + text for before, text in pairs)
