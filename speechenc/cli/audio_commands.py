"""The commands that take audio."""

import sys
from typing import Annotated, get_args

from typer import Option

from speechenc.cli.options import (
    AttentionChoice,
    Device,
    Inputs,
    ModelName,
    Output,
    Quiet,
    Threads,
    Timing,
)
from speechenc.tasks.choices import DEFAULT_MODEL, CtcFormat, EmbeddingFormat, OutputType, Pool

_FORMAT = Option("-f", "--format", help="In place of the one that the suffix of -o sets.")


def encode(
    inputs: Inputs,
    model: ModelName = DEFAULT_MODEL,
    output: Output = None,
    format: Annotated[EmbeddingFormat | None, _FORMAT] = None,
    layer: Annotated[
        str,
        Option(metavar="LAYERS", help="output, encoder, features, or blocks: 6 0,6,12 3-9 all."),
    ] = "output",
    pool: Annotated[Pool | None, Option(help="Reduce the frames to one vector.")] = None,
    dtype: Annotated[OutputType, Option(help="The type of the values written.")] = "f32",
    attention: AttentionChoice = "windowed",
    device: Device = "auto",
    threads: Threads = None,
    timing: Timing = False,
    quiet: Quiet = False,
) -> int:
    """Turn speech into embeddings."""
    from speechenc.cli.running import Run
    from speechenc.tasks.jobs import plan_jobs
    from speechenc.tasks.writers.arrays import ARRAY_WRITERS

    plan = plan_jobs(inputs, output, format, get_args(EmbeddingFormat), ("npy", "jsonl"))
    run = Run(plan, model, device, threads, timing, quiet, attention)
    write = ARRAY_WRITERS[plan.format]
    if plan.uses_standard_output and format is None and sys.stdout.isatty():
        from speechenc.cli.summary import write_summary

        write = write_summary
    return run(
        lambda path: run.model.encode_stream(path, layer=layer, pool=pool, dtype=dtype), write
    )


def ctc(
    inputs: Inputs,
    model: ModelName = DEFAULT_MODEL,
    output: Output = None,
    format: Annotated[CtcFormat | None, _FORMAT] = None,
    words: Annotated[
        bool, Option("--words", help="A line per word, with times, in txt and tsv.")
    ] = False,
    device: Device = "auto",
    threads: Threads = None,
    timing: Timing = False,
    quiet: Quiet = False,
) -> int:
    """Read text, word times or log-probabilities (npy, npz) off a CTC head."""
    from speechenc.cli.running import Run
    from speechenc.errors import UsageError
    from speechenc.tasks.jobs import plan_jobs
    from speechenc.tasks.writers.arrays import ARRAY_WRITERS
    from speechenc.tasks.writers.text import text_writers

    plan = plan_jobs(inputs, output, format, get_args(CtcFormat), ("txt", "txt"))
    writers = text_writers(words)
    if words and plan.format not in writers:
        raise UsageError(f"{plan.format} holds log-probabilities, not --words")
    run = Run(plan, model, device, threads, timing, quiet)
    return run(run.model.ctc_stream, (ARRAY_WRITERS | writers)[plan.format])
