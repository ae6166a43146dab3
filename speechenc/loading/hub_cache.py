"""What has been downloaded from the Hugging Face hub, found without importing its client.

The hub's cache keeps a snapshot for each commit, and only the newest commit of each branch. Our
folder among a repository's files adds the earlier ones, and the parts of shards that were fetched.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from speechenc.loading.naming import HubFile, HubPlace
from speechenc.store.checkpoint import weight_paths

_COMMIT = re.compile("[0-9a-f]{40}")
_OURS = "speechenc"


def _folder(place: HubPlace) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, f"models--{place.repository.replace('/', '--')}")


def _history(place: HubPlace) -> Path:
    return _folder(place) / _OURS / f"{quote(place.revision or 'main', safe='')}.history"


def _listed(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError, ValueError:
        return []


def _newest(place: HubPlace) -> list[str]:
    revision = place.revision or "main"
    is_commit = _COMMIT.fullmatch(revision)
    return [revision] if is_commit else _listed(_folder(place) / "refs" / revision)


def snapshots(place: HubPlace) -> list[Path]:
    """The folder of each commit that the revision has been seen to name, the newest first."""
    commits = dict.fromkeys([*_newest(place), *reversed(_listed(_history(place)))])
    return [_folder(place) / "snapshots" / commit for commit in commits]


def remember(place: HubPlace) -> None:
    """Note the commit that the revision names now. Any client's next download may move it on."""
    history = _history(place)
    if (newest := _newest(place)) and newest != _listed(history)[-1:]:
        with suppress(OSError):  # The cache may be another user's.
            history.parent.mkdir(exist_ok=True)
            with history.open("a") as file:
                file.write(f"{newest[0]}\n")


def own_files(snapshot: Path) -> Path:
    """Our folder for a commit. Other clients would take a part of a shard for the whole."""
    return snapshot.parents[1] / _OURS / snapshot.name


def finished_mark(snapshot: Path) -> Path:
    """A file that exists once we have fetched all that the checkpoint has for us."""
    return own_files(snapshot) / "finished"


def holds_blob(place: HubPlace, digest: str | None) -> bool:
    """Whether a file's content is here, as when a commit has left it unchanged."""
    return bool(digest) and (_folder(place) / "blobs" / str(digest)).is_file()


def local_snapshot(place: HubPlace) -> Path | None:
    """The newest snapshot that holds the file, or weights of the checkpoint."""

    def holds(snapshot: Path) -> bool:
        if isinstance(place, HubFile):
            return (snapshot / place.file).is_file()
        return bool(weight_paths(snapshot, own_files(snapshot)))

    return next(filter(holds, snapshots(place)), None)


def local_folders(place: HubFile) -> Iterator[Path]:
    """The file's folder in each snapshot."""
    return ((snapshot / place.file).parent for snapshot in snapshots(place))
