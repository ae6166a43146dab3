"""What the cache holds."""

from dataclasses import dataclass
from pathlib import Path

from speechenc.errors import OutputError
from speechenc.files import cache_folder

# The folder may be one that the user named, so only what we write there counts.
_DIGEST = "[0-9a-f]" * 16
_ENTRIES = (
    f"models/*-{'[0-9a-f]' * 8}.*.v[0-9]*.*.gguf",
    f"panels/*.*.{_DIGEST}.bin",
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


def cached_models() -> list[CachedModel]:
    sizes: dict[tuple[str, str], int] = {}
    for path in sorted(path for pattern in _ENTRIES[:2] for path in cache_folder().glob(pattern)):
        stem, kind, *_ = path.name.split(".")
        sizes[stem, kind] = sizes.get((stem, kind), 0) + path.stat().st_size
    return [CachedModel(*key, size) for key, size in sizes.items()]


def clear_cache() -> int:
    """Remove every entry, and return the bytes freed. Downloads stay in the hub's own cache."""
    paths = [path for pattern in _ENTRIES + _LEFTOVERS for path in cache_folder().glob(pattern)]
    try:
        freed = sum(path.stat().st_size for path in paths)
        for path in paths:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise OutputError(f"{error.filename}: cannot remove: {error.strerror}") from error
    return freed
