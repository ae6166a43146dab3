"""From the name of a model to a GGUF on this machine, converting into the cache where needed.

An entry is called `<name>-<source>.<type>.v<format>.<state>.gguf`. When the source changes, so does
its state, and the new entry replaces the old.
"""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from speechenc.errors import ModelError, UsageError
from speechenc.files import cache_folder, cached, digest, fingerprint, replacing
from speechenc.models.registry import identify
from speechenc.store import hub
from speechenc.store.containers import read_model
from speechenc.store.model_file import ModelFile
from speechenc.tasks.choices import WEIGHT_TYPES
from speechenc.tasks.naming import HubCheckpoint, HubFile, RandomWeights, Source, parse_name

FORMAT_VERSION = 1
"""Of the files that we convert. Raising it makes every cache entry again."""
RANDOM_KEY = "speechenc.random_weights"

_log = logging.getLogger("speechenc")


def _title(source: Source) -> str:
    match source:
        case RandomWeights(name):
            return f"random-{name}"
        case HubCheckpoint(place) | HubFile(_, place):
            return place.rpartition("/")[2]
    return source.resolve().name


def entry_stem(source: Source) -> str:
    """How the names of a source's cache entries begin."""
    identity = source.resolve() if isinstance(source, Path) else source
    return f"{re.sub('[^A-Za-z0-9_-]', '_', _title(source))[:60]}-{digest(identity)[:8]}"


def _state(source: Source) -> str | None:
    """`None` if the download is no longer, or not yet, on this machine."""
    if isinstance(source, Path):
        # Results may be saved beside a checkpoint without changing it.
        suffixes = (".json", ".safetensors", ".bin", ".jinja", ".model")
        files = sorted(source.iterdir()) if source.is_dir() else []
        kept = [path for path in files if path.suffix in suffixes or path.name == "merges.txt"]
        return fingerprint(*filter(Path.is_file, kept or [source]))
    if isinstance(source, RandomWeights):
        return "seeded"
    snapshot = hub.local_snapshot(source.repository)
    return snapshot.name[:16] if snapshot else None


def _whole(file: ModelFile) -> ModelFile:
    from speechenc.tasks.conversion import check_whole

    check_whole(file)
    return file


def _open(source: Path | HubCheckpoint | HubFile) -> ModelFile:
    match source:
        case HubCheckpoint(repository):
            if snapshot := hub.local_snapshot(repository):
                with suppress(ModelError):  # An interrupted download is completed below.
                    return _whole(read_model(snapshot))
            return read_model(hub.download_checkpoint(repository, lambda f: identify(f)[1].needed))
        case HubFile(repository, file):
            return read_model(hub.download_file(repository, file))
    return read_model(source)


def _write(source: Source, file: ModelFile | None, kind: str, path: Path) -> None:
    from speechenc.tasks.conversion import write_converted, write_random

    if isinstance(source, RandomWeights):
        write_random(source.name, kind, path)
    else:
        write_converted(file or _open(source), _title(source), kind, path)


def open_stored(name: str | os.PathLike[str]) -> ModelFile | None:
    """The file that a name stands for, as it is and whatever type is asked for, if it is one."""
    source, _ = parse_name(name)
    is_file = isinstance(source, HubFile) or (isinstance(source, Path) and not source.is_dir())
    return _open(source) if is_file and not isinstance(source, RandomWeights) else None


def open_gguf(name: str | os.PathLike[str]) -> tuple[ModelFile, str]:
    """The GGUF to run, and a key for whatever else is cached for it."""
    source, kind = parse_name(name)
    file = open_stored(name)
    if file and file.container == "gguf" and kind is None:
        return file, f"{entry_stem(source)}.stored.{fingerprint(file.path)}"
    kind = kind or "f16"
    folder, stem = cache_folder() / "models", f"{entry_stem(source)}.{kind}"
    path = next(folder.glob(f"{stem}.v{FORMAT_VERSION}.{_state(source) or '*'}.gguf"), None)
    if path is None:
        if not isinstance(source, RandomWeights):
            file = file or _open(source)  # The state of a download is only known afterwards.

        def write(draft: Path) -> None:
            _log.info("preparing %s as %s; this happens once", _title(source), kind)
            _write(source, file, kind, draft)

        path = folder / f"{stem}.v{FORMAT_VERSION}.{_state(source)}.gguf"
        cached(path, write, replaces=f"{stem}.*.gguf")
    return read_model(path), f"{stem}.{fingerprint(path)}"


def convert(
    model: str | os.PathLike[str], output: str | os.PathLike[str], type: str | None = None
) -> Path:
    """Write `model` as a GGUF whose weights have that type: by default its `:TYPE`, or `f16`."""
    (source, named), path = parse_name(model), Path(output)
    kind = (type or named or "f16").lower()
    if kind not in WEIGHT_TYPES:
        raise UsageError(f"unknown weight type {kind!r}; choose from: {', '.join(WEIGHT_TYPES)}")
    if named and named != kind:
        raise UsageError(f"{os.fspath(model)} asks for {named}, but the type is {kind}; give one")
    if path.suffix.lower() != ".gguf":
        raise UsageError(f"{path}: the output's name must end in .gguf")
    if isinstance(source, Path) and path.exists() and path.samefile(source):
        raise UsageError(f"{path}: the output would overwrite the model; choose another name")
    with replacing(path) as draft:
        draft.touch()  # An unwritable place is better found before a long download.
        _write(source, None, kind, draft)
    return path
