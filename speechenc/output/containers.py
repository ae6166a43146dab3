"""Joining the results of many inputs into one file, and taking them out again."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from speechenc.errors import UsageError

Layers = Sequence[int | str]
Parts = Sequence[tuple[str, Path]]
"""Each input's id, and the file with its result."""
Copier = Callable[[IO[bytes]], object]
"""Writes a part as it was. It must be called before the next is asked for."""

_COPY_BYTES = 2**20


def _copy(source: IO[bytes], size: int, target: IO[bytes]) -> None:
    for done in range(0, size, _COPY_BYTES):
        target.write(source.read(min(_COPY_BYTES, size - done)))


class Concatenation:
    """Text formats: one part after another."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def present(self) -> list[Path]:
        """The files of the corpus that are there."""
        return [self.path] if self.path.exists() else []

    def pack(self, parts: Parts, layers: Layers, folder: Path) -> dict[Path, Path]:
        """Write drafts in `folder`, and return them by the place that each is to take."""
        drafts = {path: folder / f"joined-{n}" for n, path in enumerate(self._files(layers))}
        with ExitStack() as stack:
            files = [stack.enter_context(draft.open("wb")) for draft in drafts.values()]
            for _, part in parts:
                with part.open("rb") as source:
                    for file in files:
                        _copy(source, part.stat().st_size // len(files), file)
        return drafts

    def unpack(self, sizes: Sequence[int], layers: Layers) -> Iterator[Copier]:
        def copy(start: int, size: int, part: IO[bytes]) -> None:
            for file in files:
                file.seek(start // len(files))
                _copy(file, size // len(files), part)

        with ExitStack() as stack:
            files, start = [stack.enter_context(p.open("rb")) for p in self._files(layers)], 0
            for size in sizes:
                yield partial(copy, start, size)
                start += size

    def _files(self, layers: Layers) -> list[Path]:
        """The files to write, each of which takes an equal slice of every part."""
        return [self.path]


class Archive(Concatenation):
    """A Kaldi `ark` for each layer, with the `scp` that says where each matrix is in it."""

    def present(self) -> list[Path]:
        layered = self.path.parent.glob(f"{glob.escape(self.path.stem)}.layer[0-9]*")
        arks = [self.path, *(path for path in layered if path.suffix == self.path.suffix)]
        return [path for ark in arks for path in (ark, ark.with_suffix(".scp")) if path.exists()]

    def pack(self, parts: Parts, layers: Layers, folder: Path) -> dict[Path, Path]:
        drafts = super().pack(parts, layers, folder)
        sizes = [part.stat().st_size // len(drafts) for _, part in parts]
        for ark, draft in list(drafts.items()):
            drafts[ark.with_suffix(".scp")], start = draft.with_suffix(".scp"), 0
            with draft.with_suffix(".scp").open("wb") as file:
                for (name, _), size in zip(parts, sizes, strict=True):
                    key = os.fsencode(f"{name} ")
                    file.write(b"%s%s:%d\n" % (key, bytes(ark), start + len(key)))
                    start += size
        return drafts

    def _files(self, layers: Layers) -> list[Path]:
        if len(layers) == 1:
            return [self.path]
        return [self.path.with_stem(f"{self.path.stem}.layer{layer}") for layer in layers]


class Table(Concatenation):
    """Parquet."""

    def pack(self, parts: Parts, layers: Layers, folder: Path) -> dict[Path, Path]:
        from speechenc.output.parquet import join_parts

        join_parts([part for _, part in parts], folder / "joined")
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
    return {"ark": Archive, "parquet": Table}.get(format, Concatenation)(path)
