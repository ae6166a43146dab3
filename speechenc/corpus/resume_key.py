"""The settings that a recorded result belongs to. They must spell as they did in every release."""

from typing import Any

from speechenc.options import SUBTITLES, FormatOptions, LoadOptions, Task

KEYED = (
    *("attention", "decoder"),
    *("sample_rate", "raw", "channels", "track", "channel", "offset", "duration", "chunk"),
    *("live", "partial"),
    *("layer", "pool", "dtype"),
    *("language", "translate", "prompt", "beam", "words", "aligner", "text"),
    *("vad", "threshold", "min_speech", "max_speech", "min_silence", "speech_pad"),
    *("format", "max_line_width", "max_line_count"),
)
"""The options that shape a result. `None` and `False` are left out of a key, so one that is added
with such a default leaves the keys of earlier runs as they were."""


def settings_of(task: Task, load: LoadOptions, formatting: FormatOptions) -> dict[str, str]:
    """All that shapes a result beside the weights, the same however it was spelled."""
    values = vars(load) | vars(formatting) | vars(task)
    if formatting.format in SUBTITLES:
        is_tagged = formatting.words and formatting.format == "vtt" and task.name != "align"
        values["words"] = "tagged" if is_tagged else True
    else:
        del values["max_line_width"], values["max_line_count"]
    keyed = {name: values.get(name) for name in KEYED} | {"task": task.name}
    return {
        name: _spelled(value)
        for name, value in sorted(keyed.items())
        if value is not None and value is not False
    }


def former_settings(settings: dict[str, str]) -> dict[str, str] | None:
    """Those that 0.1.0 recorded for the same command, if others. It wrote no word tags."""
    return settings | {"words": "True"} if settings.get("words") == "tagged" else None


def _spelled(value: Any) -> str:
    if isinstance(value, list | tuple | range):
        return ",".join(map(_spelled, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
