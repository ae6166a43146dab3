"""What writers share for live pieces."""

from collections.abc import Iterable, Iterator
from itertools import chain

from speechenc.results import Result


def finals[Piece: Result](pieces: Iterable[Piece]) -> Iterator[Piece]:
    return (piece for piece in pieces if piece.final)


def until_live[Piece: Result](
    pieces: Iterator[Piece],
) -> tuple[Iterator[Piece] | None, Iterator[Piece]]:
    """The pieces before the first live one, if there are any, and then, in turn, the rest."""
    held = [next(pieces)]

    def before() -> Iterator[Piece]:
        yield held.pop()
        for piece in pieces:
            if piece.live:
                held.append(piece)
                return
            yield piece

    return None if held[0].live else before(), chain(held, pieces)
