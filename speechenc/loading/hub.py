"""Downloads from the Hugging Face hub, into the cache that its other clients share."""

import errno
import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from speechenc.errors import ModelError, OutputError, SpeechencError
from speechenc.loading import hub_cache
from speechenc.loading.hub_ranges import ShardPart, small_part
from speechenc.loading.naming import HubCheckpoint, HubFile, HubPlace
from speechenc.store.checkpoint import (
    ADAPTER_FILE,
    SETTINGS,
    WEIGHT_FILES,
    read_settings,
    shard_names,
)
from speechenc.store.model_file import ModelFile

_SMALL_FILES = ["*.json", "merges.txt", "*.jinja", "sentencepiece.bpe.model"]
_TOO_MANY_REQUESTS, _MOST_WAITS, _LONGEST_WAIT = 429, 5, 300
_DAY = 86400

_log = logging.getLogger("speechenc")


def _unwrapped(error: BaseException) -> BaseException:
    from huggingface_hub import errors

    return (isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__) or error


def _cause(error: BaseException) -> str:
    """What went wrong with a download, and the remedy."""
    from huggingface_hub import constants, errors

    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return "this model is gated; accept its terms on huggingface.co and run `hf auth login`"
    if isinstance(error, errors.RevisionNotFoundError):
        return "the hub has this model, but no such branch, tag or commit of it"
    if status == 404 or isinstance(
        error, errors.RepositoryNotFoundError | errors.HFValidationError
    ):
        remedy = "check the name or, if it is private, run `hf auth login`"
        return f"no such file here, and no such model on the hub; {remedy}"
    if status in (401, 403):
        return f"the hub refuses access ({status}); run `hf auth login`, or give a local file"
    if status:
        return f"the hub answers with error {status}; try again later, or give a local file"
    if constants.HF_HUB_OFFLINE:
        return (
            "it is not on this machine, and HF_HUB_OFFLINE is set; unset it, or give a local file"
        )
    detail = re.split(r"\n|\. ", str(error).strip())[0]
    return f"cannot download ({detail}); check the network, or give a local file"


def limit_timeouts() -> None:
    """Users of a mirror may set these to years, which is more than a socket can wait."""
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _DAY))


@contextmanager
def _downloading(place: HubPlace) -> Iterator[None]:
    """Explain any failure, and keep track of the commits that the revision names."""
    limit_timeouts()
    hub_cache.remember(place)
    try:
        yield
    except SpeechencError:
        raise
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            remedy = "set HF_HOME to a writable folder with room"
            raise OutputError(f"{place}: cannot save it: {error.strerror}; {remedy}") from error
        raise ModelError(f"{place}: {_cause(_unwrapped(error))}") from error
    finally:
        hub_cache.remember(place)


def _pause_after(error: BaseException, failures: int) -> int | None:
    """Seconds until a request is worth repeating: as a rate limit says, or once after a fault."""
    if (response := getattr(_unwrapped(error), "response", None)) is None:
        return None
    if response.status_code != _TOO_MANY_REQUESTS:
        return 1 if response.status_code >= 500 and failures == 1 else None
    limits = f"t={response.headers.get('Retry-After')} {response.headers.get('RateLimit')}"
    seconds = int(asked[1]) if (asked := re.search(r"\bt=(\d+)", limits)) else 2 ** (failures - 1)
    return seconds if failures <= _MOST_WAITS and seconds <= _LONGEST_WAIT else None


def _patiently[Answer](request: Callable[[], Answer]) -> Answer:
    """Make a request that the client would not repeat by itself."""
    failures = 0
    while True:
        try:
            return request()
        except Exception as error:
            failures += 1
            if (seconds := _pause_after(error, failures)) is None:
                raise
        if seconds > 1:
            _log.info("the hub is busy; trying again in %d s", seconds)
        time.sleep(seconds)


