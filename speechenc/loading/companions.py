"""The files that a GGUF needs beside it: the other half of a llama.cpp pair, a LoRA, a vocabulary.

Those of a file from the hub are downloaded when they are first needed.
"""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from speechenc.errors import ModelError, UsageError
from speechenc.loading import hub, hub_cache
from speechenc.loading.naming import HubFile, Source
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile

_TYPE = re.compile(r"(?<![a-z0-9])(i?q\d(_[a-z0-9]+)*|b?f16|f32)(?![a-z0-9])")
_NEVER_WANTED = re.compile(r"imatrix\.gguf|-\d+-of-\d+\.gguf")
_KINDS = ("mmproj", "lora")
_PREFERRED_TYPES = {
    "": ("q8_0", "f16", "bf16", "q6_k", "q5_k_m", "q4_k_m"),
    **dict.fromkeys(_KINDS, ("f16", "bf16", "f32", "q8_0")),
}

_log = logging.getLogger("speechenc")


def _words(name: str) -> set[str]:
    return set(re.split("[-_]", _TYPE.sub("", name.lower().removesuffix(".gguf"))))


def _best_named(kind: str, own: str, names: list[str]) -> str | None:
    """Of the GGUFs of a kind, the one that is named most like `own` and has the best type."""

    def rank(name: str) -> tuple[int, int, str]:
        types = (*_PREFERRED_TYPES[kind], found[0] if (found := _TYPE.search(name.lower())) else "")
        return len(_words(name) ^ _words(own)), types.index(types[-1]), name

    def is_of_kind(name: str) -> bool:
        return next((each for each in _KINDS if each in name.lower()), "") == kind

    fitting = (name for name in names if name.endswith(".gguf") and not _NEVER_WANTED.search(name))
    return min(filter(is_of_kind, fitting), key=rank, default=None)


@dataclass(frozen=True)
class Companions:
    source: Source
    path: Path
    """Where the source is on this machine."""
    may_download: bool = True

    def _local(self, pattern: str) -> list[Path]:
        folders = [self.path.parent]
        if isinstance(self.source, HubFile):
            folders += hub_cache.local_folders(self.source)
        found = {path.name: path for folder in folders[::-1] for path in folder.glob(pattern)}
        return [found[name] for name in sorted(found) if name != self.path.name]

    def _download(self, choose: Callable[[list[str]], str | None]) -> Path | None:
        if not (self.may_download and isinstance(self.source, HubFile)):
            return None
        try:
            return hub.download_beside(self.source, choose)
        except ModelError as error:  # What is here may be of use alone.
            _log.warning("cannot fetch the file that belongs with %s", error)
            return None

    def named(self, name: str) -> Path | None:
        found = self._local(name)
        return found[0] if found else self._download(lambda names: name if name in names else None)

    def fitting(
        self, fits: Callable[[ModelFile], bool], kind: str, remedy: str
    ) -> ModelFile | None:
        """The one GGUF that fits. Its name on the hub holds `kind`, and no other of `_KINDS`."""

        def among(paths: list[Path]) -> list[ModelFile]:
            files: list[ModelFile] = []
            for path in paths:
                with suppress(ModelError):
                    files += filter(fits, [read_gguf(path)])
            return files

        if not (found := among(self._local("*.gguf"))):
            fetched = self._download(partial(_best_named, kind, self.path.name))
            found = among([fetched] if fetched else [])
        if len(found) > 1:
            names = ", ".join(file.path.name for file in found)
            raise UsageError(f"{self.path}: several files beside it fit ({names}); {remedy}")
        if found:
            _log.info("using %s with %s", found[0].path.name, self.path.name)
        return found[0] if found else None
