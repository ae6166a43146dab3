"""The symbols of a CTC head."""

import re
from dataclasses import dataclass

_SPECIAL = re.compile(r"<.+>|\[.+\]")
_PIECE_SPACE = "\u2581"
"""How SentencePiece writes a space, which is part of the piece that begins a word."""


@dataclass(frozen=True)
class Alphabet:
    symbols: tuple[str, ...]
    blank: int
    space: str = "|"

    @property
    def has_pieces(self) -> bool:
        """Whether the symbols are SentencePiece's parts of words, rather than characters."""
        return any(_PIECE_SPACE in symbol and len(symbol) > 1 for symbol in self.symbols)

    def spelling(self, number: int) -> str:
        """A symbol's text, with any spaces. The blank and special tokens have none."""
        symbol = self.symbols[number]
        if number == self.blank or _SPECIAL.fullmatch(symbol):
            return ""
        return " " if symbol == self.space else symbol.replace(_PIECE_SPACE, " ")
