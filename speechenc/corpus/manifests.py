"""Manifests: a list of paths, Kaldi's `wav.scp`, NeMo's JSON lines, or a table."""

# pathlib is slow for 100,000 paths.
# ruff: noqa: PTH111, PTH113, PTH118, PTH120, PTH122

import csv
import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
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


def read_manifest(manifest: str) -> list[Job]:
    lines, suffix = _lines(manifest), os.path.splitext(manifest)[1].lower()
    first = next((line.strip() for line in lines if line.strip()), "")
    if suffix == ".scp":
        jobs = _kaldi(manifest)
    elif first.startswith("{") or suffix in (".json", ".jsonl"):
        jobs = _jobs(manifest, _json_rows(manifest, lines))
    elif header := _find_header(lines):
        jobs = _jobs(manifest, _table_rows(manifest, lines, *header))
    elif suffix in (".csv", ".tsv"):
        raise UsageError(f"{manifest}: no header with a column called path or audio_filepath")
    else:
        jobs = _jobs(manifest, ((n, {"path": line}) for n, line in _filled(lines)))
    if not jobs:
        raise UsageError(f"{manifest}: it lists no inputs")
    try:
        os.fsencode("".join(job.path + job.id for job in jobs))
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{manifest}: no file's name can hold {error.object[error.start]!a} in this locale"
        ) from error
    return jobs


def _lines(path: str) -> list[str]:
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            lines = file.readlines()
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except UnicodeDecodeError:
        lines = ["\0"]
    if any("\0" in line for line in lines):
        raise UsageError(f"{path}: not UTF-8 text; save the manifest as UTF-8")
    return lines


def _filled(lines: list[str]) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in enumerate(lines, 1) if line.strip())


def _fields(names: list[str]) -> dict[str, int]:
    """Where each known field is."""
    plain = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in names]
    return {
        field: plain.index(name)
        for field, choices in _NAMES.items()
        for name in reversed(choices)
        if name in plain
    }


def _json_rows(manifest: str, lines: list[str]) -> Iterator[Row]:
    layouts: dict[tuple[str, ...], dict[str, int]] = {}
    for number, line in _filled(lines):
        try:
            entry = json.loads(line)
            keys, values = tuple(entry), list(entry.values())
        except (ValueError, TypeError, AttributeError) as error:
            raise UsageError(f"{manifest}:{number}: each line must be one JSON object") from error
        if keys not in layouts:
            layouts[keys] = _fields(list(keys))
        yield number, {field: values[index] for field, index in layouts[keys].items()}


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """The header's index and delimiter. A title may stand above it."""
    for index, line in enumerate(lines[:20]):
        for delimiter in sorted("\t,;|", key=line.count, reverse=True):
            if "path" in _fields([cell.strip(' "\n') for cell in line.split(delimiter)]):
                return index, delimiter
    return None


def _table_rows(manifest: str, lines: list[str], start: int, delimiter: str) -> Iterator[Row]:
    rows = _cells(manifest, lines, start, delimiter)
    _, header = next(rows)
    columns = _fields(header)
    for number, cells in rows:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UsageError(
                f"{manifest}:{number}: more cells than columns; quote those that hold {delimiter!r}"
            )
        if cells != header and any(cell.strip() for cell in cells):
            row = {field: cells[index] for field, index in columns.items() if index < len(cells)}
            if delimiter == ";":  # As spreadsheets save it where the comma is the decimal mark.
                times = row.keys() & {"offset", "end", "duration"}
                row |= {field: row[field].replace(",", ".") for field in times}
            yield number, row


def _tabbed_rows(lines: list[str], start: int) -> dict[int, list[str]]:
    """The lines of each row. A quote may stay open, as in Common Voice: it takes no whole row."""
    rows, tabs, first = {start: [lines[start]]}, lines[start].rstrip().count("\t"), start
    for index, line in enumerate(lines[start + 1 :], start + 1):
        is_open = sum(each.count('"') for each in rows[first]) % 2
        if not (is_open and line.strip() and line.count("\t") < tabs):
            first = index
        rows.setdefault(first, []).append(line)
    return rows


