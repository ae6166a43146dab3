"""The commands that take audio."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Argument

from speechenc.cli.flags import (
    AttentionChoice,
    AudioRun,
    ModelName,
    model_names,
    option,
    own,
    takes_audio,
    takes_one_recording,
)
from speechenc.errors import UsageError
from speechenc.options import (
    DEFAULT_MODEL,
    DEFAULT_TRANSCRIBER,
    MAX_LINE_COUNT,
    MAX_LINE_WIDTH,
    CtcFormat,
    EmbeddingFormat,
    OutputType,
    Pool,
    TextFormat,
)

Words = Annotated[bool, own("--words", "Time each word; txt and tsv get a line per word.")]
LineWidth = Annotated[int, option("Subtitles", "--max-line-width N", "Columns in a line.", min=1)]
LineCount = Annotated[int, option("Subtitles", "--max-line-count N", "Lines in a cue.", min=1)]


def _format(choices: object, default: str = "txt") -> Any:
    text = f"{', '.join(get_args(choices))}."
    return own("-f --format FORMAT", text, show_default=f"the suffix of -o, or else {default}")


@takes_audio
def encode(
    options: AudioRun,
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[
        EmbeddingFormat | None, _format(EmbeddingFormat, "npy in a folder and jsonl in a pipe")
    ] = None,
    layer: Annotated[
        str,
        own("--layer LAYERS", "output, encoder, features, all, or blocks: 6 or 0,6,12 or 3-9."),
    ] = "output",
    pool: Annotated[Pool | None, own("--pool", "Reduce the frames to one vector.")] = None,
    dtype: Annotated[OutputType, own("--dtype", "The type of the values written.")] = "f32",
    attention: AttentionChoice = "windowed",
) -> int:
    """Turn speech into embeddings.

    speechenc encode talk.mp3 --layer 6 -o talk.npy
    speechenc encode recordings/ --layer all --pool mean -o layers.parquet
    """
    from speechenc.cli.running import Run

    settings = {"layer": layer, "pool": pool, "dtype": dtype, "attention": attention}
    run = Run(options, "encode", model, format, settings)
    if run.is_on_screen and format is None:
        from speechenc.cli.preview import write_summary

        run.corpus.write = write_summary
    return run()


@takes_audio
def ctc(
    options: AudioRun,
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[CtcFormat | None, _format(CtcFormat)] = None,
    words: Words = False,
    line_width: LineWidth = MAX_LINE_WIDTH,
    line_count: LineCount = MAX_LINE_COUNT,
) -> int:
    """Read text, word times or log-probabilities off a CTC head.

    speechenc ctc talk.mp3 --words
    speechenc ctc talk.mp3 -o log-probabilities.npz
    """
    from speechenc.cli.running import Run

    return Run(options, "ctc", model, format, _writing(words, line_width, line_count))()


@takes_audio
def transcribe(
    options: AudioRun,
    model: ModelName = DEFAULT_TRANSCRIBER,
    format: Annotated[TextFormat | None, _format(TextFormat)] = None,
    language: Annotated[
        str | None, own("-l --language CODE", "Such as de.", show_default="detected")
    ] = None,
    translate: Annotated[bool, own("--translate", "Write English, whatever is spoken.")] = False,
    prompt: Annotated[
        str | None, own("--prompt TEXT", "Names, spellings or context to follow.")
    ] = None,
    beam: Annotated[int, own("--beam N", "Keep this many hypotheses.")] = 1,
    words: Words = False,
    aligner: Annotated[
        str | None,
        own("--aligner MODEL", "The CTC model that times words.", autocompletion=model_names),
    ] = None,
    decoder: Annotated[
        str | None, own("--decoder FILE", "The language model for an mmproj file.")
    ] = None,
    attention: AttentionChoice = "windowed",
    line_width: LineWidth = MAX_LINE_WIDTH,
    line_count: LineCount = MAX_LINE_COUNT,
) -> int:
    """Write text or subtitles with a model's decoder.

    speechenc transcribe talk.mp3
    speechenc transcribe videos/ -f srt -o subtitles/
    """
    from speechenc.cli.running import Run

    settings = _writing(words, line_width, line_count)
    settings |= {"language": language, "translate": translate, "prompt": prompt, "beam": beam}
    settings |= {"aligner": aligner, "decoder": decoder, "attention": attention}
    return Run(options, "transcribe", model, format, settings)()


@takes_one_recording
def align(
    options: AudioRun,
    audio: Annotated[
        str, Argument(metavar="AUDIO", help="An audio or video file, or - for a pipe.")
    ],
    text_file: Annotated[
        str | None, Argument(metavar="TEXT_FILE", help="What is said in it, as UTF-8 text.")
    ] = None,
    model: ModelName = DEFAULT_MODEL,
    format: Annotated[TextFormat | None, _format(TextFormat)] = None,
    line_width: LineWidth = MAX_LINE_WIDTH,
    line_count: LineCount = MAX_LINE_COUNT,
) -> int:
    """Time every word of a known transcript.

    speechenc align talk.mp3 talk.txt -o talk.srt
    """
    from speechenc.align.forced import read_transcript
    from speechenc.cli.running import Run

    if text_file is None or Path(audio).is_dir():
        raise UsageError("align takes one recording and then its transcript")
    settings = _writing(True, line_width, line_count) | {"text": read_transcript(text_file)}
    run = Run(replace(options, inputs=[audio]), "align", model, format, settings)
    return run(also_reads=[Path(text_file)])


def _writing(words: bool, line_width: int, line_count: int) -> dict[str, Any]:
    return {"words": words, "max_line_width": line_width, "max_line_count": line_count}
