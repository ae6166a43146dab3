"""A manifest's lines, the fields in them, and the jobs that those describe."""

# pathlib is slow for 100,000 paths.
# ruff: noqa: PTH111, PTH118, PTH120

import gzip
import io
import json
import logging
import math
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from speechenc.corpus.job import Job
from speechenc.corpus.manifests.layout import TIMES, Layout, layout_of
from speechenc.errors import UsageError

Entry = tuple[int, dict[str, Any]]
"""A line's number and its JSON object."""
Row = tuple[int, Layout, dict[str, Any]]
"""A line's number, its layout and its fields."""

_GZIP = b"\x1f\x8b"
_MEMBER = re.compile(r"(.+\.zip):(\d{1,18}):(\d{1,18})", re.IGNORECASE)

_log = logging.getLogger("speechenc")


def read_lines(path: str) -> list[str]:
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
            with io.TextIOWrapper(data, "utf-8-sig") as text:
                lines = text.readlines()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UsageError(f"{path}: its gzip data is damaged or cut short") from error
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save the manifest as UTF-8") from error
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise UsageError(f"{path}:{number}: it holds a NUL; save the manifest as plain UTF-8")
    return lines


def unzipped_name(path: str) -> str:
    return path[:-3] if path.lower().endswith(".gz") else path


def filled(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _finite(number: str) -> float | str | None:
    """A number that JSON can hold. pandas writes `NaN` for one that is missing."""
    return value if math.isfinite(value := float(number)) else None if number == "NaN" else number


def json_entries(manifest: str, lines: list[str]) -> list[Entry]:
    """An object per line, or one array of them, which are then numbered from 1."""
    parse = json.JSONDecoder(parse_float=_finite, parse_constant=_finite).decode
    entries, number = [], 1
    try:
        if next(filled(lines), (0, ""))[1].startswith("["):
            entries = list(enumerate(parse("".join(lines)), 1))
        else:
            for number, line in filled(lines):
                entries.append((number, parse(line)))
    except (ValueError, RecursionError) as error:
        number += getattr(error, "lineno", 1) - 1
        raise UsageError(f"{manifest}:{number}: each line must be one JSON object") from error
    for number, entry in entries:
        if not isinstance(entry, dict):
            raise UsageError(f"{manifest}:{number}: each line must be one JSON object")
    return entries


def json_rows(entries: list[Entry], translates: bool) -> Iterator[Row]:
    layouts = cache(lambda keys: layout_of(list(keys), translates))
    for number, entry in entries:
        layout = layouts(tuple(entry))
        yield number, layout, layout.row(list(entry.values()))


def _seconds(place: str, value: Any) -> float:
    try:
        seconds = float(value)
    except TypeError, ValueError, OverflowError:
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


def with_member(path: str) -> tuple[str, tuple[int, int] | None]:
    """fairseq's `FILE.zip:OFFSET:SIZE` as the file and those bytes, or any other path as it is."""
    found = _MEMBER.fullmatch(path) if path[-1:].isdecimal() else None
    return (found[1], (int(found[2]), int(found[3]))) if found else (path, None)


def _texts(row: dict[str, Any]) -> dict[str, str]:
    """The fields that are not empty."""
    return {k: text for k, v in row.items() if v is not None and (text := str(v).strip())}


def jobs_of(manifest: str, rows: Iterable[Row]) -> list[Job]:
    folder, jobs, rows = os.path.dirname(manifest), [], list(rows)
    located = cache(lambda path: with_member(os.path.join(folder, os.path.expanduser(path))))
    has_offsets = any(row.get("offset") not in (None, "") for _, _, row in rows)
    for number, layout, row in rows:
        columns = row.pop("columns") or None
        cells, place = _texts(row), f"{manifest}:{number}"
        if "path" not in cells or not isinstance(row["path"], str) or "\0" in cells["path"]:
            raise UsageError(f"{place}: no path or audio_filepath")
        path, member = located(cells["path"])
        offset = length = None
        # A duration alone only describes the file, and rounding it would cut samples off.
        is_first = has_offsets and "offset" in row and "duration" in cells
        if "offset" in cells or "end" in cells or is_first:
            times = {field: _time(place, layout, field, cells.get(field)) for field in TIMES}
            start = times["offset"] or (row.get("offset", 0) if "end" in cells else 0)
            offset, length = span_of(place, start, times["end"], times["duration"])
        path, id, text = "./-" if path == "-" else path, cells.get("id", ""), cells.get("text")
        jobs.append(Job(path, id, offset, length, reference=text, columns=columns, member=member))
    _check_uncut(manifest, jobs, next(filter(None, (row[1].counted for row in rows)), None))
    return jobs


def _time(place: str, layout: Layout, field: str, text: str | None) -> str | None:
    if text is None or field not in layout.milliseconds or (time := _seconds(place, text)) == -1:
        return text
    return str(time / 1000)


def _check_uncut(manifest: str, jobs: list[Job], counted: str | None) -> None:
    """Bounds in samples may tell where a clip came from, but not if clips share a file."""
    if counted and len({(job.path, job.member) for job in jobs}) < len(jobs):
        raise UsageError(
            f"{manifest}: {counted!r} cannot cut segments; give start and end in seconds"
        )
    if counted:
        _log.warning(
            "%s: %r cuts nothing; for segments give start and end in seconds", manifest, counted
        )
