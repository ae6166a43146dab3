"""The commands that are about this machine."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from typer import Argument, Context

from speechenc.cli.flags import AsJson, CpuMask, Quiet, Waiting, model_names, option, own
from speechenc.cli.messages import note, print_error, show_notes
from speechenc.engines.threads.counts import configure_process
from speechenc.errors import UsageError

DEFAULT_MODEL, DEFAULT_SECONDS, LONGEST_SECONDS = "random:moonshine-base", 10, 3600

Format = Literal["table", "md", "csv", "json", "jsonl"]
Values = list[str] | None
_FOR_SAVED_REPORTS = ("audio", "compare", "output", "format", "plot", "quiet")


def _swept(spelling: str, help: str, default: str, **settings: Any) -> Any:
    return option("Swept", spelling, help, show_default=default, **settings)


def _refuse_run_options(context: Context) -> None:
    for flag in context.command.params:
        is_given = context.params[flag.name or ""] not in (flag.default, (), [])
        if is_given and flag.name not in _FOR_SAVED_REPORTS:
            raise UsageError(f"a saved report is shown as it is; leave out {flag.opts[-1]}")


def devices(
    remote: Annotated[
        Values, Argument(metavar="[rpc:HOST:PORT...]", help="Servers to list too.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what can run models here.

    speechenc devices
    """
    from speechenc.bench.hardware import describe_machine
    from speechenc.cli.bench_output import print_machine

    machine = describe_machine(tuple(remote or ()))
    if as_json:
        print(json.dumps(asdict(machine)))
    else:
        print_machine(machine)


def bench(
    context: Context,
    audio: Annotated[
        str | None,
        Argument(
            metavar="[AUDIO | REPORT.json]",
            help="A recording, in place of synthetic audio; or a saved report, in place of a run.",
        ),
    ] = None,
    models: Annotated[
        Values,
        _swept(
            "-m --model MODEL",
            "random:NAME needs no download.",
            DEFAULT_MODEL,
            autocompletion=model_names,
        ),
    ] = None,
    types: Annotated[Values, _swept("--type TYPE", "The weight type.", "the model's")] = None,
    device_names: Annotated[
        Values, _swept("-d --device NAME", "A name from `speechenc devices`.", "every local one")
    ] = None,
    threads: Annotated[
        Values, _swept("-t --threads [BACKEND=]N", "For all jobs together.", "the usable cores")
    ] = None,
    jobs: Annotated[Values, _swept("-j --jobs N", "Clips at once.", "1")] = None,
    seconds: Annotated[
        Values,
        _swept(
            "--seconds SECONDS",
            "The clip's length, to which AUDIO is cut or repeated.",
            f"{DEFAULT_SECONDS}, or all of AUDIO",
        ),
    ] = None,
    repetitions: Annotated[int, own("-r --repetitions N", "Timed runs.", min=1)] = 5,
    warm_up: Annotated[int, own("--warm-up N", "Untimed runs before those.", min=0)] = 1,
    tokens: Annotated[
        int, own("--tokens N", "Decoder steps, up to 256; 0 times no text.", min=0, max=256)
    ] = 32,
    no_check: Annotated[
        bool, own("--no-check", "Do not compare results with the CPU's at f32.")
    ] = False,
    profile: Annotated[bool, own("--profile", "Time each kind of operation.")] = False,
    compare: Annotated[
        list[Path] | None,
        own("--compare OTHER.json", "Show ratios to an earlier run of the same work."),
    ] = None,
    output: Annotated[
        Path | None, option("Output", "-o --output FILE", "Save it; the suffix sets the format.")
    ] = None,
    format: Annotated[
        Format | None, option("Output", "-f --format FORMAT", f"{', '.join(get_args(Format))}.")
    ] = None,
    plot: Annotated[Path | None, option("Output", "--plot FILE.png", "Draw the sweep.")] = None,
    quiet: Quiet = False,
    cpu_mask: CpuMask = None,
    wait: Waiting = None,
) -> int:
    """Time models on this machine.

    Every combination of -m, --type, -d, -t, -j and --seconds runs. Each takes a list, as in
    `1,2,4`, and whole numbers may be a range: `1-8`, `2-16+2` or `1-32*2`.

    speechenc bench -m random:whisper-base --type f16,q8_0 -t 1-4 -o here.json
    speechenc bench here.json -f md
    """
    configure_process(cpu_mask, wait)

    from speechenc.audio import SAMPLE_RATE
    from speechenc.bench import isolation, rows, sweep, trial
    from speechenc.bench.comparison import Baseline
    from speechenc.bench.hardware import describe_machine, gpu_advice
    from speechenc.bench.report import Report
    from speechenc.bench.saved_reports import is_report, read_report
    from speechenc.cli.bench_output import Output, progress

    show_notes(quiet)
    other, saved = (compare[0], compare[1:]) if compare else (None, [])
    saved += [Path(audio)] if audio and (saved or is_report(audio)) else []
    if len(saved) > 1:
        raise UsageError("bench compares two reports: REPORT.json --compare OTHER.json")
    baseline = Baseline(other) if other else None
    read = filter(None, [audio, other, *saved, *sweep.items(models or ())])
    destination = Output(format, output, plot, read)
    if saved:
        _refuse_run_options(context)
        report = read_report(saved[0])
        destination.show_saved(baseline.compared_report(report) if baseline else report, quiet)
        return 0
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
    method = trial.Method(repetitions, warm_up, tokens, profile, checks=not no_check)
    settings = asdict(method) | {
        "audio": audio and Path(audio).name,
        "cpu_mask": cpu_mask,
        "wait": wait,
        **(baseline.settings if baseline else {"compared_with": None}),
    }
    # Asking a GPU for its memory takes some of it, for as long as the process lives.
    report, status = Report(isolation.isolated(describe_machine), settings), 0
    try:
        with progress(len(plan), is_shown=not (quiet or destination.streams)) as announce:
            for row in rows.run_sweep(plan, method, recording, announce):
                report.rows.append(baseline.compared(row, settings["audio"]) if baseline else row)
                destination.row_done(report)
    except KeyboardInterrupt:
        status = 130
    if not report.rows:
        return status
    destination.finish(report, quiet)
    if not device_names and gpu_advice(report.machine):
        note("no GPU is in use; `speechenc devices` says why")
    if failures := [row.error for row in report.rows if row.error]:
        print_error(
            f"{len(failures)} of {len(plan)} configurations failed; the first: {failures[0]}"
        )
    return status or (1 if failures else 0)
