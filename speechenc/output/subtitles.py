"""Transcripts as `srt` and `vtt`."""

import html
import re
from collections.abc import Iterator

from speechenc.options import FormatOptions
from speechenc.output.cues import Cue, cues
from speechenc.output.sink import Sink, utf8
from speechenc.results import Transcript

_SRT_MARKUP = re.compile(r"<(?=\s*[/a-zA-Z>])|\{(?=\\|\w:)|\\(?=[a-zA-Z])|&(?=#?\w+;)|--(?=>)")
"""What a player would take for markup. SRT has no escapes, so a word joiner goes after it."""


def _cues(pieces: Iterator[Transcript], options: FormatOptions) -> Iterator[Cue]:
    segments = (segment for piece in pieces for segment in piece.segments)
    return cues(segments, options.max_line_width, options.max_line_count)


def _clock(seconds: float, point: str) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    whole = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}"
    return f"{whole}{point}{milliseconds % 1000:03}"


def _block(cue: Cue, point: str, text: str) -> str:
    return f"{_clock(cue.start, point)} --> {_clock(cue.end, point)}\n{text}\n\n"


def write_srt(sink: Sink, pieces: Iterator[Transcript], options: FormatOptions) -> None:
    for number, cue in enumerate(_cues(pieces, options), 1):
        text = _SRT_MARKUP.sub("\\g<0>\u2060", "\n".join(cue.lines))
        sink.file.write(utf8(f"{number}\n{_block(cue, ',', text)}"))
        sink.file.flush()


def write_vtt(sink: Sink, pieces: Iterator[Transcript], options: FormatOptions) -> None:
    header = b"WEBVTT\n\n"  # It waits, so that an input that fails at once writes nothing.
    for cue in _cues(pieces, options):
        text = html.escape("\n".join(cue.lines), quote=False)
        sink.file.write(header + utf8(_block(cue, ".", text)))
        sink.file.flush()
        header = b""
    sink.file.write(header)
