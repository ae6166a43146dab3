"""Writing the result of a single input to its file, or to standard output."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from speechenc import system
from speechenc.errors import AudioError
from speechenc.output.destination import CONTAINERS, Destination, scratch_folder, target, writing
from speechenc.output.following import followable
from speechenc.output.sink import Sink, Writer, failure_line
from speechenc.results import Result, layers_of


def save_result(
    destination: Destination, write: Writer, id: str, path: str, pieces: Iterator[Result]
) -> None:
    """If the input fails, a file stays as it was, unless live lines have gone to it."""
    with writing(destination):
        if destination.file and destination.format in CONTAINERS:
            _pack(target(destination.file), destination.format, write, id, path, pieces)
            return
        with followable(destination, path, pieces) as (file, pieces):
            try:
                write(Sink(file, id, path, destination.spool_folder), pieces)
            except AudioError as error:
                if destination.format == "jsonl":
                    file.write(failure_line(id, path, str(error)))
                raise


def _pack(
    file: Path, format: str, write: Writer, id: str, path: str, pieces: Iterator[Result]
) -> None:
    """Write a container of one part."""
    from speechenc.output.containers import container_for

    container = container_for(format, file, [id])
    file.parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(file.parent) as folder:
        with (folder / "part").open("wb") as part:
            first = next(pieces)
            write(Sink(part, id, path, folder), itertools.chain([first], pieces))
        layers, size = layers_of(first), (folder / "part").stat().st_size
        drafts = container.pack([folder / "part"], layers, folder)
        drafts |= container.index([(id, size)], layers, folder)
        for place, draft in drafts.items():
            system.replace(draft, place)
