"""What a terminal shows of a transcript: wrapped text, with its times, channels and languages."""

import re
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from speechenc.cli.messages import clock, printable
from speechenc.iso639 import LANGUAGES
from speechenc.output.sink import Sink
from speechenc.output.terminal import escaped
from speechenc.pipeline.dialogue import Turn
from speechenc.results import Transcript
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


def write_screen(sink: Sink, pieces: Iterator[Transcript]) -> None:
    console = Console(highlight=False, soft_wrap=True)
    heading = sink.id if sink.is_shared else None
    languages: dict[int | None, str] = {}
    for piece in pieces:
        if heading:
            console.print(Text(printable(heading), "bold"))
            heading = None
        for segment in piece.segments:
            margin = Text.assemble((f"{clock(int(segment.start)):>5}  ", "dim"))
            if isinstance(piece, Turn):
                margin.append(f"{piece.label}  ", _COLOURS[piece.channel % len(_COLOURS)])
            indent = Text(" " * len(margin))
            language = segment.language or piece.language
            if language and language != languages.get(piece.channel):
                if piece.channel in languages or language not in languages.values():
                    name = printable(_NAMES.get(language, language))
                    console.print(indent + Text(f"[{name}]", "dim"))
                languages[piece.channel] = language
            text = escaped(re.sub(r"[ \t\r\n]+", " ", segment.text))
            text = text.encode(console.encoding, "backslashreplace").decode(console.encoding)
            for line in wrapped(text, max(console.width - len(margin), 2)):
                console.print(margin + line)
                margin = indent
