"""The recordings in a folder."""

import os
from collections.abc import Iterator

from speechenc.errors import UsageError

_MEDIA = {
    *(".wav", ".wave", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph"),
    *(".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ogg", ".oga", ".opus", ".spx", ".amr", ".wma"),
    *(".ac3", ".ape", ".wv", ".mka", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg"),
    *(".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv", ".3gp", ".ogv"),
}
_HEADERLESS = {".raw", ".pcm"}


def media_in(folder: str, is_raw: bool) -> list[str]:
    """The paths of its recordings at any depth, sorted, without hidden files and folders."""
    suffixes = _HEADERLESS if is_raw else _MEDIA
    try:
        paths = [path for path in _walk(folder, ()) if path[path.rfind(".") :].lower() in suffixes]
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot read: {error.strerror}") from error
    if not paths:
        raise UsageError(f"{folder}: no audio or video files in it; list others in a --manifest")
    return paths


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # A link back up.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith("."):
            yield from _walk(entry.path, (*above, real)) if entry.is_dir() else [entry.path]
