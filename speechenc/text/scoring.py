"""A transcript's errors against its reference, by word or, without spaces, by character."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from speechenc.text.boundaries import UNSPACED

Unit = Literal["word", "character"]

_UNSEEN = "[\ufe00-\ufe0f\U000e0100-\U000e01ef]"
"""Variation selectors, which only choose a glyph."""


@dataclass(frozen=True)
class Score:
    substitutions: int
    deletions: int
    insertions: int
    reference_length: int
    unit: Unit
    """What most of the reference's tokens are."""

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions


def tokens_of(text: str) -> list[str]:
    """Words, and the characters of scripts without spaces.

    They have no case or punctuation, but for an apostrophe within a word.
    """
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    text = "".join(" " if unicodedata.category(c)[0] == "P" and c != "'" else c for c in text)
    if not text.isascii():
        # NFKC takes the Thai and Lao vowel "am" apart, and some scripts part words at U+200B.
        text = text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
        text = re.sub(UNSPACED, r" \g<0> ", re.sub(_UNSEEN, "", text).replace("\u200b", " "))
    return re.sub(r"\B'|'\B", " ", text).split()


def _unit(tokens: list[str]) -> Unit:
    characters = sum(1 for each in tokens if not each.isascii() and re.match(UNSPACED, each))
    return "character" if 2 * characters > len(tokens) else "word"


@lru_cache(1)  # Each output of a run asks, and then its summary.
def score(reference: str, hypothesis: str) -> Score:
    from rapidfuzz.distance import Levenshtein

    said, heard = tokens_of(reference), tokens_of(hypothesis)
    edits = Counter(edit.tag for edit in Levenshtein.editops(said, heard))
    return Score(
        edits["replace"], edits["delete"], edits["insert"], len(said), _unit(said or heard)
    )
