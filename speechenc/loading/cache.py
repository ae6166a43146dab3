"""What the cache holds, and removing it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from speechenc.errors import OutputError
from speechenc.files import cache_folder
from speechenc.store.model_file import FORMAT_VERSION

# The folder may be one that the user named, so only what we write there counts.
_DIGEST = "[0-9a-f]" * 16
_CONVERTED = f"models/*-{'[0-9a-f]' * 8}.*.v[0-9]*.*.gguf"
_REPACKED = f"panels/*.*.{_DIGEST}.bin"
_ENTRIES = (
    _CONVERTED,
    _REPACKED,
    f"kernels/{_DIGEST}/*.o",
    f"filters/{_DIGEST}.npy",
    f"digests/{_DIGEST}.txt",
)
_LEFTOVERS = tuple(
    f"{Path(entry).parent}/.*.{end}" for entry in _ENTRIES for end in ("part", "lock")
)


@dataclass(frozen=True)
class CachedModel:
    stem: str
    type: str
    size: int
    """Bytes of the converted file and of its repacked weights."""

    @property
    def name(self) -> str:
        return self.stem.rpartition("-")[0]


def _matching(*patterns: str) -> list[Path]:
    return sorted({path for pattern in patterns for path in cache_folder().glob(pattern)})


def _model_of(entry: Path) -> tuple[str, str]:
    """The stem and the type in an entry's name."""
    stem, kind, *_ = entry.name.split(".")
    return stem, kind


def cached_models() -> list[CachedModel]:
    sizes: Counter[tuple[str, str]] = Counter()
    for path in _matching(_CONVERTED, _REPACKED):
        sizes[_model_of(path)] += path.stat().st_size
    return [CachedModel(*model, size) for model, size in sizes.items()]


def remove_older_formats() -> None:
    """Remove the models that earlier versions converted, with their repacked weights."""
    older = {f"v{version}" for version in range(FORMAT_VERSION)}
    outdated = [path for path in _matching(_CONVERTED) if path.name.split(".")[2] in older]
    models = set(map(_model_of, outdated))
    for path in outdated + [path for path in _matching(_REPACKED) if _model_of(path) in models]:
        with suppress(OSError):  # It may be another user's, in a cache that is shared.
            path.unlink()


def clear_cache() -> int:
    """Remove every entry, and return the bytes freed. Downloads stay in the hub's own cache."""
    paths = _matching(*_ENTRIES, *_LEFTOVERS)
    try:
        freed = sum(path.stat().st_size for path in paths)
        for path in paths:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"{error.filename}: cannot remove: {error.strerror}") from error
    for folder in _matching(f"kernels/{_DIGEST}"):
        with suppress(OSError):
            folder.rmdir()
    return freed
