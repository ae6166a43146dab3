"""The commands that take audio."""

from functools import partial
from typing import Annotated, get_args

from typer import Option

from speechenc.cli.options import AttentionChoice, AudioRun, ModelName, takes_audio
from speechenc.tasks.choices import DEFAULT_MODEL, CtcFormat, EmbeddingFormat, OutputType, Pool

_FORMAT = Option("-f", "--format", help="In place of the one that the suffix of -o sets.")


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
    words: Annotated[
        bool, Option("--words", help="A line per word, with times, in txt and tsv.")
    ] = False,
) -> int:
    """Read text, word times or log-probabilities (npy, npz) off a CTC head."""
    from speechenc.cli.running import Run
    from speechenc.errors import UsageError
    from speechenc.tasks.writers.arrays import ARRAY_WRITERS
    from speechenc.tasks.writers.text import text_writers

    run = Run(options, format, get_args(CtcFormat), ("txt", "txt"))
    writers, chosen = text_writers(words), run.plan.format
    if words and chosen not in writers:
        raise UsageError(f"{chosen} holds log-probabilities, not --words")
    return run(run.load(model).ctc_stream, (ARRAY_WRITERS | writers)[chosen], plots_ctc=True)
