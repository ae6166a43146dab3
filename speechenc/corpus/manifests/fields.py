"""A manifest's lines, the fields in them, and the jobs that those describe."""

# pathlib is slow for 100,000 paths.
# ruff: noqa: PTH111, PTH118, PTH120

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from speechenc.corpus.job import Job
from speechenc.errors import UsageError

_NAMES = {
    "path": (
        *("audio_filepath", "path", "audio_path", "file_path", "filepath", "wav_filename"),
        *("wav_path", "audio", "wav", "file", "file_name", "filename"),
    ),
    "id": ("id", "utt_id", "utterance_id", "utt", "key"),
    "text": ("text", "transcript", "transcription", "sentence"),
    "offset": ("offset", "start"),
    "end": ("end",),
    "duration": ("duration",),
}
"""What a column or a key may be called. Of several, the first counts."""

Row = tuple[int, dict[str, Any]]
"""A line's number and its fields."""


def read_lines(path: str) -> list[str]:
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            lines = file.readlines()
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save the manifest as UTF-8") from error
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise UsageError(f"{path}:{number}: it holds a NUL; save the manifest as plain UTF-8")
    return lines


def filled(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def field_places(names: list[str]) -> dict[str, int]:
    """Where each known field is."""
    plain = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in names]
    return {
        field: plain.index(name)
        for field, choices in _NAMES.items()
        for name in reversed(choices)
        if name in plain
    }


def json_rows(manifest: str, lines: list[str]) -> Iterator[Row]:
    layouts: dict[tuple[str, ...], dict[str, int]] = {}
    for number, line in filled(lines):
        try:
            entry = json.loads(line)
            keys, values = tuple(entry), list(entry.values())
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"{manifest}:{number}: each line must be one JSON object") from error
        if keys not in layouts:
            layouts[keys] = field_places(list(keys))
        yield number, {field: values[index] for field, index in layouts[keys].items()}


def _seconds(place: str, value: Any) -> float:
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    if not (0 <= seconds < math.inf or seconds == -1):
        raise UsageError(f"{place}: {value!r} is not a time; give seconds, such as 1.5")
    return seconds


def span_of(
    place: str, start: Any, end: Any = None, duration: Any = None
) -> tuple[float, float | None]:
    """A segment's offset and duration. An end or a duration of -1 means the recording's end."""
    offset, length = _seconds(place, start), None
    if end is not None:
        length = None if (stop := _seconds(place, end)) == -1 else round(stop - offset, 7)
    elif duration is not None and (stated := _seconds(place, duration)) != -1:
        length = stated
    if offset < 0 or (length is not None and length <= 0):
        raise UsageError(f"{place}: a segment must start at 0 or later, and end after its start")
    return offset, length


def _texts(row: dict[str, Any]) -> dict[str, str]:
    """The fields that are not empty."""
    return {k: text for k, v in row.items() if v is not None and (text := str(v).strip())}


def jobs_of(manifest: str, rows: Iterable[Row]) -> list[Job]:
    folder, jobs, rows = os.path.dirname(manifest), [], list(rows)
    located = cache(lambda path: os.path.join(folder, os.path.expanduser(path)))
    has_offsets = any("offset" in _texts(row) for _, row in rows if "offset" in row)
    for number, row in rows:
        cells, place = _texts(row), f"{manifest}:{number}"
        if "path" not in cells or not isinstance(row["path"], str) or "\0" in cells["path"]:
            raise UsageError(f"{place}: no path or audio_filepath")
        path = located(cells["path"])
        offset = length = None
        # A duration alone only describes the file, and rounding it would cut samples off.
        if "offset" in cells or "end" in cells:
            start = row.get("offset", 0)
            offset, length = span_of(place, start, cells.get("end"), cells.get("duration"))
        elif has_offsets and "offset" in row and "duration" in cells:
            offset, length = span_of(place, 0, duration=cells["duration"])
        path = "./-" if path == "-" else path
        jobs.append(Job(path, cells.get("id", ""), offset, length, reference=cells.get("text")))
    return jobs
