"""Writing cues: new ones, those of a dialogue, and those of a file that was retimed."""

import heapq
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count, groupby, islice
from math import inf

from speechenc.align.retiming import Retimed
from speechenc.options import FormatOptions
from speechenc.output.live_lines import finals, until_live
from speechenc.output.sink import Sink, utf8
from speechenc.output.subtitles.cues import cues, spoken_cues
from speechenc.output.subtitles.timing import Cue, columns, live_on_screen, on_screen
from speechenc.pipeline.dialogue import LONGEST_PHRASE, Turn
from speechenc.results import Segment, Transcript
from speechenc.text.captions import Caption
from speechenc.text.function_words import Grammar
from speechenc.text.markup import as_text, converted, plain, spoken_words

_WORD_TIME = re.compile(r"<\d+:[\d:.]+>")
_SRT_TOP, _VTT_TOP = (
    re.compile(r"\{\\an[789]"),
    re.compile(r"\bline:(\d|[12]\d(\.\d+)?%|\d%)(?![\d.%])"),
)


def _clock(seconds: float, point: str) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    whole = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}"
    return f"{whole}{point}{milliseconds % 1000:03}"


def _segments(pieces: Iterable[Transcript]) -> Iterator[Segment]:
    return (segment for piece in pieces for segment in piece.segments)


def _monologue(pieces: Iterator[Transcript], width: int, line_count: int) -> Iterator[Cue]:
    (before, live), grammar, free_from = until_live(finals(pieces)), Grammar(), 0.0
    for cue in cues(_segments(before or ()), width, line_count):
        free_from = cue.end
        yield cue
    for piece in live:
        spoken = [*spoken_cues(piece.segments, width, line_count, grammar)]
        for cue in live_on_screen(spoken, free_from, piece.start + piece.duration):
            free_from = cue.end
            yield cue


def _dialogue(turns: Iterable[Turn], width: int, line_count: int) -> Iterator[Cue]:
    """Labelled cues by their start. A turn's last ones may begin after the next turn's first."""
    grammars: dict[int, Grammar] = defaultdict(Grammar)
    waiting: list[tuple[float, int, Cue]] = []
    order, starts = count(), defaultdict[int, float](float)
    for (channel, label), run in groupby(turns, lambda turn: (turn.channel, f"[{turn.label}] ")):
        own = spoken_cues(_segments(run), max(width - len(label), 2), line_count, grammars[channel])
        for number, cue in enumerate(own):
            # Other turns begin after this one does, and after all but its last phrase.
            settled = cue.start - LONGEST_PHRASE if number else cue.start
            while waiting and waiting[0][0] <= settled:
                yield heapq.heappop(waiting)[2]
            starts[channel] = max(starts[channel], cue.start)  # A model's times may step back.
            lines = (label + cue.lines[0], *cue.lines[1:])
            cue = replace(cue, start=starts[channel], lines=lines, voice=channel)
            heapq.heappush(waiting, (cue.start, next(order), cue))
    yield from (cue for *_, cue in sorted(waiting))


def _with_word_times(text: str, segment: Segment, cue: Cue) -> str:
    """WebVTT whose times within a cue are those of the words that follow them."""

    def moved(tag: re.Match[str]) -> str:
        following = len(spoken_words(plain(text[tag.end() :], "vtt")))
        time = segment.words[-following].start if 0 < following <= len(segment.words) else inf
        return f"<{_clock(time, '.')}>" if cue.start < time < cue.end else ""

    return _WORD_TIME.sub(moved, text)


def _tagged(cue: Cue) -> tuple[str, ...]:
    """WebVTT lines with the time before each word. Such times must rise, and lie within the cue."""
    rest, tagged, following = "\n".join(cue.lines), "", round(1000 * cue.end)
    for text, time in reversed(cue.words):  # A dialogue's label comes before them all.
        place = rest.rindex(text)
        rest, tagged = rest[:place], as_text(rest[place:], "vtt") + tagged
        if time is not None and round(1000 * cue.start) < round(1000 * time) < following:
            tagged, following = f"<{_clock(time, '.')}>{tagged}", round(1000 * time)
    return tuple((as_text(rest, "vtt") + tagged).split("\n"))


def _kept(result: Retimed, format: str) -> Iterator[Caption]:
    source, segments = result.captions.format, result.segments
    spoken = (
        Cue(segment.start, segment.end, (), columns(segment.text), 0 if is_heard else number)
        for number, (segment, is_heard) in enumerate(zip(segments, result.is_heard, strict=True), 1)
    )
    for old, segment, cue in zip(
        result.captions.cues, segments, on_screen(spoken, inf), strict=True
    ):
        original = "\n".join(old.lines)
        text = converted(original, source, format)
        if source == format == "vtt":
            text = _with_word_times(text, segment, cue)
        elif source != format:
            is_top = _SRT_TOP.search(original) if source == "srt" else _VTT_TOP.search(old.settings)
            text = "{\\an8}" * bool(is_top and format == "srt") + text.strip()
            old = Caption(0, 0, (), settings="line:0" * bool(is_top and format == "vtt"))
        lines = tuple(line for line in text.split("\n") if line.strip())
        yield replace(old, start=cue.start, end=cue.end, lines=lines)


def _captions(
    pieces: Iterator[Transcript], options: FormatOptions, format: str
) -> Iterator[Caption]:
    first, limits = next(pieces, None), (options.max_line_width, options.max_line_count)
    if isinstance(first, Retimed):
        yield from _kept(first, format)
        deque(pieces, maxlen=0)  # Whoever follows the stream sees it end.
    elif first:
        if isinstance(first, Turn):
            turns = (each for each in chain([first], pieces) if isinstance(each, Turn))
            shown = on_screen(_dialogue(turns, *limits))
        else:
            shown = _monologue(chain([first], pieces), *limits)
        for cue in shown:
            lines = _tagged(cue) if options.words and format == "vtt" else None
            yield Caption(
                cue.start, cue.end, lines or tuple(as_text(each, format) for each in cue.lines)
            )


def _block(cue: Caption, point: str) -> str:
    timing = f"{_clock(cue.start, point)} --> {_clock(cue.end, point)} {cue.settings}".rstrip()
    block = "\n".join(filter(None, [cue.identifier, timing, *cue.lines]))
    return "".join(f"{each}\n\n" for each in (block, cue.notes) if each)


def write_srt(sink: Sink, pieces: Iterator[Transcript], options: FormatOptions) -> None:
    for number, cue in enumerate(_captions(pieces, options, "srt"), 1):
        sink.file.write(utf8(_block(replace(cue, identifier=str(number)), ",")))
        sink.file.flush()


def write_vtt(sink: Sink, pieces: Iterator[Transcript], options: FormatOptions) -> None:
    first = list(islice(pieces, 1))  # An input that fails at once is to write nothing.
    header = next((each.captions.header for each in first if isinstance(each, Retimed)), "")
    sink.file.write(utf8(f"{header or 'WEBVTT'}\n\n"))
    sink.file.flush()
    for cue in _captions(chain(first, pieces), options, "vtt"):
        sink.file.write(utf8(_block(cue, ".")))
        sink.file.flush()
