"""Reading the file that `align` is given."""

import json
import os
from pathlib import Path

from speechenc.errors import AudioError
from speechenc.text.captions import parse_captions

_OTHER_SUBTITLES = (".ass", ".dfxp", ".lrc", ".sbv", ".scc", ".smi", ".ssa", ".sub", ".ttml")


def read_transcript(path: str | os.PathLike[str]) -> str:
    """Plain text, SRT or WebVTT. What is wrong with it is found here, before a model loads."""
    try:
        return transcript_of(Path(path).read_bytes(), path)
    except OSError as error:
        raise AudioError(f"{path}: cannot read the transcript: {error.strerror}") from error


def transcript_of(data: bytes, path: str | os.PathLike[str]) -> str:
    """The same, for the contents of a file of that name."""
    if (suffix := Path(path).suffix.lower()) in _OTHER_SUBTITLES:
        raise AudioError(f"{path}: of subtitles, only SRT and WebVTT are read; convert it to one")
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, 16 or 32, of any text.
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AudioError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from error
    if "\0" in text:
        raise AudioError(f"{path}: not plain text; save the transcript as UTF-8")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    captions = parse_captions(text, os.fspath(path))
    if not text.strip() or (captions and not captions.cues):
        raise AudioError(f"{path}: the transcript is empty")
    if suffix in (".srt", ".vtt") and not captions:
        raise AudioError(f"{path}: it has no cue's times; if it is plain text, name it .txt")
    return text
