"""Files that appear whole or not at all, and the cache folder that is made of them."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from speechenc.errors import OutputError


def cache_folder() -> Path:
    if folder := os.environ.get("SPEECHENC_CACHE"):
        return Path(folder).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("speechenc")


@contextmanager
def replacing(path: Path, tag: str | None = None) -> Iterator[Path]:
    """Yield a draft to write, which becomes `path` only if the block ends without an error."""
    draft = path.with_name(f".{path.name[:48]}.{tag or os.urandom(4).hex()}.part")
    try:
        yield draft
        draft.replace(path)
    except OSError as error:
        raise OutputError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):  # It has been renamed, or could never be made.
            draft.unlink()


def cached(path: Path, write: Callable[[Path], object], replaces: str | None = None) -> Path:
    """Return the cache entry at `path`, which `write` makes once however many processes ask.

    A new entry removes those beside it that match the pattern `replaces`.
    """
    if path.exists():
        return path
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path.with_name(f".{path.name}.lock")).acquire()
    except OSError as error:
        raise OutputError(
            f"{path.parent}: cannot write the cache: {error.strerror}; "
            "set SPEECHENC_CACHE to a writable folder"
        ) from error
    with lock:
        if not path.exists():
            # The lock makes a fixed draft name safe, so a killed run's draft is overwritten.
            with replacing(path, tag=digest(path.name)) as draft:
                write(draft)
                with draft.open("rb+") as written:
                    os.fsync(written)
            for outdated in set(path.parent.glob(replaces) if replaces else ()) - {path}:
                outdated.unlink(missing_ok=True)
    return path


def digest(*parts: object) -> str:
    """A short name for whatever a cache entry depends on."""
    import hashlib

    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def fingerprint(*paths: Path) -> str:
    """A digest that changes when any of the files is replaced or edited."""
    states = [(path.name, path.stat()) for path in paths]
    return digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states])


def content_digest(path: Path) -> str:
    """A file's SHA-256, which is worked out once for each state of it."""
    import hashlib

    def write(draft: Path) -> None:
        with path.open("rb") as file:
            draft.write_text(hashlib.file_digest(file, "sha256").hexdigest())

    return cached(cache_folder() / "digests" / f"{fingerprint(path)}.txt", write).read_text()


def mapped(path: Path) -> memoryview:
    """The bytes of a file, read only where they are touched."""
    with path.open("rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return memoryview(b"")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
