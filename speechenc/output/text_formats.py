"""Transcripts as `txt`, `json`, `jsonl`, `tsv` and `ctm`."""

import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from speechenc.output.live_lines import finals, until_live
from speechenc.output.sink import Sink, Writer, json_bytes, utf8
from speechenc.output.spool import copy_whole, waiting_file
from speechenc.pipeline.dialogue import Turn
from speechenc.results import Segment, Transcript, TranscriptTally
from speechenc.spacing import space_between


def _one_field(text: str) -> str:
    return re.sub(r"[\t\r\n]", " ", text)


def _cell(text: str) -> str:
    """Text as a TSV field. A spreadsheet would run one that begins like a formula."""
    return _one_field(f"'{text}" if text.startswith(("=", "+", "-", "@", '"')) else text)


def _spans(piece: Transcript, words: bool) -> list[tuple[float, float, str]]:
    if words:
        return [(word.start, word.end, word.word) for word in piece.words]
    return [(segment.start, segment.end, segment.text) for segment in piece.segments]


def _label(sink: Sink, piece: Transcript) -> str:
    if isinstance(piece, Turn):
        return f"{_one_field(sink.id)}.{piece.label}\t"
    return f"{_one_field(sink.id)}\t" if sink.is_shared else ""


def write_txt(sink: Sink, pieces: Iterator[Transcript], words: bool = False) -> None:
    """One line, or with `words` a line per word. In a shared file each begins with the id.

    A dialogue gets a line per turn. Live text gets one per segment, and so does a terminal, to
    leave room for the bar.
    """
    is_by_span = words or sink.file.isatty()
    label, last = "", ""  # Of the line that is open.
    try:
        for piece in finals(pieces):
            if piece.live:
                sink.file.write(b"\n" * bool(last))
                is_by_span, last = True, ""
            for start, end, text in _spans(piece, words):
                text, own = _one_field(text), _label(sink, piece)
                if is_by_span:
                    times = f"{start:.2f}\t{end:.2f}\t" * words
                    sink.file.write(utf8(f"{own}{times}{text}\n"))
                elif text:
                    goes_on = last and own == label
                    lead = space_between(last, text) if goes_on else "\n" * bool(last) + own
                    sink.file.write(utf8(lead + text))
                    label, last = own, text
            sink.file.flush()
        if not is_by_span and not last and not isinstance(piece, Turn):
            sink.file.write(utf8(f"{_label(sink, piece)}\n"))
    finally:
        if last:  # Also after an error, so that the next result starts its own line.
            sink.file.write(b"\n")


def write_tsv(sink: Sink, pieces: Iterator[Transcript], words: bool = False) -> None:
    """A row per segment or word. Times are whole milliseconds, as in openai/whisper."""
    for number, piece in enumerate(finals(pieces)):
        is_turn = isinstance(piece, Turn)
        if not number:
            sink.file.write(b"start\tend\ttext" + b"\tchannel" * is_turn + b"\n")
        for start, end, text in _spans(piece, words):
            row = f"{round(1000 * start)}\t{round(1000 * end)}\t{_cell(text)}"
            sink.file.write(utf8(row + f"\t{piece.channel}" * is_turn + "\n"))
        sink.file.flush()


def write_ctm(sink: Sink, pieces: Iterator[Transcript]) -> None:
    name = re.sub(r"\s", "_", sink.recording or sink.id)
    for piece in finals(pieces):
        source = f"{name} {sink.side or (piece.channel or 0) + 1}"
        for word in piece.words:
            times = f"{word.start:.3f} {word.end - word.start:.3f}"
            sink.file.write(utf8(f"{source} {times} {word.word} {word.probability:.4f}\n"))
        sink.file.flush()


def _fields(number: int, segment: Segment) -> dict[str, Any]:
    fields = {"id": number, **asdict(segment)}
    return {
        name: value for name, value in fields.items() if value is not None or name == "language"
    }


def write_json(sink: Sink, pieces: Iterator[Transcript]) -> None:
    _write_record(sink, pieces)


def _write_record(sink: Sink, pieces: Iterator[Transcript]) -> int:
    """One line for all of the pieces. Returns the number of segments."""
    tally, count, last = TranscriptTally(pieces), 0, ""
    with waiting_file(sink.spool_folder) as text, waiting_file(sink.spool_folder) as segments:
        for piece in tally:
            for segment in piece.segments:
                text.write(json_bytes(space_between(last, segment.text) + segment.text)[1:-1])
                segments.write(b", " * bool(count) + json_bytes(_fields(count, segment)))
                count, last = count + 1, segment.text or last
        whole = tally.whole()
        fields = sink.record(whole) | {"language": whole.language}
        sink.file.write(json_bytes(fields)[:-1] + b', "text": "')
        copy_whole(text, sink.file)
        sink.file.write(b'", "segments": [')
        copy_whole(segments, sink.file)
        sink.file.write(b"]}\n")
    return count


def write_jsonl(sink: Sink, pieces: Iterator[Transcript]) -> None:
    """One line or, once the pieces are live, one for each segment and each draft."""
    before, live = until_live(pieces)
    number, has_draft = _write_record(sink, before) if before else 0, False
    for piece in live:
        groups = [(each,) for each in piece.segments] if piece.final else [piece.segments]
        for segments in groups if piece.segments else [()] * has_draft:
            line = replace(piece, segments=segments)
            if segments:
                line = replace(
                    line, start=segments[0].start, duration=segments[-1].end - segments[0].start
                )
            language = next((each.language for each in segments if each.language), piece.language)
            listed = [_fields(*each) for each in enumerate(segments, number)]
            own = {
                "language": language,
                "text": line.text,
                "segments": listed,
                "final": piece.final,
            }
            sink.file.write(json_bytes(sink.record(line) | own) + b"\n")
            number += len(segments) * piece.final
        has_draft = bool(piece.segments) and not piece.final
        sink.file.flush()


def text_writers(words: bool) -> dict[str, Writer]:
    return {
        "txt": partial(write_txt, words=words),
        "json": write_json,
        "jsonl": write_jsonl,
        "tsv": partial(write_tsv, words=words),
        "ctm": write_ctm,
    }
