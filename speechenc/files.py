"""Files that appear whole or not at all, and the cache folder that is made of them."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from speechenc import forks
from speechenc.errors import OutputError
from speechenc.locks import held, lease_of
from speechenc.mapping import MappedFile, Watch, blocks_of, mapped, sources_unchanged
from speechenc.seals import is_entry, is_intact, seal, seal_path
from speechenc.system import long_paths_named, replace, stamp, status_of


def cache_folder() -> Path:
    if folder := os.environ.get("SPEECHENC_CACHE"):
        return Path(folder).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("speechenc", appauthor=False)


def protection_of(path: str | os.PathLike[str], remedy: str) -> str | None:
    """The objection to replacing a file that is write-protected. A rename would not heed that."""
    if not (status := status_of(path)):
        return None
    anyone = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    is_writable = status.st_mode & anyone and os.access(path, os.W_OK)
    return None if is_writable else f"{path}: it is write-protected; {remedy}"


def _draft_path(path: Path, tag: str) -> Path:
    return path.with_name(f".{path.name[:48]}.{tag}.part")


@contextmanager
def replacing(path: Path, tag: str | None = None) -> Iterator[Path]:
    """Yield a draft to write, which becomes `path` only if the block ends without an error."""
    draft = _draft_path(path, tag or os.urandom(4).hex())
    try:
        with long_paths_named():
            yield draft
            replace(draft, path)
    except OSError as error:
        raise OutputError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):  # It has been renamed, or could never be made.
            draft.unlink()


def cached(path: Path, write: Callable[[Path], object], replaces: str | None = None) -> Path:
    """Return the cache entry at `path`, which `write` makes once however many processes ask.

    One that is damaged, or has no seal, is made again. None is kept whose source changed meanwhile.
    A new entry removes those beside it that match the pattern `replaces`.
    """
    if is_intact(path):
        return path
    with forks.postponed(), ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(held(_lock_path(path)))
        except OSError as error:
            raise OutputError(
                f"{path.parent}: cannot write the cache: {error.strerror}; "
                "set SPEECHENC_CACHE to a writable folder"
            ) from error
        if not is_intact(path):
            # The lock makes a fixed draft name safe, so a killed run's draft is overwritten.
            with replacing(path, tag=digest(path.name)) as draft, sources_unchanged():
                write(draft)
                with draft.open("rb+") as written:
                    os.fsync(written)
            seal(path)
            for outdated in set(path.parent.glob(replaces) if replaces else ()) - {path}:
                discard(outdated)
    return path


def _lock_path(entry: Path) -> Path:
    return entry.with_name(f".{entry.name}.lock")


def files_of(entry: Path) -> list[Path]:
    """An entry, and what its making may have left beside it."""
    lock = _lock_path(entry)
    return [entry, _draft_path(entry, digest(entry.name)), seal_path(entry), lock, lease_of(lock)]


def discard(entry: Path) -> None:
    """Remove an entry that is outdated, if it is one of ours."""
    if is_entry(entry):
        with suppress(OSError):  # It may be another user's, in a cache that is shared.
            entry.unlink()
            seal_path(entry).unlink()


def digest(*parts: object) -> str:
    """A short name for whatever a cache entry depends on."""
    import hashlib

    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def fingerprint(*files: Path | MappedFile) -> str:
    """A digest that changes when any file is replaced or edited. A mapped one counts as it was."""
    states = [(f.name, stamp(f)) if isinstance(f, Path) else (f.path.name, f.stamp) for f in files]
    return digest([(name, *state) for name, state in states])


def content_digest(source: Path | MappedFile) -> str:
    """A file's SHA-256, which is worked out once for each state of it."""
    import hashlib

    file = mapped(source) if isinstance(source, Path) else source

    def write(draft: Path) -> None:
        total = hashlib.sha256()
        with Watch(file).guarding():
            for block in blocks_of(file.descriptor):
                total.update(block)
        draft.write_text(total.hexdigest())

    return cached(cache_folder() / "digests" / f"{fingerprint(file)}.txt", write).read_text()
