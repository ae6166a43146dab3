"""Which of a manifest's columns is which, by their names."""

import re
from dataclasses import dataclass
from typing import Any

_NAMES = {
    "path": (
        *("audio_filepath", "path", "audio_path", "file_path", "filepath", "wav_filename"),
        *("wav_path", "audio", "wav", "file", "file_name", "filename"),
    ),
    "id": ("id", "utt_id", "utterance_id", "utt", "key"),
    "text": ("text", "transcript", "transcription", "sentence", "src_text", "tgt_text"),
    "offset": ("offset", "start", "begin"),
    "end": ("end", "stop"),
    "duration": ("duration",),
}
"""What a column or a key may be called. Of several, the first counts."""
_TRANSLATIONS = ("translation", "tgt_text")
TIMES = ("offset", "end", "duration")

_BOUNDS = "offset|onset|start|begin|end|stop"
_TIME = re.compile(rf"({_BOUNDS}|duration)(?:_?time)?(?:_s|_?sec(?:ond)?s?|_?(ms|msec))?")
_COUNTED = re.compile(rf"(?:{_BOUNDS})_?(?:sample|frame)s?|(?:sample|frame)s?_?(?:{_BOUNDS})")


@dataclass(frozen=True)
class Layout:
    places: dict[str, int]
    """Of the known fields."""
    milliseconds: frozenset[str]
    """Those of them that are not in seconds."""
    others: dict[str, int]
    """Of the other columns, by their names."""
    counted: str | None
    """A column that would cut segments, were it not in samples or frames."""

    def row(self, cells: list[Any]) -> dict[str, Any]:
        row = {field: cells[place] for field, place in self.places.items()}
        return row | {"columns": {name: cells[place] for name, place in self.others.items()}}


def layout_of(names: list[str], translates: bool = False) -> Layout:
    """If the run `translates`, a translation is the reference."""
    plain = [re.sub(r"[\s()\[\]-]+", "_", name.strip(" \t\n)]").lower()) for name in names]
    times = [_TIME.fullmatch(name) for name in plain]
    stems = [time[1] if time else name for time, name in zip(times, plain, strict=True)]
    wanted = _NAMES | {"text": _TRANSLATIONS + _NAMES["text"]} if translates else dict(_NAMES)
    if "onset" in stems and not {"start", "begin"} & set(stems):  # As sound events are listed.
        wanted |= {"offset": ("onset",), "end": (*_NAMES["end"], "offset")}
    places = {
        field: spelled.index(name)
        for field, choices in wanted.items()
        for spelled in (stems, plain)  # A bare name counts before one with a unit.
        for name in reversed(choices)
        if name in spelled
    }
    if "onset" not in stems and {"offset", "duration"} <= set(plain) and "end" not in plain:
        places.pop("end", None)  # NeMo's pair is complete, so this tells of something else.
    if "offset" not in places and "end" in places and plain[places["end"]] != "end":
        del places["end"]
    others: dict[str, int] = {}
    for place, name in enumerate(map(str.strip, names)):
        if name and place not in places.values():
            others[f"{name}.{place}" if name in others else name] = place
    milliseconds = (f for f, place in places.items() if (time := times[place]) and time[2])
    counted = (name for name, place in others.items() if _COUNTED.fullmatch(plain[place]))
    is_cut = "offset" in places or "end" in places
    return Layout(places, frozenset(milliseconds), others, None if is_cut else next(counted, None))
