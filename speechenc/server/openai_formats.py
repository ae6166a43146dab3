"""Transcripts as OpenAI's `json`, `verbose_json` and server-sent events."""

import math
import zlib
from collections.abc import Iterator
from typing import Any

from speechenc.iso639 import find_language
from speechenc.output.sink import Sink, json_bytes, utf8
from speechenc.results import Segment, Transcript
from speechenc.server.fields import Transcription
from speechenc.spacing import space_between


def _usage(whole: Transcript) -> dict[str, Any]:
    return {"usage": {"type": "duration", "seconds": math.ceil(round(whole.duration, 3))}}


def _text(whole: Transcript) -> dict[str, Any]:
    heard = [whole.language, *(segment.language for segment in whole.segments)]
    codes = dict.fromkeys(filter(None, heard))
    return {"text": whole.text, "languages": [{"code": code} for code in codes]}


def write_json(sink: Sink, pieces: Iterator[Transcript]) -> None:
    whole = Transcript.join(pieces)
    sink.file.write(json_bytes(_text(whole) | _usage(whole)))


def _segment(number: int, segment: Segment, before: str) -> dict[str, Any]:
    """Its text has its leading space, so that clients can join segments as they are."""
    data = utf8(segment.text)
    return {
        "id": number,
        "seek": 0,
        "start": segment.start,
        "end": segment.end,
        "text": space_between(before or segment.text, segment.text) + segment.text,
        "tokens": [],
        "temperature": 0.0,
        "avg_logprob": segment.avg_logprob or 0.0,
        "compression_ratio": len(data) / len(zlib.compress(data)),
        "no_speech_prob": segment.no_speech_prob or 0.0,
    }


def write_verbose_json(
    sink: Sink, pieces: Iterator[Transcript], asked: Transcription, translate: bool
) -> None:
    whole, kinds = Transcript.join(pieces), asked.timestamp_granularities or ["segment"]
    code = "en" if translate else whole.language or asked.language or "unknown"
    language = find_language(code)
    fields: dict[str, Any] = {
        "task": "translate" if translate else "transcribe",
        "language": language.name.lower() if language else code,
        "duration": round(whole.start + whole.duration, 7),
        "text": whole.text,
    }
    if "segment" in kinds:
        texts = ["", *(segment.text for segment in whole.segments)]
        fields["segments"] = [_segment(n, each, texts[n]) for n, each in enumerate(whole.segments)]
    if "word" in kinds:
        fields["words"] = [{"word": w.word, "start": w.start, "end": w.end} for w in whole.words]
    sink.file.write(json_bytes(fields | _usage(whole)))


def events(pieces: Iterator[Transcript]) -> Iterator[dict[str, Any]]:
    """A delta for each segment, and then the whole text, which the deltas add up to."""
    parts, last = [], ""
    for piece in pieces:
        parts.append(piece)
        for text in filter(None, (segment.text for segment in piece.segments)):
            yield {"type": "transcript.text.delta", "delta": space_between(last, text) + text}
            last = text
    yield {"type": "transcript.text.done", **_text(Transcript.join(parts))}
