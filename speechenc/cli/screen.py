"""What a terminal shows of a transcript: wrapped text, with its times, channels and languages."""

import re
import sys
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from speechenc.cli.messages import clock, printable
from speechenc.iso639 import LANGUAGES
from speechenc.output.sink import Sink
from speechenc.output.terminal import escaped
from speechenc.pipeline.dialogue import Turn
from speechenc.results import Segment, Transcript
from speechenc.text.boundaries import unbreakable

_COLOURS = ("cyan", "yellow", "magenta", "green")
_NAMES = {each.code: f"{each.name} ({each.code})" for each in LANGUAGES}


def wrapped(text: str, width: int) -> list[str]:
    """Lines of up to `width` cells, broken between words, or where a script without spaces may."""
    lines = [""]
    for word in unbreakable(text):
        if cell_len(lines[-1] + word) <= width:
            lines[-1] += word
        else:
            lines += chop_cells(word.lstrip(), width)
    return [line for line in lines if line]


def _lines(console: Console, margin: Text, text: str) -> list[Text]:
    """The text, wrapped beside its margin."""
    text = escaped(re.sub(r"[ \t\r\n]+", " ", text))
    text = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
    lines, indent = wrapped(text, max(console.width - len(margin), 2)), Text(" " * len(margin))
    return [(indent if number else margin) + line for number, line in enumerate(lines)]


def _time(segment: Segment) -> Text:
    return Text.assemble((f"{clock(int(segment.start)):>5}  ", "dim"))


def _with_drafts_shown(console: Console, pieces: Iterator[Transcript]) -> Iterator[Transcript]:
    """The final pieces. Each draft stands below them, dimmed, until the next piece comes."""
    from rich.live import Live

    # Warnings go above the draft, where they are not erased with it.
    draft = Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=sys.stderr.isatty(),
    )
    try:
        for piece in pieces:
            if piece.final or not piece.segments:
                draft.stop()
            else:
                lines = _lines(console, _time(piece.segments[0]), piece.text)
                draft.update(Text("\n", "dim").join(lines[-max(console.height - 1, 1) :]))
                draft.start()
                draft.refresh()
            if piece.final:
                yield piece
    finally:
        draft.stop()


def write_screen(sink: Sink, pieces: Iterator[Transcript]) -> None:
    console = Console(highlight=False, soft_wrap=True)
    heading = sink.id if sink.is_shared else None
    languages: dict[int | None, str] = {}
    for piece in _with_drafts_shown(console, pieces):
        if heading:
            console.print(Text(printable(heading), "bold"))
            heading = None
        for segment in piece.segments:
            margin = _time(segment)
            if isinstance(piece, Turn):
                margin.append(f"{piece.label}  ", _COLOURS[piece.channel % len(_COLOURS)])
            language = segment.language or piece.language
            if language and language != languages.get(piece.channel):
                if piece.channel in languages or language not in languages.values():
                    name = printable(_NAMES.get(language, language))
                    console.print(Text(" " * len(margin)) + Text(f"[{name}]", "dim"))
                languages[piece.channel] = language
            for line in _lines(console, margin, segment.text):
                console.print(line)
