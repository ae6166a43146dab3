"""A transcript as people write it, in the symbols of a CTC head."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from speechenc.align.viterbi import Chain
from speechenc.arrays import Floats, Indices
from speechenc.text.alphabet import Alphabet

_BLANK, _INSIDE, _BETWEEN, _WILDCARD, _SPACE, _FIRST_LETTER = range(6)
"""Columns of the scores. A wildcard lies between words, and takes what the text does not spell."""

# Costs, in nats below the frame's likeliest symbol.
_WILDCARD_COST = 2.0
_WILDCARD_ENTRY_COST = 10.0
"""For entering a wildcard, so that a word is not drawn to its double in untranscribed speech."""
_INSIDE_COST = 0.05
"""For a blank within a word, so that no word reaches across a silence."""
_MISHEARD_COST = 6.0
"""The cost beyond which a symbol's hardly grows, since a sure model is still wrong at times."""
_EXIT_COST, _LEFT_OUT_COST = 30.0, 0.125
_LEFT_OUT_COST_IF_HEARD = 2.0
"""Per state left out of a decoder's text, which is spoken however poorly the CTC model hears it."""

_SPOKEN_SIGNS = "%&@#§"
_PART_BREAK = re.compile(r"[-/_,\u2010-\u2015\u2026\u3001\u3002\uff0c]|\.\.")


def _folded(text: str) -> str:
    """The text without case or accents."""
    plain = unicodedata.normalize("NFKD", text).casefold()
    return "".join(character for character in plain if not unicodedata.combining(character))


def _is_letter(character: str) -> bool:
    return unicodedata.category(character) in ("Lu", "Ll", "Lt", "Lo", "Mc", "Mn")


def letters_of(word: str) -> str:
    """A word's letters, without case, accents or punctuation."""
    return _folded("".join(filter(_is_letter, word)))


def _is_read_out(character: str) -> bool:
    """Whether it is a digit or sign, which stands for a whole word."""
    kind = unicodedata.category(character)
    return kind[0] == "N" or kind in ("Sc", "Sm") or character in _SPOKEN_SIGNS + "°"


def spoken_length(word: str) -> int:
    """Roughly how many letters it takes to say. Punctuation alone takes none."""
    return sum(
        5 if _is_read_out(each) else (3 if unicodedata.east_asian_width(each) == "W" else 1)
        for each in unicodedata.normalize("NFC", word)
        if _is_read_out(each) or _is_letter(each)
    )


