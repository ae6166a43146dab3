"""Streams of results that tell how far they have come."""

from collections.abc import Generator, Iterator
from contextlib import closing

from speechenc import forks
from speechenc.engines.threads.numpy_pool import serially
from speechenc.options import AudioOptions
from speechenc.results import Piece, Progress

Steps = Generator[tuple[Piece, Progress], None, None]


def watched(steps: Steps[Piece], options: AudioOptions) -> Iterator[Piece]:
    """The pieces alone. Their progress goes to the `watch` of the options."""

    def pieces() -> Generator[Piece, None, None]:
        with closing(steps):
            for piece, progress in steps:
                if options.watch:
                    with forks.allowed():
                        options.watch(progress)
                yield piece

    return serially(pieces())
