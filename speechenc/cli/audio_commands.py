"""The commands that take audio."""

from dataclasses import replace
from functools import partial
from typing import Annotated, get_args

from typer import Option

from speechenc.cli.options import AttentionChoice, AudioRun, ModelName, takes_audio
from speechenc.tasks.choices import (
    DEFAULT_MODEL,
    DEFAULT_TRANSCRIBER,
    CtcFormat,
    EmbeddingFormat,
    OutputType,
    Pool,
    TextFormat,
)

_FORMAT = Option("-f", "--format", help="In place of the one that the suffix of -o sets.")
Words = Annotated[bool, Option("--words", help="Time each word; txt and tsv get a line per word.")]
LineWidth = Annotated[int, Option(min=1, metavar="N", help="Characters in a subtitle line.")]
LineCount = Annotated[int, Option(min=1, metavar="N", help="Lines in a subtitle.")]


@takes_audio
def encode(
    options: AudioRun,
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[EmbeddingFormat | None, _FORMAT] = None,
    layer: Annotated[
        str,
        Option(metavar="LAYERS", help="output, encoder, features, or blocks: 6 0,6,12 3-9 all."),
    ] = "output",
    pool: Annotated[Pool | None, Option(help="Reduce the frames to one vector.")] = None,
    dtype: Annotated[OutputType, Option(help="The type of the values written.")] = "f32",
    attention: AttentionChoice = "windowed",
) -> int:
    """Turn speech into embeddings."""
    from speechenc.cli.running import Run
    from speechenc.tasks.writers.arrays import ARRAY_WRITERS

    run = Run(options, format, get_args(EmbeddingFormat), ("npy", "jsonl"))
    write = ARRAY_WRITERS[run.plan.format]
    if run.is_on_screen and format is None:
        from speechenc.cli.summary import write_summary

        write = write_summary
    task = run.load(model, attention).encode_stream
    return run(partial(task, layer=layer, pool=pool, dtype=dtype), write)


@takes_audio
def ctc(
    options: AudioRun,
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[CtcFormat | None, _FORMAT] = None,
    words: Words = False,
    max_line_width: LineWidth = 42,
    max_line_count: LineCount = 2,
) -> int:
    """Read text, word times or log-probabilities (npy, npz) off a CTC head."""
    from speechenc.cli.running import Run
    from speechenc.errors import UsageError
    from speechenc.tasks.writers.arrays import ARRAY_WRITERS
    from speechenc.tasks.writers.text import text_writers

    run = Run(options, format, get_args(CtcFormat), ("txt", "txt"))
    writers, chosen = text_writers(words, max_line_width, max_line_count), run.plan.format
    if words and chosen not in writers:
        raise UsageError(f"{chosen} holds log-probabilities, not --words")
    return run(run.load(model).ctc_stream, (ARRAY_WRITERS | writers)[chosen], plots_ctc=True)


@takes_audio
def transcribe(
    options: AudioRun,
    model: ModelName = DEFAULT_TRANSCRIBER,
    format: Annotated[TextFormat | None, _FORMAT] = None,
    language: Annotated[
        str | None,
        Option("-l", "--language", metavar="CODE", help="Such as de. By default it is detected."),
    ] = None,
    translate: Annotated[
        bool, Option("--translate", help="Write English, whatever is spoken.")
    ] = False,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="Names, spellings or context to follow.")
    ] = None,
    beam: Annotated[int, Option(metavar="N", help="Keep this many hypotheses.")] = 1,
    words: Words = False,
    aligner: Annotated[
        str | None, Option(metavar="MODEL", help="The CTC model that times words.")
    ] = None,
    decoder: Annotated[
        str | None, Option(metavar="FILE", help="The language model for an mmproj file.")
    ] = None,
    max_line_width: LineWidth = 42,
    max_line_count: LineCount = 2,
    attention: AttentionChoice = "windowed",
) -> int:
    """Write text or subtitles with a model's decoder."""
    from speechenc.cli.running import Run
    from speechenc.tasks.writers.text import text_writers

    run = Run(options, format, get_args(TextFormat), ("txt", "txt"))
    task = partial(
        run.load(model, attention, decoder).transcribe_stream,
        language=language,
        translate=translate,
        prompt=prompt,
        beam=beam,
        words=words or run.plan.format in ("srt", "vtt", "ctm"),
        aligner=aligner,
    )
    return run(task, text_writers(words, max_line_width, max_line_count)[run.plan.format])


@takes_audio
def align(
    options: AudioRun,
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[TextFormat | None, _FORMAT] = None,
    max_line_width: LineWidth = 42,
    max_line_count: LineCount = 2,
) -> int:
    """Time every word of a known transcript. The inputs are AUDIO and then TEXT_FILE."""
    from speechenc.cli.running import Run
    from speechenc.errors import UsageError
    from speechenc.tasks.alignment import read_transcript
    from speechenc.tasks.writers.text import text_writers

    if len(options.inputs) != 2:
        raise UsageError("align takes one recording and then its transcript")
    audio, text_file = options.inputs
    run = Run(replace(options, inputs=[audio]), format, get_args(TextFormat), ("txt", "txt"))
    text, aligner = read_transcript(text_file), run.load(model, also_read=[text_file])
    write = text_writers(True, max_line_width, max_line_count)[run.plan.format]
    return run(
        lambda path, **reading: iter([aligner.align(path, text, **reading)]), write, plots_ctc=True
    )
