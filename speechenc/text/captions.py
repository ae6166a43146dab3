"""SRT and WebVTT files as people have them, read into their cues."""

import re
from dataclasses import dataclass
from itertools import pairwise

from speechenc.errors import AudioError

_TIME = r"-?\d{1,4}(?: ?: ?\d{1,2}){1,2}(?:[,.:]\d+)?"
_TIMING = re.compile(rf"\s*\[?({_TIME})\s*[-\u2013\u2014 ]+>\s*({_TIME})(\]|\s|$)(.*)")
_BROKEN_TIMING = re.compile(
    r"\s*\[?\d*:\d.*-->|\s*\S*\s*-->\s*\d+:\d|\s*\d+:\d+:\d+[,.]\d+\W*[\d:,.]*$"
)
_BLOCK = re.compile(r"(NOTE|STYLE|REGION)(\s|$)")
_LONGEST_TITLE = 5
"""Lines before an SRT file's first cue. More are text, which would be lost."""


@dataclass(frozen=True)
class Caption:
    """A cue as a file has it."""

    start: float
    end: float
    lines: tuple[str, ...]
    """With their markup."""
    identifier: str = ""
    settings: str = ""
    """What follows the times."""
    notes: str = ""
    """The WebVTT blocks between this cue and the next."""


@dataclass(frozen=True)
class Captions:
    format: str
    header: str
    """What a WebVTT file has before its first cue."""
    cues: tuple[Caption, ...]


def seconds(time: str) -> float:
    whole, fraction = re.sub(r"[ -]", "", time).replace(",", "."), "0"
    if "." in whole or whole.count(":") == 3:
        whole, fraction = re.split(r"[.:](?=\d+$)", whole)
    parts = reversed([*map(int, whole.split(":"))])
    total: float = sum(part * 60**n for n, part in enumerate(parts)) + float(f"0.{fraction}")
    return -total if time.startswith("-") else total


def _take_identifier(lines: list[str], format: str, is_numbered: bool) -> str:
    """Remove the next cue's number or name from the lines before its times."""
    filled = [number for number, line in enumerate(lines) if line.strip()]
    if not filled:
        return ""
    last = filled[-1]
    is_adjacent, is_apart = last == len(lines) - 1, last > 0 and not lines[last - 1].strip()
    if lines[last].strip(" \t.").isdecimal():
        is_identifier = is_adjacent or is_numbered
    else:
        is_identifier = format == "vtt" and is_adjacent and is_apart
    return lines.pop(last).strip() if is_identifier else ""


def _caption(timing: re.Match[str], identifier: str, body: list[str], format: str) -> Caption:
    start, end, bracket, rest = timing.groups()
    blocks = (n for n in range(1, len(body)) if _BLOCK.match(body[n]) and not body[n - 1].strip())
    stop = next(blocks, len(body)) if format == "vtt" else len(body)
    # Text follows the times on their line in what Whisper's own programs print.
    text, settings = ([rest, *body[:stop]], "") if bracket == "]" else (body[:stop], rest.strip())
    lines = tuple(line.strip() for line in text if line.strip())
    notes = "\n".join(body[stop:]).strip()
    return Caption(seconds(start), seconds(end), lines, identifier, settings, notes)


def parse_captions(text: str, name: str) -> Captions | None:
    """The cues that have text, or `None` for plain text. `name` is for errors."""
    lines = re.split(r"\r*\n|\r", text.replace("\ufeff", "").rstrip("\x1a"))
    format = "vtt" if re.match(r"\s*WEBVTT\b", "\n".join(lines)) else "srt"
    timings = {n: found for n, line in enumerate(lines) if (found := _TIMING.match(line))}
    if not timings and format == "srt" and "-->" not in text:
        return None
    for number, line in enumerate(lines):
        if number not in timings and _BROKEN_TIMING.match(line):
            raise AudioError(
                f"{name}: line {number + 1}: cannot read the times in {line.strip()[:60]!r}; "
                "write them as 00:00:01,000 --> 00:00:02,000"
            )
    if not timings:
        return Captions(format, "", ()) if format == "vtt" else None
    head, *bodies = (lines[a + 1 : b] for a, b in pairwise([-1, *timings, len(lines)]))
    identifiers = [_take_identifier(head, format, is_numbered=True)]
    is_numbered = format == "srt" and bool(identifiers[0])
    identifiers += [_take_identifier(body, format, is_numbered) for body in bodies[:-1]]
    if format == "srt" and sum(bool(line.strip()) for line in head) > _LONGEST_TITLE:
        raise AudioError(
            f"{name}: line {min(timings) + 1} has a cue's times, but text comes before it; "
            "give either subtitles or plain text"
        )
    cues = [
        _caption(*each, format) for each in zip(timings.values(), identifiers, bodies, strict=True)
    ]
    # That map is for the old times.
    header = "\n".join(line for line in head if not line.startswith("X-TIMESTAMP-MAP")).strip()
    return Captions(format, header * (format == "vtt"), tuple(cue for cue in cues if cue.lines))
