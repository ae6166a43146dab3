"""The recordings in a folder."""

import logging
import os
from collections.abc import Callable, Iterator

from speechenc.errors import UsageError

_MEDIA = {
    *(".wav", ".wave", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph"),
    *(".mp3", ".mp2", ".m4a", ".m4b", ".aac", ".ogg", ".oga", ".opus", ".spx", ".amr", ".wma"),
    *(".ac3", ".ape", ".wv", ".mka", ".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg"),
    *(".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv", ".3gp", ".ogv"),
}
_HEADERLESS = {".raw", ".pcm"}

_log = logging.getLogger("speechenc")


def is_media(path: str, is_raw: bool = False) -> bool:
    """Whether its suffix is that of a recording."""
    return path[path.rfind(".") :].lower() in (_HEADERLESS if is_raw else _MEDIA)


def media_in(folder: str, is_raw: bool) -> list[str]:
    """The paths of its recordings at any depth, sorted, without hidden files and folders."""
    try:
        paths = [e.path for e in _walk(folder, ()) if is_media(e.name, is_raw) and _has_an_end(e)]
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot read: {error.strerror}") from error
    if not paths:
        raise UsageError(f"{folder}: no audio or video files in it; list others in a --manifest")
    return paths


def _has_an_end(entry: os.DirEntry[str]) -> bool:
    """Whether it is no FIFO, socket or device. A broken link counts, to be reported in its turn."""
    if _holds(entry.is_file) or not _holds(entry.stat):
        return True
    _log.warning("%s: left out, since it is not a regular file", entry.path)
    return False


def _holds(question: Callable[[], object]) -> bool:
    """The answer about an entry, which is no for a link that leads nowhere or to itself."""
    try:
        return bool(question())
    except OSError:
        return False


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[os.DirEntry[str]]:
    if (real := os.path.realpath(folder)) in above:  # A link back up.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if not entry.name.startswith("."):
            yield from _walk(entry.path, (*above, real)) if _holds(entry.is_dir) else [entry]