class Spelling:
    """The states that spell a transcript. A wildcard takes numerals and foreign words."""

    def __init__(self, words: Sequence[str], alphabet: Alphabet, was_heard: bool = False) -> None:
        """Words that a decoder has heard are romanised where the alphabet lacks their letters."""
        self._symbols: dict[str, list[int]] = defaultdict(list)
        for number in range(len(alphabet.symbols)):
            symbol = alphabet.spelling(number)
            is_heard = symbol == " " or spoken_length(symbol)
            self._symbols[_folded(symbol) if is_heard else ""].append(number)
        self._letters: dict[str, int] = {}
        self.foreign_letters = 0
        """How many letters are in words that the alphabet cannot spell."""
        spelled = map(self._romanised, words) if was_heard else words
        parts = [(n, part) for n, word in enumerate(spelled) for part in self._parts(word)]
        states = [(_WILDCARD, 0, -1), (_BETWEEN, 0, -1)]  # Column, leap, owner.

        def add(column: int, blanks: list[int], owner: int = -1) -> None:
            """Append blanks and a symbol, which may leap them if it differs from the last."""
            leap = len(blanks) + 1 if blanks and column != states[-1][0] else 0
            states.extend((blank, 2 if blank == _BETWEEN else 0, -1) for blank in blanks)
            states.append((column, leap, owner))

        for index, (number, part) in enumerate(parts):
            if index and " " in self._symbols:
                add(_SPACE, [_BLANK])
            blanks = [_WILDCARD, _BETWEEN] if index else []
            for letter in part:
                column = self._letters.setdefault(letter, _FIRST_LETTER + len(self._letters))
                add(column, blanks, number)
                blanks = [_INSIDE]
        states += [(_WILDCARD, 0, -1), (_BETWEEN, 2, -1)] if parts else []
        columns, leaps, owners = np.array(states, np.int32).T.copy()
        # Text is left out from a state that every gap has, so it takes no frame from any word.
        gap = _SPACE if " " in self._symbols else _BETWEEN
        exits = np.flatnonzero(np.isin(columns, (_WILDCARD, gap))).astype(np.int32)
        # A wildcard stands before each part and after the last. It is free where the text has
        # something that is said but has no labels.
        gaps = pairwise([-1, *(number for number, _ in parts), len(words)])
        is_due = [any(map(spoken_length, words[before + 1 : after])) for before, after in gaps]
        costs = np.zeros(len(columns), np.float32)
        costs[columns == _WILDCARD] = np.where(is_due, 0, _WILDCARD_ENTRY_COST)
        left_out = _LEFT_OUT_COST_IF_HEARD if was_heard else _LEFT_OUT_COST
        self.chain = Chain(columns, leaps, costs, 2, exits, _EXIT_COST, left_out)
        self.owners: Indices = owners
        """For each state of the chain, the word that it is a letter of, or -1."""

    def _romanised(self, word: str) -> str:
        from anyascii import anyascii

        return "".join(
            anyascii(each) if _is_letter(each) and _folded(each) not in self._symbols else each
            for each in unicodedata.normalize("NFC", word)
        )

    def _parts(self, word: str) -> list[list[str]]:
        """The letters of each part, such as the two of `well-known`."""
        if any(map(_is_read_out, word)):
            return []
        parts = [
            [
                letter
                for key in map(_folded, filter(_is_letter, part))
                for letter in ([key] if key and key in self._symbols else key)
            ]
            for part in _PART_BREAK.split(unicodedata.normalize("NFC", word))
        ]
        known = [[letter for letter in part if letter in self._symbols] for part in parts]
        if 2 * sum(map(len, known)) <= sum(map(len, parts)):
            self.foreign_letters += sum(map(len, parts))
            return []
        return [part for part in known if part]

    def scores(self, log_probabilities: Floats) -> Floats:
        """The chain's `[frames, columns]` scores: how far each is below the likeliest symbol."""
        below = log_probabilities - log_probabilities.max(1, keepdims=True)
        below = np.maximum(below, np.maximum(0.1 * below - 0.9 * _MISHEARD_COST, -20))

        def best_of(key: str) -> Floats:
            best: Floats = below[:, self._symbols.get(key, [])].max(1, initial=-20)
            return best

        blank, space = best_of(""), best_of(" ")
        between = np.maximum(blank, space)
        # If it paid for spaces, a word would gain by moving to wherever there are most of them.
        wildcard = np.maximum(between, -_WILDCARD_COST)
        fixed = [blank, blank - _INSIDE_COST, between, wildcard, space]
        return np.stack([*fixed, *map(best_of, self._letters)], axis=1)

    def agreement(self, states: Indices, scores: Floats) -> tuple[Indices, Floats]:
        """The state of each letter or space, and from 0 to 1 how well a path hears it in its run.

        Single letters would prove little, as any speech holds most of them somewhere.
        """
        is_symbol = self.chain.columns >= _SPACE
        best, worst = np.full(len(is_symbol), -np.inf), np.zeros(len(is_symbol))
        np.maximum.at(best, states, scores)
        np.minimum.at(worst, states, scores)
        symbols = np.flatnonzero(is_symbol).astype(np.int32)
        # For each symbol, what the frames from it to the next one cost.
        costs = np.add.reduceat(np.where(is_symbol, best, worst), symbols)
        costs[-1] = best[symbols[-1]]
        return symbols, np.exp(np.minimum(costs, np.roll(costs, 1))).astype(np.float32)
