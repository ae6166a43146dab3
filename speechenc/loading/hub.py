"""Downloads from the Hugging Face hub, into the cache that its other clients share."""

import errno
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from speechenc.errors import ModelError, OutputError
from speechenc.store.checkpoint import ADAPTER_FILE, WEIGHT_FILES, read_settings, shard_names
from speechenc.store.model_file import ModelFile


def local_snapshot(repository: str) -> Path | None:
    """The revision that was last downloaded. Importing the hub's client would take far longer."""
    from huggingface_hub import constants

    folder = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    try:
        return folder / "snapshots" / (folder / "refs" / "main").read_text().strip()
    except OSError:
        return None


def _cause(error: BaseException) -> str:
    """What went wrong with a download, and the remedy."""
    from huggingface_hub import constants, errors

    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return "this model is gated; accept its terms on huggingface.co and run `hf auth login`"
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


@contextmanager
def _explained(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        if isinstance(error, OSError) and (error.filename or error.errno == errno.ENOSPC):
            remedy = "set HF_HOME to a writable folder with room"
            raise OutputError(f"{name}: cannot save it: {error.strerror}; {remedy}") from error
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
        cause = (is_wrapped and error.__cause__) or error
        raise ModelError(f"{name}: {_cause(cause)}") from error


def _fetch(repository: str, name: str, revision: str | None = None) -> Path:
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    # With no network this fails at once, where the download would retry in silence for a minute.
    get_hf_file_metadata(hf_hub_url(repository, name, revision=revision))
    return Path(hf_hub_download(repository, name, revision=revision))


def download_file(repository: str, name: str) -> Path:
    snapshot = local_snapshot(repository)
    if snapshot and (snapshot / name).is_file():
        return snapshot / name
    with _explained(f"{repository}/{name}"):
        return _fetch(repository, name)


def download_checkpoint(repository: str, wanted: Callable[[ModelFile], tuple[str, ...]]) -> Path:
    """Fetch the settings, and then only the weights with the prefixes that `wanted` asks for."""
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class Unseen(tqdm):
        """The settings would leave three bars behind for a few kilobytes."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    small = ["*.json", "merges.txt", "*.jinja", "sentencepiece.bpe.model", ADAPTER_FILE]
    with _explained(repository):
        folder = Path(
            snapshot_download(
                repository, allow_patterns=small, ignore_patterns="*/*", tqdm_class=Unseen
            )
        )
    if not (folder / "config.json").exists():
        raise ModelError(
            f"{repository}: not a checkpoint; name a file, as in {repository}/FILE.gguf"
        )
    prefixes = wanted(read_settings(folder))
    for name in WEIGHT_FILES:
        with _explained(repository), suppress(errors.RemoteEntryNotFoundError):
            for part in shard_names(folder / f"{name}.index.json", prefixes) or [name]:
                if not (folder / part).is_file():
                    _fetch(repository, part, revision=folder.name)
            break
    return folder
