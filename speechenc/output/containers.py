"""Joining the results of many inputs into one file, and taking them out again."""

import glob
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from speechenc.errors import UsageError
from speechenc.output.annotated import Annotations

Layers = Sequence[int | str]
Sizes = Sequence[tuple[str, int]]
"""Each input's id, and the bytes of its part."""
Copier = Callable[[IO[bytes]], object]
"""Writes a part as it was. It must be called before the next is asked for."""

_COPY_BYTES, _HEAD_BYTES = 2**20, 2**14
_OWNERS = {
    "jsonl": rb'(\{"id": "(?:[^"\\]|\\.)*"|.*\S)',
    "ctm": rb"(?!;;)(\S+) ",
    "txt": rb"([^\t]+?)(?:\.ch\d+)?\t[^\t]*(?:\t[^\t]*\t[^\t]*)?$",
}
"""By format, what tells which input a line is of. In txt it may be absent, or have a channel."""
_ARK_START = rb"\S+ (\0B| ?\[)"
_ARK_HEADER = rb"(?s)\S+ \0BF[MV] \x04(.{4})(?:(?<=M .{5})\x04(.{4}))?"


def _copy(source: IO[bytes], size: int, target: IO[bytes]) -> None:
    for done in range(0, size, _COPY_BYTES):
        target.write(source.read(min(_COPY_BYTES, size - done)))


