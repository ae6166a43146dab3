"""The symbols of a CTC head."""

import re
from dataclasses import dataclass

_SPECIAL = re.compile(r"<.+>|\[.+\]")


@dataclass(frozen=True)
class Alphabet:
    symbols: tuple[str, ...]
    blank: int
    space: str = "|"

    def spelling(self, number: int) -> str:
        symbol = self.symbols[number]
        if number == self.blank or _SPECIAL.fullmatch(symbol):
            return ""
        return " " if symbol == self.space else symbol
