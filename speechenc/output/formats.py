"""The writer of each format. It is imported only for its use."""

from dataclasses import replace
from functools import partial

from speechenc.errors import UsageError
from speechenc.extras import require_extra
from speechenc.options import SUBTITLES, TEXT_FORMATS, Align, Encode, FormatOptions, Task, Vad
from speechenc.output.sink import Writer


def writer_for(task: Task, format: str, options: FormatOptions) -> Writer:
    if isinstance(task, Vad):
        from speechenc.output.region_formats import REGION_WRITERS

        return REGION_WRITERS[format]
    if format == "parquet":
        require_extra("parquet", "parquet")
        from speechenc.output.parquet import write_embeddings, write_transcript

        return write_embeddings if isinstance(task, Encode) else write_transcript
    if format in SUBTITLES:
        from speechenc.output.subtitles.writers import write_srt, write_vtt

        # `align` always times words, and was never asked for their tags.
        options = replace(options, words=False) if isinstance(task, Align) else options
        return partial(write_srt if format == "srt" else write_vtt, options=options)
    if format in TEXT_FORMATS and not isinstance(task, Encode):
        from speechenc.output.text_formats import text_writers

        return text_writers(options.words)[format]
    if options.words:
        raise UsageError(f"{format} holds an array, not --words")
    if format == "ark":
        from speechenc.output.ark import write_ark

        if isinstance(task, Encode) and task.dtype == "f16":
            raise UsageError("Kaldi has no 16-bit matrices; leave out --dtype, or use parquet")
        return write_ark
    from speechenc.output.array_formats import ARRAY_WRITERS

    return ARRAY_WRITERS[format]
