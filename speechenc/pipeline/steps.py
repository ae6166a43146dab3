"""Streams of results that tell how far they have come."""

from collections.abc import Generator, Iterator
from contextlib import closing

from speechenc import forks
from speechenc.engines.batching.calls import calling
from speechenc.engines.threads.numpy_pool import serial_numpy
from speechenc.options import AudioOptions
from speechenc.results import Progress, Result

type Steps[Piece: Result] = Generator[tuple[Piece, Progress]]


def watched[Piece: Result](steps: Steps[Piece], options: AudioOptions) -> Iterator[Piece]:
    """The pieces alone. Their progress goes to the `watch` of the options.

    Each is made within `serial_numpy` and `calling`, but not what the caller does between them.
    """
    with closing(steps):
        while True:
            with serial_numpy(), calling(options.cancel):
                if (step := next(steps, None)) is None:
                    return
                piece, progress = step
                if options.watch and piece.final:
                    with forks.allowed():
                        options.watch(progress)
            yield piece
