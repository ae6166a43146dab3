"""The commands that take audio."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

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

    settings = {"layer": layer, "pool": pool, "dtype": dtype, "attention": attention}
    run = Run(options, "encode", model, format, **settings)
    if run.is_on_screen and format is None:
        from speechenc.cli.summary import write_summary

        run.corpus.write = write_summary
    return run()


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

    lines = {"max_line_width": max_line_width, "max_line_count": max_line_count}
    return Run(options, "ctc", model, format, words=words, **lines)()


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

    wishes = {"language": language, "translate": translate, "prompt": prompt, "beam": beam}
    models = {"aligner": aligner, "decoder": decoder, "attention": attention}
    lines = {"max_line_width": max_line_width, "max_line_count": max_line_count}
    return Run(options, "transcribe", model, format, words=words, **wishes | models | lines)()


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

    if not options.inputs or len(options.inputs) != 2 or Path(options.inputs[0]).is_dir():
        raise UsageError("align takes one recording and then its transcript")
    audio, text_file = options.inputs
    lines = {"max_line_width": max_line_width, "max_line_count": max_line_count}
    options, text = replace(options, inputs=[audio]), read_transcript(text_file)
    return Run(options, "align", model, format, text=text, words=True, **lines)([Path(text_file)])