def _cells(
    manifest: str, lines: list[str], start: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    runs = _tabbed_rows(lines, start) if delimiter == "\t" else {start: lines[start:]}
    for offset, run in runs.items():
        reader = csv.reader(run, delimiter=delimiter, skipinitialspace=True)
        first = 1
        try:
            for cells in reader:
                if reader.line_num > first:
                    spanned = run[first - 1 : reader.line_num]
                    list(csv.reader(spanned, reader.dialect, strict=True))
                yield offset + first, cells
                first = reader.line_num + 1
        except csv.Error as error:
            raise UsageError(f"{manifest}:{offset + first}: a quote is not closed") from error


def _seconds(place: str, value: Any) -> float:
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    if not (0 <= seconds < math.inf or seconds == -1):
        raise UsageError(f"{place}: {value!r} is not a time; give seconds, such as 1.5")
    return seconds


def _segment(place: str, job: Job, start: Any, end: Any = None, duration: Any = None) -> Job:
    """The job for a part of a recording. An end or a duration of -1 means its end."""
    offset, length = _seconds(place, start), None
    if end is not None:
        length = None if (stop := _seconds(place, end)) == -1 else round(stop - offset, 7)
    elif duration is not None and (stated := _seconds(place, duration)) != -1:
        length = stated
    if offset < 0 or (length is not None and length <= 0):
        raise UsageError(f"{place}: a segment must start at 0 or later, and end after its start")
    return replace(job, offset=offset, duration=length)


def _jobs(manifest: str, rows: Iterator[Row]) -> list[Job]:
    folder, jobs = os.path.dirname(manifest), []
    for number, row in rows:
        cells = {k: text for k, v in row.items() if v is not None and (text := str(v).strip())}
        if "path" not in cells or not isinstance(row["path"], str) or "\0" in cells["path"]:
            raise UsageError(f"{manifest}:{number}: no path or audio_filepath")
        path = os.path.join(folder, os.path.expanduser(cells["path"]))
        job = Job("./-" if path == "-" else path, cells.get("id", ""), reference=cells.get("text"))
        # A duration alone only describes the file, and rounding it would cut samples off.
        if "offset" in cells or "end" in cells:
            times = row.get("offset", 0), cells.get("end"), cells.get("duration")
            job = _segment(f"{manifest}:{number}", job, *times)
        jobs.append(job)
    return jobs


def _kaldi_table(path: str) -> dict[str, tuple[int, str]]:
    """Each key's line number, and the rest of that line."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in _filled(_lines(path)):
        key, *rest = line.split(None, 1)
        if key in table:
            raise UsageError(f"{path}:{number}: the id {key!r} is also on line {table[key][0]}")
        table[key] = number, "".join(rest)
    return table


def _kaldi(manifest: str) -> list[Job]:
    """The jobs of a `wav.scp`, with any `segments` and `text` that lie beside it."""
    segments, text = (os.path.join(os.path.dirname(manifest), n) for n in ("segments", "text"))
    recordings = {}
    for name, (number, path) in _kaldi_table(manifest).items():
        if not path:
            raise UsageError(f"{manifest}:{number}: expected an id and a path")
        refusal = (
            f"{manifest}:{number}: {name} is a shell pipe, which is never run; "
            "give the file itself, in any format"
        )
        path = "./-" if path == "-" else path
        recordings[name] = Job(path, name, refusal=refusal if path.endswith("|") else None)
    jobs = list(recordings.values())
    if os.path.isfile(segments):
        jobs = []
        for name, (number, rest) in _kaldi_table(segments).items():
            place, fields = f"{segments}:{number}", rest.split()
            if len(fields) != 3:
                raise UsageError(f"{place}: expected an id, a recording, a start and an end")
            if fields[0] not in recordings:
                raise UsageError(f"{place}: the recording {fields[0]!r} is not in {manifest}")
            jobs.append(_segment(place, replace(recordings[fields[0]], id=name), *fields[1:]))
    said = _kaldi_table(text) if os.path.isfile(text) else {}
    return [replace(job, reference=said[job.id][1]) if job.id in said else job for job in jobs]
