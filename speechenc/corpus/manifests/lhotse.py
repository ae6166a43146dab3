"""lhotse's manifests of cuts, of recordings, and of supervisions with their recordings beside."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from speechenc.corpus.job import Job
from speechenc.corpus.manifests.fields import Entry, json_entries, read_lines, span_of
from speechenc.errors import UsageError
from speechenc.spacing import joined

Object = dict[str, Any]

_SLACK = 0.02
"""Seconds by which a supervision may reach out of its cut, as rounding leaves it."""
_SOURCES = {
    "command": "its audio is a shell command, which is never run",
    "url": "its audio is a URL, which is never fetched",
}

_log = logging.getLogger("speechenc")


class _UnreadableError(Exception):
    """A sound entry whose audio is not simply in a file. Only that input fails."""


def is_lhotse(entry: Object) -> bool:
    is_cut = "supervisions" in entry or str(entry.get("type")).endswith("Cut")
    return is_cut or _is_recording(entry) or _is_supervision(entry)


def _is_recording(entry: Object) -> bool:
    return "sources" in entry and "sampling_rate" in entry


def _is_supervision(entry: Object) -> bool:
    return entry.keys() >= {"recording_id", "start", "duration"}


def lhotse_jobs(manifest: str, entries: list[Entry]) -> tuple[list[Job], list[str]]:
    """The jobs, and any other file that was read for them."""
    beside: list[str] = []
    as_cut: Callable[[Object], Object] = dict
    if _is_recording(entries[0][1]):
        as_cut = _whole_cut
    elif _is_supervision(entries[0][1]):
        beside = [_recordings_beside(manifest)]
        as_cut = _supervision_cuts(beside[0])
    jobs, partial = [], 0
    for number, entry in entries:
        with _checked(place := f"{manifest}:{number}"):
            supervisions = _supervisions(cut := as_cut(entry))
            partial += supervisions is None
            job = _job(manifest, place, cut)
            jobs.append(replace(job, **_said(cut, supervisions or [])))
    if partial:
        _log.warning(
            "%s: %d cuts are not scored, as they hold parts of supervisions", manifest, partial
        )
    return jobs, beside


@contextmanager
def _checked(place: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UsageError(f"{place}: lhotse's {error} is missing") from error
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        raise UsageError(f"{place}: this is not as lhotse writes it") from error


def _whole_cut(recording: Object) -> Object:
    span = {"start": 0, "duration": recording["duration"]}
    return {"id": recording["id"], **span, "recording": recording}


def _recordings_beside(manifest: str) -> str:
    folder, name = os.path.split(manifest)
    path = os.path.join(folder, name.replace("supervisions", "recordings"))  # noqa: PTH118
    if "supervisions" not in name or not os.path.isfile(path):  # noqa: PTH113
        raise UsageError(
            f"{manifest}: supervisions need their recordings beside them, named alike "
            "with 'recordings' for 'supervisions'; or give cuts"
        )
    return path


def _supervision_cuts(path: str) -> Callable[[Object], Object]:
    recordings = {str(each.get("id")): each for _, each in json_entries(path, read_lines(path))}

    def as_cut(entry: Object) -> Object:
        if (recording := recordings.get(name := str(entry["recording_id"]))) is None:
            raise UsageError(f"{path}: it lacks the recording {name!r} of {entry['id']!r}")
        own = {key: entry[key] for key in ("id", "start", "duration")}
        within = {"supervisions": [entry | {"start": 0}], "recording": recording}
        return own | {"channel": entry.get("channel", 0)} | within

    return as_cut


def _channels(entry: Object) -> list[int] | None:
    channel = entry.get("channel")
    return channel if channel is None or isinstance(channel, list) else [channel]


def _job(manifest: str, place: str, cut: Object) -> Job:
    id = str(cut["id"])
    try:
        if not (recording := cut.get("recording")):
            kind = "is mixed or padded" if "tracks" in cut else "has no recording"
            raise _UnreadableError(f"it {kind}")
        path, channel, side = _source(recording, _channels(cut))
    except _UnreadableError as error:
        remedy = "write it out with lhotse's save_audios"
        return Job(manifest, id, refusal=f"{place}: {id}: {error}; {remedy}")
    span: tuple[float | None, float | None] = span_of(place, cut["start"], None, cut["duration"])
    if span == (0, recording["duration"]):  # Decoders differ on the length of an MP3.
        span = None, None
    return Job(path, id, *span, channel, recording=str(recording["id"]), side=side)


def _source(recording: Object, channels: list[int] | None) -> tuple[str, int | None, str | None]:
    """The file with those channels, which of its own to take, and CTM's name for that."""
    for transform in recording.get("transforms") or ():
        if transform["name"] != "Resample":
            raise _UnreadableError(f"its audio is changed by {transform['name']}")
    sources = recording["sources"]
    wanted = set(channels or (each for source in sources for each in source["channels"]))
    if not (source := next((each for each in sources if wanted <= set(each["channels"])), None)):
        raise _UnreadableError("its channels are not in one file")
    if source["type"] != "file":
        raise _UnreadableError(_SOURCES.get(source["type"], "its audio is not in a file"))
    path, own = source["source"], source["channels"]
    if not path.strip() or "\0" in path:
        raise ValueError
    side = str(min(wanted) + 1) if len(wanted) == 1 and min(wanted) else None
    if 1 < len(wanted) < len(own):
        raise _UnreadableError("it takes several channels of a file, but not all")
    channel = None if len(wanted) == len(own) else own.index(min(wanted))
    return "./-" if path == "-" else path, channel, side


def _supervisions(cut: Object) -> list[Object] | None:
    """Those within a cut and on its channels, in order. `None` if they cannot tell its text."""
    channels, length = _channels(cut), cut.get("duration", 0)
    heard = [
        each
        for each in cut.get("supervisions") or ()
        if not channels or set(channels) & set(_channels(each) or channels)
    ]
    within = [
        each
        for each in heard
        if each["start"] >= -_SLACK and each["start"] + each["duration"] <= length + _SLACK
    ]
    # A cut that was trimmed to one supervision keeps the ends of those that overlap it.
    is_trimmed = any(each["duration"] >= length - _SLACK for each in within)
    is_whole = is_trimmed or len(within) == len(heard)
    return sorted(within, key=lambda each: each["start"]) if is_whole else None


def _said(cut: Object, supervisions: list[Object]) -> Object:
    """A job's reference, and as its columns whatever the supervisions agree on."""
    texts = [each["text"].strip() for each in supervisions if each.get("text") is not None]
    reference = joined(texts) if len(texts) == len(supervisions) > 0 else None
    described = [
        {key: each[key] for key in ("speaker", "gender", "language") if key in each}
        | (each.get("custom") or {})
        for each in supervisions
    ]
    first = described[0] if described else {}
    shared = {k: v for k, v in first.items() if all(each.get(k) == v for each in described)}
    named = {"recording_id": recording["id"]} if (recording := cut.get("recording")) else {}
    return {"reference": reference, "columns": named | shared | (cut.get("custom") or {})}
