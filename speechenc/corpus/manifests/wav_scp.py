"""A Kaldi data folder: `wav.scp`, and the tables that lie beside it."""

import os
from collections.abc import Iterator
from dataclasses import replace

from speechenc.corpus.job import Job
from speechenc.corpus.manifests.fields import filled, read_lines, span_of
from speechenc.errors import UsageError
from speechenc.options import MOST_CHANNELS

_Table = dict[str, tuple[int, str]]
"""Each key's line number, and the rest of that line."""
_COLUMNS = {"utt2spk": "speaker", "utt2lang": "language"}


def data_files(manifest: str) -> dict[str, str]:
    """The paths of the tables that are read with a `wav.scp`, by their names."""
    folder = os.path.dirname(manifest)  # noqa: PTH120
    names = "segments", "text", "reco2file_and_channel", *_COLUMNS
    paths = {name: os.path.join(folder, name) for name in names}  # noqa: PTH118
    return {name: path for name, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def kaldi_jobs(manifest: str, beside: dict[str, str]) -> list[Job]:
    recordings = {job.id: job for job in _recordings(manifest)}
    jobs = list(recordings.values())
    if "segments" in beside:
        sides = _sides(beside.get("reco2file_and_channel"))
        jobs = list(_segments(beside["segments"], manifest, recordings, sides))
    said = _table(beside.get("text"))
    tables = {column: _table(beside[name]) for name, column in _COLUMNS.items() if name in beside}

    def described(job: Job) -> Job:
        columns = {column: table[job.id][1] for column, table in tables.items() if job.id in table}
        reference = said[job.id][1] if job.id in said else None
        return replace(job, reference=reference, columns=columns or None)

    return [*map(described, jobs)] if said or tables else jobs


def _table(path: str | None) -> _Table:
    table: _Table = {}
    for number, line in filled(read_lines(path) if path else []):
        key, *rest = line.split(None, 1)
        if key in table:
            raise UsageError(f"{path}:{number}: the id {key!r} is also on line {table[key][0]}")
        table[key] = number, "".join(rest)
    return table


def _recordings(manifest: str) -> Iterator[Job]:
    for name, (number, path) in _table(manifest).items():
        if not path:
            raise UsageError(f"{manifest}:{number}: expected an id and a path")
        refusal = (
            f"{manifest}:{number}: {name} is a shell pipe, which is never run; "
            "give the file itself, in any format"
        )
        yield Job(
            "./-" if path == "-" else path, name, refusal=refusal if path[-1] == "|" else None
        )


def _sides(path: str | None) -> dict[str, list[str]]:
    """What NIST's scoring calls each recording: a file, and a channel such as `A`."""
    sides = {}
    for name, (number, rest) in _table(path).items():
        sides[name] = rest.split()
        if len(sides[name]) != 2:
            raise UsageError(f"{path}:{number}: expected a recording, a file and a channel")
    return sides


def _segments(
    path: str, manifest: str, recordings: dict[str, Job], sides: dict[str, list[str]]
) -> Iterator[Job]:
    for name, (number, rest) in _table(path).items():
        place, fields = f"{path}:{number}", rest.split()
        if len(fields) not in (3, 4):
            raise UsageError(
                f"{place}: expected an id, a recording, a start, an end and perhaps a channel"
            )
        if not (whole := recordings.get(fields[0])):
            raise UsageError(f"{place}: the recording {fields[0]!r} is not in {manifest}")
        offset, length = span_of(place, *fields[1:3])
        channel = _channel(place, fields[3]) if fields[3:] else None
        file, side = sides.get(whole.id, (whole.id, None))
        cut = whole.path, name, offset, length, channel
        yield Job(*cut, refusal=whole.refusal, recording=file, side=side)


def _channel(place: str, text: str) -> int:
    if text not in map(str, range(MOST_CHANNELS)):
        raise UsageError(f"{place}: {text!r} is not a channel; give its number, from 0")
    return int(text)
