"""Transcripts as `txt`, `json`, `jsonl`, `tsv` and `ctm`."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

from speechenc.output.sink import Sink, Writer, json_bytes, utf8
from speechenc.output.spool import copy_whole, waiting_file
from speechenc.results import Transcript, TranscriptTally


def _one_field(text: str) -> str:
    return re.sub(r"[\t\r\n]", " ", text)


def _cell(text: str) -> str:
    """Text as a TSV field. A spreadsheet would run one that begins like a formula."""
    return _one_field(f"'{text}" if text.startswith(("=", "+", "-", "@", '"')) else text)


def _spans(piece: Transcript, words: bool) -> list[tuple[float, float, str]]:
    if words:
        return [(word.start, word.end, word.word) for word in piece.words]
    return [(segment.start, segment.end, segment.text) for segment in piece.segments]


def write_txt(sink: Sink, pieces: Iterator[Transcript], words: bool = False) -> None:
    """One line, or with `words` a line per word. In a shared file each begins with the id.

    A terminal gets a line per segment, which leaves room for the progress bar.
    """
    label, has_begun = f"{_one_field(sink.id)}\t" if sink.is_shared else "", False
    try:
        for piece in pieces:
            for start, end, text in _spans(piece, words):
                if words:
                    sink.file.write(utf8(f"{label}{start:.2f}\t{end:.2f}\t{text}\n"))
                elif sink.file.isatty():
                    sink.file.write(utf8(f"{label}{_one_field(text)}\n"))
                else:
                    sink.file.write(utf8((" " if has_begun else label) + _one_field(text)))
                    has_begun = True
            sink.file.flush()
        if not words and not has_begun and not sink.file.isatty():
            sink.file.write(utf8(f"{label}\n"))
    finally:
        if has_begun:  # Also after an error, so that the next result starts its own line.
            sink.file.write(b"\n")


def write_tsv(sink: Sink, pieces: Iterator[Transcript], words: bool = False) -> None:
    """A row per segment or word. Times are whole milliseconds, as in openai/whisper."""
    for number, piece in enumerate(pieces):
        sink.file.write(b"" if number else b"start\tend\ttext\n")
        for start, end, text in _spans(piece, words):
            sink.file.write(utf8(f"{round(1000 * start)}\t{round(1000 * end)}\t{_cell(text)}\n"))
        sink.file.flush()


def write_ctm(sink: Sink, pieces: Iterator[Transcript]) -> None:
    name = re.sub(r"\s", "_", sink.id)
    for piece in pieces:
        source = f"{name} {(piece.channel or 0) + 1}"
        for word in piece.words:
            times = f"{word.start:.3f} {word.end - word.start:.3f}"
            sink.file.write(utf8(f"{source} {times} {word.word} {word.probability:.4f}\n"))
        sink.file.flush()


def write_json(sink: Sink, pieces: Iterator[Transcript]) -> None:
    tally, count = TranscriptTally(pieces), 0
    with waiting_file(sink.spool_folder) as text, waiting_file(sink.spool_folder) as segments:
        for piece in tally:
            for segment in piece.segments:
                text.write(b" " * bool(count) + json_bytes(segment.text)[1:-1])
                segments.write(b", " * bool(count) + json_bytes({"id": count, **asdict(segment)}))
                count += 1
        whole = tally.whole()
        fields = sink.record(whole) | {"language": whole.language}
        sink.file.write(json_bytes(fields)[:-1] + b', "text": "')
        copy_whole(text, sink.file)
        sink.file.write(b'", "segments": [')
        copy_whole(segments, sink.file)
        sink.file.write(b"]}\n")


def text_writers(words: bool) -> dict[str, Writer]:
    return {
        "txt": partial(write_txt, words=words),
        "json": write_json,
        "jsonl": write_json,
        "tsv": partial(write_tsv, words=words),
        "ctm": write_ctm,
    }
