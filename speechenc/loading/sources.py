"""From the name of a model to a GGUF on this machine, converting into the cache where needed.

An entry is called `<name>-<source>.<type>.v<format>.<state>.gguf`. When the source changes, so does
its state, and the new entry replaces the old.
"""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from speechenc import __version__
from speechenc.errors import ModelError, OutputError, UsageError
from speechenc.files import cache_folder, cached, digest, fingerprint, protection_of, replacing
from speechenc.loading import hub, hub_cache
from speechenc.loading.cache import holds_weights, remove_older_formats
from speechenc.loading.naming import (
    HubCheckpoint,
    HubFile,
    HubPlace,
    RandomWeights,
    Source,
    parse_name,
    unknown_type,
)
from speechenc.mapping import sources_unchanged
from speechenc.models.registry import identify
from speechenc.options import WEIGHT_TYPES, Name
from speechenc.seals import is_intact
from speechenc.store.checkpoint import read_checkpoint
from speechenc.store.model_file import FORMAT_VERSION, ModelFile
from speechenc.store.readers import read_model

DEFAULT_TYPE = "f16"

_log = logging.getLogger("speechenc")


def _title(source: Source) -> str:
    match source:
        case RandomWeights(name):
            return f"random-{name}"
        case HubCheckpoint(place) | HubFile(_, place):
            return place.rpartition("/")[2]
    return source.resolve().name


def _stem(source: Source, kind: str) -> str:
    """How the names of a source's cache entries begin."""
    identity = source.resolve() if isinstance(source, Path) else source
    revision = [source.revision] if isinstance(source, HubPlace) and source.revision else []
    title = re.sub("[^A-Za-z0-9_-]", "_", "@".join([_title(source), *revision]))
    return f"{title[:60]}-{digest(identity, *revision)[:8]}.{kind}"


def _key(stem: str, file: ModelFile) -> str:
    """The name of a file's repacked weights, whose order a release may change."""
    return f"{stem}.{digest(__version__, fingerprint(file.mapping or file.path))}"


def _checkpoint_files(folder: Path) -> list[Path]:
    """The files that make up a checkpoint, without any results that were saved beside them."""
    suffixes = (".json", ".safetensors", ".bin", ".jinja", ".model")
    paths = sorted(filter(Path.is_file, folder.iterdir()))
    return [path for path in paths if path.suffix in suffixes or path.name == "merges.txt"]


def _state(source: Source) -> str | None:
    """A digest that changes with the source, or `None` if it is not on this machine."""
    if isinstance(source, Path):
        try:
            return fingerprint(*_checkpoint_files(source) if source.is_dir() else [source])
        except OSError as error:
            raise ModelError(f"{source}: cannot read: {error.strerror}") from error
    if isinstance(source, RandomWeights):
        return "seeded"
    snapshot = hub_cache.local_snapshot(source)
    return snapshot.name[:16] if snapshot else None


def _open(source: Path | HubCheckpoint | HubFile) -> ModelFile:
    if not isinstance(source, HubCheckpoint):
        return read_model(hub.download_file(source) if isinstance(source, HubFile) else source)
    from speechenc.loading.conversion import check_whole

    if snapshot := hub_cache.local_snapshot(source):
        # What is interrupted, or was fetched in part by another client, is completed below.
        with suppress(ModelError):
            checkpoint = read_checkpoint(snapshot, hub_cache.own_files(snapshot))
            check_whole(checkpoint, may_lack_text=hub_cache.finished_mark(snapshot).exists())
            return checkpoint
    snapshot = hub.download_checkpoint(source, lambda settings: identify(settings)[1].needed)
    return read_checkpoint(snapshot, hub_cache.own_files(snapshot))


def _write(source: Source, file: ModelFile | None, kind: str, path: Path) -> None:
    from speechenc.loading.conversion import write_converted, write_random

    if isinstance(source, RandomWeights):
        write_random(source.name, kind, path)
    else:
        write_converted(file or _open(source), _title(source), kind, path)


def open_stored(source: Source) -> ModelFile | None:
    """The source as it is, if it is a single file."""
    if isinstance(source, HubFile) or (isinstance(source, Path) and not source.is_dir()):
        return _open(source)
    return None


def stored_key(file: ModelFile) -> str:
    """The key of whatever is cached for a GGUF that runs as it is."""
    return _key(_stem(file.path, "stored"), file)


def open_entry(source: Source, kind: str, write: Callable[[Path], None]) -> tuple[ModelFile, str]:
    """A source's GGUF in the cache, which `write` makes once, and a key for what is made of it."""

    def prepare(draft: Path) -> None:
        _log.info("preparing %s as %s; this happens once", _title(source), kind)
        remove_older_formats()
        write(draft)

    stem = _stem(source, kind)
    path = _entry(source, kind) or cached(
        cache_folder() / "models" / f"{stem}.v{FORMAT_VERSION}.{_state(source)}.gguf",
        prepare,
        replaces=f"{stem}.*.gguf",
    )
    file = read_model(path)
    return file, _key(stem, file)


def _entry(source: Source, kind: str) -> Path | None:
    """A source's GGUF in the cache, if any. It outlives the download that it was made from."""
    name = f"{_stem(source, kind)}.v{FORMAT_VERSION}.{_state(source) or '*'}.gguf"
    found = cache_folder().glob(f"models/{name}")
    return next((path for path in found if is_intact(path, holds_weights)), None)


def open_gguf(source: Source, kind: str | None, stored: ModelFile | None) -> tuple[ModelFile, str]:
    """The GGUF to run, and a key for what is made of it. `stored` is from `open_stored`."""
    if stored and stored.container == "gguf" and kind is None:
        return stored, stored_key(stored)
    kind = kind or DEFAULT_TYPE
    if not (stored or isinstance(source, RandomWeights) or _entry(source, kind)):
        stored = _open(source)  # The state of a download is only known afterwards.
    if isinstance(source, Path):
        stored = None  # It is read again once its state has been taken, and watched meanwhile.
    return open_entry(source, kind, lambda draft: _write(source, stored, kind, draft))


def convert(model: Name, output: str | os.PathLike[str], type: str | None = None) -> Path:
    """Write `model` as a GGUF whose weights have that type: by default its `:TYPE`, or `f16`."""
    (source, named), path = parse_name(model), Path(output)
    kind = (type or named or DEFAULT_TYPE).lower()
    if kind not in WEIGHT_TYPES:
        raise UsageError(unknown_type(kind))
    if named and named != kind:
        raise UsageError(f"{os.fspath(model)} asks for {named}, but the type is {kind}; give one")
    if path.suffix.lower() != ".gguf":
        raise UsageError(f"{path}: the output's name must end in .gguf")
    if isinstance(source, Path) and path.exists() and path.samefile(source):
        raise UsageError(f"{path}: the output would overwrite the model; choose another name")
    if objection := protection_of(path, "choose another name"):
        raise OutputError(objection)
    with replacing(path) as draft, sources_unchanged():
        draft.touch()  # An unwritable place is better found before a long download.
        _write(source, None, kind, draft)
    return path
