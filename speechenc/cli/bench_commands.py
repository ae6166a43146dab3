"""The commands that are about this machine."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from speechenc.cli.messages import note, print_error, show_notes
from speechenc.cli.options import AsJson, CpuMask, Quiet, Waiting
from speechenc.engines.threads import configure_process
from speechenc.errors import UsageError

DEFAULT_MODEL, DEFAULT_SECONDS, LONGEST_SECONDS = "random:moonshine-base", 10, 3600

Format = Literal["table", "md", "csv", "json", "jsonl"]


def _swept(metavar: str, help: str, default: str, *names: str) -> Any:
    panel = "Swept: lists such as 1,2,4, and ranges such as 1-8, 2-16+2 or 1-32*2"
    return Option(*names, metavar=metavar, help=help, show_default=default, rich_help_panel=panel)


def devices(
    remote: Annotated[
        list[str] | None,
        Argument(metavar="rpc:HOST:PORT...", help="Servers to list too.", show_default=False),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what can run models here."""
    from speechenc.cli.bench_output import print_machine
    from speechenc.tasks.hardware import describe_machine

    machine = describe_machine(tuple(remote or ()))
    if as_json:
        print(json.dumps(asdict(machine)))
    else:
        print_machine(machine)


def bench(
    audio: Annotated[
        str | None,
        Argument(metavar="AUDIO", help="In place of synthetic audio.", show_default=False),
    ] = None,
    models: Annotated[
        list[str] | None,
        _swept("MODEL", "random:NAME needs no download.", DEFAULT_MODEL, "-m", "--model"),
    ] = None,
    types: Annotated[
        list[str] | None, _swept("TYPE", "Of the weights.", "the model's", "--type")
    ] = None,
    device_names: Annotated[
        list[str] | None, _swept("NAME", "From `devices`.", "all local ones", "-d", "--device")
    ] = None,
    threads: Annotated[
        list[str] | None,
        _swept("[BACKEND=]N", "For all jobs.", "the usable cores", "-t", "--threads"),
    ] = None,
    jobs: Annotated[list[str] | None, _swept("N", "Clips at once.", "1", "-j", "--jobs")] = None,
    seconds: Annotated[
        list[str] | None,
        _swept("S", "Of a clip.", f"{DEFAULT_SECONDS}, or all of AUDIO", "--seconds"),
    ] = None,
    repetitions: Annotated[
        int, Option("-r", "--repetitions", min=1, metavar="N", help="Timed runs.")
    ] = 5,
    warm_up: Annotated[int, Option(min=0, metavar="N", help="Runs before those.")] = 1,
    tokens: Annotated[
        int, Option(min=0, max=256, metavar="N", help="For the decoder; 0 leaves it out.")
    ] = 32,
    check: Annotated[bool, Option(help="Compare results with the CPU's at f32.")] = True,
    profile: Annotated[bool, Option("--profile", help="Time each kind of operation.")] = False,
    compare: Annotated[
        Path | None, Option(metavar="OTHER.json", help="Show ratios to an earlier run.")
    ] = None,
    format: Annotated[
        Format | None, Option(metavar="FORMAT", help="table, md, csv, json or jsonl.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="FILE", help="Save it in its suffix's format."),
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the sweep.")] = None,
    cpu_mask: CpuMask = None,
    wait: Waiting = None,
    quiet: Quiet = False,
) -> int:
    """Time models on this machine, over every combination of settings."""
    configure_process(cpu_mask, wait)

    from speechenc.audio import SAMPLE_RATE
    from speechenc.cli.bench_output import Output, progress
    from speechenc.tasks.bench import isolation, records, rows, sweep, trial
    from speechenc.tasks.bench.comparison import Baseline
    from speechenc.tasks.hardware import describe_machine, gpu_advice

    show_notes(quiet)
    destination = Output(format, output, plot, [audio, compare, *sweep.items(models or ())])
    baseline = Baseline(compare) if compare else None
    recording = rows.read_recording(audio) if audio else None
    whole = DEFAULT_SECONDS if recording is None else len(recording) / SAMPLE_RATE
    lengths = sweep.numbers("--seconds", seconds or (), whole=False) or [whole]
    if max(lengths) > LONGEST_SECONDS:
        raise UsageError(f"a clip may last {LONGEST_SECONDS} s at most; give less --seconds")
    plan = sweep.plan(
        models or [DEFAULT_MODEL],
        types or (),
        device_names or (),
        threads or (),
        jobs or ["1"],
        lengths,
    )
    method = trial.Method(repetitions, warm_up, tokens, profile, check)
    settings = asdict(method) | {
        "audio": audio and Path(audio).name,
        "cpu_mask": cpu_mask,
        "wait": wait,
        "compared_with": baseline and baseline.processor,
    }
    # Asking a GPU for its memory takes some of it, for as long as the process lives.
    report, status = records.Report(isolation.isolated(describe_machine), settings), 0
    try:
        with progress(len(plan), is_shown=not (quiet or destination.streams)) as announce:
            for row in rows.run_sweep(plan, method, recording, announce):
                report.rows.append(baseline.compared(row) if baseline else row)
                destination.row_done(report)
    except KeyboardInterrupt:
        status = 130
    if not report.rows:
        return status
    destination.finish(report, quiet)
    if not device_names and (advice := gpu_advice(report.machine)):
        for line in advice.splitlines():
            note(line)
    if failures := [row.error for row in report.rows if row.error]:
        print_error(
            f"{len(failures)} of {len(plan)} configurations failed; the first: {failures[0]}"
        )
    return status or (1 if failures else 0)
