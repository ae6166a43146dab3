"""A file that `tail -f` can follow, once its input has turned out to be live."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, cast

from speechenc.audio.pipes import is_pipe
from speechenc.output.destination import Destination, whole_file
from speechenc.output.spool import copy_whole, waiting_file
from speechenc.results import Result

LINE_FORMATS = ("txt", "jsonl", "srt", "vtt", "tsv", "ctm", "rttm", "segments")
"""Those that are of use before they are whole."""


class _Redirected(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write(self, data: Any) -> int:
        return self.file.write(data)

    def flush(self) -> None:
        if not self.file.closed:
            self.file.flush()


@contextmanager
def followable(
    destination: Destination, source: str, pieces: Iterator[Result]
) -> Iterator[tuple[IO[bytes], Iterator[Result]]]:
    """The open destination, and the pieces to write to it.

    From the first live piece on, a file is written in place, and stays whatever happens later.
    """
    path, folder = destination.file, destination.spool_folder
    if not (path and folder and destination.format in LINE_FORMATS and is_pipe(source)):
        with destination.open() as file:
            yield file, pieces
        return
    with ExitStack() as stack:
        folder.mkdir(parents=True, exist_ok=True)
        draft = stack.enter_context(waiting_file(folder))
        output = _Redirected(draft)

        def watched() -> Iterator[Result]:
            for piece in pieces:
                if piece.live and output.file is draft:
                    output.file = stack.enter_context(path.open("wb"))
                    copy_whole(draft, output.file)
                yield piece

        yield cast(IO[bytes], output), watched()
        if output.file is draft:
            with whole_file(path) as file:
                copy_whole(draft, file)