def _head(path: Path) -> bytes:
    """How a file begins. A FIFO is never opened."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


class Concatenation:
    """Text formats: one part after another."""

    def __init__(self, path: Path, format: str) -> None:
        self.path, self._format = path, format

    def present(self) -> list[Path]:
        """The files of the corpus that are there."""
        return [self.path] if self.path.exists() else []

    def files(self, layers: Layers) -> list[Path]:
        """The files with the results, each of which takes an equal slice of every part."""
        return [self.path]

    def with_several(self) -> Path | None:
        """A file that, by what is in it, holds the results of more than one input."""
        if self._format not in _OWNERS:
            return None
        with self.path.open("rb") as lines:
            matches = filter(None, map(re.compile(_OWNERS[self._format]).match, lines))
            first = next(matches, None)
            return self.path if first and any(each[1] != first[1] for each in matches) else None

    def stranger(self) -> Path | None:
        """A file beside the named one that a result would replace, and that none has left."""
        return None

    def pack(
        self, parts: Sequence[Path], layers: Layers, folder: Path, later: Iterable[Annotations] = ()
    ) -> dict[Path, Path]:
        """Write drafts in `folder`, and return them by the place that each is to take.

        `later` has each part's annotations, for a format whose parts do not hold them.
        """
        drafts = {path: folder / f"joined-{n}" for n, path in enumerate(self.files(layers))}
        with ExitStack() as stack:
            files = [stack.enter_context(draft.open("wb")) for draft in drafts.values()]
            for part in parts:
                with part.open("rb") as source:
                    for file in files:
                        _copy(source, part.stat().st_size // len(files), file)
        return drafts

    def index(self, sizes: Sizes, layers: Layers, folder: Path) -> dict[Path, Path]:
        """As `pack`, for the files that say where each part is."""
        return {}

    def has_moved(self, layers: Layers) -> bool:
        """Whether those lead to another place."""
        return False

    def unpack(self, sizes: Sequence[int], layers: Layers) -> Iterator[Copier]:
        def copy(start: int, size: int, part: IO[bytes]) -> None:
            for file in files:
                file.seek(start // len(files))
                _copy(file, size // len(files), part)

        with ExitStack() as stack:
            files, start = [stack.enter_context(p.open("rb")) for p in self.files(layers)], 0
            for size in sizes:
                yield partial(copy, start, size)
                start += size


class Archive(Concatenation):
    """A Kaldi `ark` for each layer, with the `scp` that says where each matrix is in it."""

    def present(self) -> list[Path]:
        pairs = [(ark, ark.with_suffix(".scp")) for ark in self._arks()]
        return [path for pair in pairs for path in pair if path.exists()]

    def files(self, layers: Layers) -> list[Path]:
        return [self.path] if len(layers) == 1 else [self._ark_of(layer) for layer in layers]

    def with_several(self) -> Path | None:
        arks = (ark for ark in self._arks() if re.match(_ARK_START, _head(ark)))
        return next((ark for ark in arks if not _holds_one(ark)), None)

    def stranger(self) -> Path | None:
        for ark in self._arks():
            if ark != self.path and ark.exists() and not _holds_one(ark):
                return ark
            if (scp := ark.with_suffix(".scp")).exists() and not _lists_only(scp, ark):
                return scp
        return None

    def index(self, sizes: Sizes, layers: Layers, folder: Path) -> dict[Path, Path]:
        drafts, arks = {}, self.files(layers)
        for number, ark in enumerate(arks):
            drafts[ark.with_suffix(".scp")] = draft = folder / f"index-{number}"
            with draft.open("wb") as file:
                start, place = 0, bytes(ark)
                for name, size in sizes:
                    key = os.fsencode(f"{name} ")
                    file.write(b"%s%s:%d\n" % (key, place, start + len(key)))
                    start += size // len(arks)
        return drafts

    def has_moved(self, layers: Layers) -> bool:
        return not all(
            _head(ark.with_suffix(".scp")).partition(b" ")[2].startswith(bytes(ark) + b":")
            for ark in self.files(layers)
        )

    def _ark_of(self, layer: int | str) -> Path:
        return self.path.with_name(f"{self.path.stem}.layer{layer}{self.path.suffix}")

    def _arks(self) -> list[Path]:
        """The named one, and that of each layer of which a file is there."""
        prefix = f"{self.path.stem}.layer"
        names = (path.name for path in self.path.parent.glob(f"{glob.escape(prefix)}[0-9]*"))
        layers = {name.removeprefix(prefix).partition(".")[0] for name in names}
        return [self.path, *map(self._ark_of, sorted(filter(str.isdecimal, layers)))]


def _holds_one(ark: Path) -> bool:
    """Whether it is one matrix or vector of floats."""
    if not (header := re.match(_ARK_HEADER, _head(ark))):
        return False
    count = math.prod(int.from_bytes(size, "little") for size in header.groups() if size)
    return ark.stat().st_size == header.end() + 4 * count


def _lists_only(scp: Path, ark: Path) -> bool:
    """Whether it is one line that leads to the ark, where that is or was before both were moved."""
    if not (line := re.fullmatch(rb"(\S+ )(.+):\d+\n", _head(scp))):
        return False
    place = Path(line[2].decode(sys.getfilesystemencoding(), "surrogateescape"))
    return place == ark or (place.name == ark.name and _head(ark).startswith(line[1]))


class Table(Concatenation):
    """Parquet."""

    def with_several(self) -> Path | None:
        from speechenc.output.parquet import holds_several

        return self.path if holds_several(self.path) else None

    def pack(
        self, parts: Sequence[Path], layers: Layers, folder: Path, later: Iterable[Annotations] = ()
    ) -> dict[Path, Path]:
        from speechenc.output.parquet import join_parts

        join_parts(parts, folder / "joined", list(later))
        return {self.path: folder / "joined"}

    def unpack(self, sizes: Sequence[int], layers: Layers) -> Iterator[Copier]:
        from speechenc.output.parquet import split_parts

        return split_parts(self.path)


def container_for(format: str, path: Path, ids: Iterable[str]) -> Concatenation:
    if format == "ark":
        if path.suffix == ".scp":
            raise UsageError(f"{path}: name the ark; its scp is written beside it")
        if spaced := next((id for id in ids if re.search(r"\s", id)), None):
            raise UsageError(
                f"the id {spaced!r} cannot be a Kaldi key, which has no spaces; "
                "give ids in a manifest"
            )
    return {"ark": Archive, "parquet": Table}.get(format, Concatenation)(path, format)
