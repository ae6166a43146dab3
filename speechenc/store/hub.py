"""Downloads from the Hugging Face hub, into the cache that its other clients share."""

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


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        remedy = "accept its terms on huggingface.co and run `hf auth login`"
        raise ModelError(f"{repository}: this model is gated; {remedy}") from error
    except (
        errors.RepositoryNotFoundError,
        errors.RemoteEntryNotFoundError,
        errors.HFValidationError,
    ) as error:
        raise ModelError(
            f"{repository}: no such file here, and no such model on the hub"
        ) from error
    except Exception as error:  # The client passes on whatever its HTTP library raises.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        if isinstance(error, OSError) and error.errno and error.filename:
            raise OutputError(f"{repository}: cannot save the download: {cause}") from error
        remedy = "check the network, or give a local file"
        raise ModelError(f"{repository}: cannot download ({cause}); {remedy}") from error


def download_file(repository: str, name: str) -> Path:
    snapshot = local_snapshot(repository)
    if snapshot and (snapshot / name).is_file():
        return snapshot / name
    from huggingface_hub import hf_hub_download

    with _explained(f"{repository}/{name}"):
        return Path(hf_hub_download(repository, name))


def download_checkpoint(repository: str, wanted: Callable[[ModelFile], tuple[str, ...]]) -> Path:
    """Fetch the settings, and then only the weights with the prefixes that `wanted` asks for."""
    from huggingface_hub import errors, hf_hub_download, snapshot_download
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
                hf_hub_download(repository, part, revision=folder.name)
            break
    return folder