def _probe(place: HubPlace, name: str) -> Any:
    """A file's metadata. With no network this fails at once, where a download would retry."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    url = hf_hub_url(place.repository, name, revision=place.revision)
    return _patiently(partial(get_hf_file_metadata, url, timeout=constants.HF_HUB_ETAG_TIMEOUT))


def _fetch(place: HubPlace, name: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(place.repository, name, revision=place.revision))


def _fetch_unseen(place: HubPlace, patterns: list[str]) -> Path:
    """Fetch the top folder's files that match, and return the snapshot."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Unseen(tqdm):
        """The settings would leave three bars behind for a few kilobytes."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    chosen: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": "*/*"}
    fetch = partial(snapshot_download, place.repository, revision=place.revision, tqdm_class=Unseen)
    return Path(_patiently(partial(fetch, **chosen)))


def _sizes(place: HubPlace, folder: str | None = None) -> dict[str, int]:
    """For each file of a folder, the bytes that fetching it would take."""
    from huggingface_hub.hf_api import HfApi, RepoFile

    def size(file: RepoFile) -> int:
        digest = file.lfs.sha256 if file.lfs else file.blob_id
        return 0 if hub_cache.holds_blob(place, digest) else file.size

    listing = partial(HfApi().list_repo_tree, place.repository, folder, revision=place.revision)
    entries = _patiently(lambda: list(listing()))
    return {each.path: size(each) for each in entries if isinstance(each, RepoFile)}


def _announce(place: HubPlace, size: int | None) -> None:
    from rich.filesize import decimal

    if size:
        _log.info("downloading %s: %s", place, decimal(size))


def download_file(place: HubFile) -> Path:
    if snapshot := hub_cache.local_snapshot(place):
        return snapshot / place.file
    with _downloading(place):
        found = _probe(place, place.file)
        _announce(place, 0 if hub_cache.holds_blob(place, found.etag) else found.size)
        return _fetch(place, place.file)


def download_beside(place: HubFile, choose: Callable[[list[str]], str | None]) -> Path | None:
    """Fetch one more file of a downloaded one's folder and commit, which `choose` picks by name."""
    snapshot, folder = hub_cache.local_snapshot(place), PurePosixPath(place.file).parent
    pinned = replace(place, revision=snapshot.name if snapshot else place.revision)
    with _downloading(place):
        _probe(pinned, place.file)
        sizes = _sizes(pinned, str(folder) if folder.name else None)
        if not (name := choose([PurePosixPath(path).name for path in sizes])):
            return None
        other = replace(place, file=str(folder / name))
        _announce(other, sizes[other.file])
        return _fetch(pinned, other.file)


def _weight_names(folder: Path, listed: dict[str, int], prefixes: tuple[str, ...]) -> list[str]:
    for name in WEIGHT_FILES:
        names = [name] if name in listed else shard_names(folder / f"{name}.index.json", prefixes)
        if names and all(each in listed for each in names):
            return names
    return []


def _small_parts(
    place: HubPlace, sizes: dict[str, int], prefixes: tuple[str, ...]
) -> dict[str, ShardPart]:
    """What is wanted of each shard that mostly holds other tensors."""
    from huggingface_hub import hf_hub_url

    parts = {}
    for name, size in sizes.items():
        is_shard = name.endswith(".safetensors") and name not in (ADAPTER_FILE, *WEIGHT_FILES)
        url = hf_hub_url(place.repository, name, revision=place.revision)
        if is_shard and size and "" not in prefixes and (part := small_part(url, size, prefixes)):
            parts[name] = part
    return parts


def download_checkpoint(
    place: HubCheckpoint, wanted: Callable[[ModelFile], tuple[str, ...]]
) -> Path:
    """Fetch the settings, and then only the weights with the prefixes that `wanted` asks for."""
    from huggingface_hub import errors

    with _downloading(place):
        try:
            _probe(place, "config.json")
        except errors.RemoteEntryNotFoundError as error:
            example = HubFile(place.repository, "FILE.gguf", revision=place.revision)
            raise ModelError(f"{place}: not a checkpoint; name a file, as in {example}") from error
        folder = _fetch_unseen(place, [*SETTINGS, "*.index.json"])
        prefixes, pinned = wanted(read_settings(folder)), replace(place, revision=folder.name)
        sizes, ours = _sizes(pinned), hub_cache.own_files(folder)
        small = [name for name in sizes if any(fnmatchcase(name, each) for each in _SMALL_FILES)]
        weights = [*sizes.keys() & {ADAPTER_FILE}, *_weight_names(folder, sizes, prefixes)]
        parts = _small_parts(pinned, {name: sizes[name] for name in weights}, prefixes)
        sizes |= {name: part.size for name, part in parts.items()}
        _announce(place, sum(sizes[n] for n in (*small, *weights) if not (folder / n).is_file()))
        _fetch_unseen(pinned, _SMALL_FILES)
        for name in (name for name in weights if not (folder / name).is_file()):
            if name in parts:
                parts[name].download(ours / name)
            else:
                _fetch(pinned, name)
        ours.mkdir(parents=True, exist_ok=True)
        hub_cache.finished_mark(folder).touch()
    return folder
