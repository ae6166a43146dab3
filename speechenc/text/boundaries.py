"""Where written words, clauses and sentences end, also in scripts without spaces."""

import re
from collections.abc import Iterator
from itertools import pairwise
from unicodedata import category

from speechenc.spacing import HAN_AND_KANA

# The others are Thai, Lao, Tibetan, Burmese and Khmer.
UNSPACED = f"[{HAN_AND_KANA}\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]"  # It is slow to compile.
_STOPS = ".!?\u2026\u3002\uff01\uff1f\u061f\u06d4\u0964\u0965"
_COMMAS = ",;:\u2013\u2014\u3001\uff0c\uff1b\uff1a\u060c\u061b"
_NEVER_FIRST = "ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮー々・%\uff05ะาำๆ"
_NEVER_LAST = "¿¡เแโใไ"
_CLOSERS = "\"')]}\u2019\u201c\u201d»«」』】》\uff09 "
_ABBREVIATION = re.compile(
    r"\W*(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Sr|Sra|Mme|vs|[A-HJ-Z]|(?:[^\W\d]\.)+[^\W\d])\."
)


def closes(character: str) -> bool:
    """Whether a character belongs with what comes before it."""
    kind = category(character)
    return kind in ("Pe", "Pf") or kind[0] == "M" or character in _STOPS + _COMMAS + _NEVER_FIRST


def opens(character: str) -> bool:
    """Whether a character belongs with what comes after it."""
    return category(character) in ("Ps", "Pi") or character in _NEVER_LAST


def may_part(before: str, after: str) -> bool:
    """Whether a word may end between two characters that have no space between them."""
    return bool(re.search(UNSPACED, before + after)) and not closes(after) and not opens(before)


def words_of(text: str) -> list[str]:
    """What lies between spaces or, in a script without them, each character with its marks."""
    spaced = (f" {b}" if may_part(a, b) else b for a, b in pairwise(f" {text}"))
    return "".join(spaced).split()


def unbreakable(text: str) -> Iterator[str]:
    """Words, or characters in a script without spaces, with the space before each."""
    start = 0
    for at in range(1, len(text)):
        if text[at] == " ":  # Punctuation that stands alone, as in French, stays with its word.
            is_lone = text[at + 2 : at + 3] in ("", " ", ".", ",") and closes(text[at + 1])
            is_break = not is_lone and not (
                opens(text[at - 1]) and at - start <= 2 and not text[start].isalnum()
            )
        else:
            is_break = text[at - 1] != " " and may_part(text[at - 1], text[at])
        if is_break:
            yield text[start:at]
            start = at
    yield text[start:]


def ends_sentence(word: str, following: str) -> bool:
    bare = word.rstrip(_CLOSERS)
    return (
        bare.endswith(tuple(_STOPS))
        and not _ABBREVIATION.fullmatch(bare)
        and not following[:1].islower()
    )


def ends_clause(word: str) -> bool:
    bare = word.rstrip(_CLOSERS)
    return bare.endswith((*_COMMAS, *_STOPS, "--", " -")) and not _ABBREVIATION.fullmatch(bare)
