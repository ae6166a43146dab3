"""What the cache holds, and removing it."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from speechenc.errors import ModelError, OutputError
from speechenc.files import cache_folder, discard, files_of
from speechenc.seals import MODEL_NAME, is_entry
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import FORMAT_VERSION

_KERNELS = f"kernels/{'[0-9a-f]' * 16}"
_FOLDERS = ("models", "panels", _KERNELS, "filters", "digests")


@dataclass(frozen=True)
class CachedModel:
    stem: str
    type: str
    size: int
    """Bytes of the converted file and of its repacked weights."""

    @property
    def name(self) -> str:
        return self.stem.rpartition("-")[0]


def _entries(*folders: str) -> list[Path]:
    """Our entries in those folders, even if only a lock or a seal is left of one."""
    found = {path for folder in folders for path in cache_folder().glob(f"{folder}/*")}
    named = {path.with_name(re.sub(r"^\.(.+)\.(lock|seal)$", r"\1", path.name)) for path in found}
    return sorted(filter(is_entry, named))


def _models_in(*folders: str) -> dict[Path, tuple[str, str]]:
    """The entries that belong to a model, each with the stem and the type in its name."""
    names = {path: re.match(MODEL_NAME, path.name) for path in _entries(*folders) if path.exists()}
    return {path: name[0].partition(".")[::2] for path, name in names.items() if name}


def cached_models() -> list[CachedModel]:
    sizes: Counter[tuple[str, str]] = Counter()
    for path, model in _models_in("models", "panels").items():
        sizes[model] += path.stat().st_size
    return [CachedModel(*model, size) for model, size in sizes.items()]


def holds_weights(path: Path) -> bool:
    """Whether a converted GGUF with no seal is neither cut short nor blanked, as by a crash.

    0.1.0 sealed nothing, and such a file may be all that is left of a download.
    """
    try:
        tensors = read_gguf(path).tensors.values()
    except ModelError:
        return False
    matrices = (tensor.data for tensor in tensors if sum(size > 1 for size in tensor.shape) > 1)
    return all(data[-4096:].any() or data.any() for data in matrices)


def remove_older_formats() -> None:
    """Remove the models that earlier versions converted, with their repacked weights."""
    older = tuple(f".v{version}." for version in range(FORMAT_VERSION))
    for path, (stem, kind) in _models_in("models").items():
        if path.name.removeprefix(f"{stem}.{kind}").startswith(older):
            for outdated in (path, *cache_folder().glob(f"panels/{stem}.{kind}.*")):
                discard(outdated)


def clear_cache() -> int:
    """Remove every entry, and return the bytes freed. Downloads stay in the hub's own cache."""
    freed = 0
    for path in (path for entry in _entries(*_FOLDERS) for path in files_of(entry)):
        try:
            with suppress(FileNotFoundError):
                size = path.lstat().st_size
                path.unlink()
                freed += size
        except OSError as error:
            raise OutputError(f"{path}: cannot remove: {error.strerror}") from error
    for folder in cache_folder().glob(_KERNELS):
        with suppress(OSError):
            folder.rmdir()
    return freed
