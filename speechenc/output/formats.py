"""Which formats each task has, and the writer of each. A writer is imported only for its use."""

from functools import partial
from typing import Any, get_args

from speechenc.errors import UsageError
from speechenc.extras import require_extra
from speechenc.options import MAX_LINE_COUNT, MAX_LINE_WIDTH, CtcFormat, EmbeddingFormat, TextFormat
from speechenc.output.sink import Writer

TASKS = {
    "encode": (get_args(EmbeddingFormat), ("npy", "jsonl")),
    "ctc": (get_args(CtcFormat), ("txt", "txt")),
    "transcribe": (get_args(TextFormat), ("txt", "txt")),
    "align": (get_args(TextFormat), ("txt", "txt")),
}
"""For each `Model.TASK_stream`: its formats, and the defaults for a folder and for a stream."""
SUBTITLES = ("srt", "vtt")

_LINE_LIMITS = {"max_line_width": MAX_LINE_WIDTH, "max_line_count": MAX_LINE_COUNT}


def take_writing(format: str, options: dict[str, Any]) -> dict[str, Any]:
    """Remove the writers' options from a task's, and return those that shape this format."""
    words = options.pop("words", False)
    limits = {name: options.pop(name, usual) for name, usual in _LINE_LIMITS.items()}
    if format not in SUBTITLES:
        return {"words": words}
    if min(limits.values()) < 1:
        raise UsageError("the line width and line count of subtitles must be at least 1")
    return {"words": True, **limits}


def writer_for(task: str, format: str, writing: dict[str, Any], dtype: str | None) -> Writer:
    if format == "ark":
        from speechenc.output.ark import write_ark

        if dtype == "f16":
            raise UsageError("Kaldi has no 16-bit matrices; leave out --dtype, or use parquet")
        return write_ark
    if format == "parquet":
        require_extra("parquet", "parquet")
        from speechenc.output.parquet import write_embeddings, write_transcript

        return write_embeddings if task == "encode" else write_transcript
    if format in SUBTITLES:
        from speechenc.output.subtitles import write_srt, write_vtt

        limits = {name: writing[name] for name in _LINE_LIMITS}
        return partial(write_srt if format == "srt" else write_vtt, **limits)
    if task != "encode" and format in get_args(TextFormat):
        from speechenc.output.text_formats import text_writers

        return text_writers(writing["words"])[format]
    from speechenc.output.array_formats import ARRAY_WRITERS

    if writing["words"]:
        raise UsageError(f"{format} holds an array, not --words")
    return ARRAY_WRITERS[format]
