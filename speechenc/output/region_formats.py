"""Regions of speech as `tsv`, `json`, `jsonl`, `rttm` and Kaldi's `segments`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial

from speechenc.output.live_lines import until_live
from speechenc.output.sink import Sink, Writer, json_bytes, utf8
from speechenc.results import Tally, VoiceActivity

Line = Callable[[Sink, int | None, int, int], str]
"""From a channel, and a region's start and end in milliseconds."""


def _key(name: str) -> str:
    return re.sub(r"\s", "_", name)


def _tsv(sink: Sink, channel: int | None, start: int, end: int) -> str:
    return f"{start}\t{end}"


def _recording(sink: Sink, channel: int | None) -> str:
    """What the times count from: a segment's whole recording, with all of its channels."""
    return _key(sink.recording or sink.id.removesuffix(f".ch{channel}"))


def _rttm(sink: Sink, channel: int | None, start: int, end: int) -> str:
    source, times = _recording(sink, channel), f"{start / 1000:.3f} {(end - start) / 1000:.3f}"
    side = sink.side or (channel or 0) + 1
    return f"SPEAKER {source} {side} {times} <NA> <NA> speech <NA> <NA>"


def _segment(sink: Sink, channel: int | None, start: int, end: int) -> str:
    name, times = f"{_key(sink.id)}-{start:08}-{end:08}", f"{start / 1000:.3f} {end / 1000:.3f}"
    return f"{name} {_recording(sink, channel)} {times}" + f" {channel}" * (channel is not None)


def _write_lines(line: Line, header: bytes, sink: Sink, pieces: Iterator[VoiceActivity]) -> None:
    for number, piece in enumerate(pieces):
        sink.file.write(b"" if number else header)
        for region in piece.regions:
            start, end = round(1000 * region.start), round(1000 * region.end)
            sink.file.write(utf8(line(sink, piece.channel, start, max(end, start + 1)) + "\n"))
        sink.file.flush()


def _write_json(sink: Sink, pieces: Iterator[VoiceActivity]) -> None:
    tally = Tally(pieces)
    regions = [asdict(region) for piece in tally for region in piece.regions]
    sink.file.write(json_bytes(sink.record(tally.whole()) | {"regions": regions}) + b"\n")


def _write_jsonl(sink: Sink, pieces: Iterator[VoiceActivity]) -> None:
    """One line or, once the pieces are live, one for each region."""
    before, live = until_live(pieces)
    if before:
        _write_json(sink, before)
    for piece in live:
        for region in piece.regions:
            span = replace(piece, start=region.start, duration=region.end - region.start)
            own = {"regions": [asdict(region)], "final": True}
            sink.file.write(json_bytes(sink.record(span) | own) + b"\n")
        sink.file.flush()


REGION_WRITERS: dict[str, Writer] = {
    "tsv": partial(_write_lines, _tsv, b"start\tend\n"),
    "json": _write_json,
    "jsonl": _write_jsonl,
    "rttm": partial(_write_lines, _rttm, b""),
    "segments": partial(_write_lines, _segment, b""),
}
