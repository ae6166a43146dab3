"""Options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from speechenc.audio import RawEncoding
from speechenc.engines.threads import Wait, configure_process
from speechenc.errors import UsageError
from speechenc.tasks.choices import Attention

MODEL_HELP = (
    "A GGUF, a checkpoint folder, org/repo or a name from `models`; add :TYPE to requantise."
)

ModelName = Annotated[str, Option("-m", "--model", metavar="MODEL", help=MODEL_HELP)]
AttentionChoice = Annotated[
    Attention, Option(help="For Qwen3-ASR: full ignores its 8 s windows, as some runtimes do.")
]
Quiet = Annotated[bool, Option("-q", "--quiet", help="No progress or notes.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _audio(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, show_default=False, rich_help_panel="Audio")


def _corpus(help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, **settings, show_default=False, rich_help_panel="Corpora")


def _running(*names: str, **settings: Any) -> Any:
    return Option(*names, **settings, rich_help_panel="Running")


CpuMask = Annotated[
    str | None, _running(metavar="CPUS", help="Run only on these processors: 0-3,8 or 0xF.")
]
Waiting = Annotated[
    Wait | None, _running(help="How idle threads wait.", show_default="spin briefly, then sleep")
]


@dataclass(frozen=True, kw_only=True)
class AudioRun:
    """The options of every command that takes audio."""

    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="INPUT...",
            help="Audio or video files, folders of them, or - for standard input.",
            show_default=False,
        ),
    ] = None
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="PATH",
            help="A file, whose suffix sets the format, or a FOLDER/.",
        ),
    ] = None
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw the audio above the model's frames.")
    ] = None
    channel: Annotated[
        str, _audio("N|mix|each", "One, from 0; their mix (default); or a result for each.")
    ] = "mix"
    offset: Annotated[
        float, _audio("S", "Start here. Times stay those of the whole recording.")
    ] = 0
    duration: Annotated[float | None, _audio("S", "Take this many seconds.")] = None
    chunk: Annotated[float | None, _audio("S", "The window for long audio; 0 means one pass.")] = (
        None
    )
    raw: Annotated[
        RawEncoding | None, _audio("FORMAT", "Headerless PCM: s16le, f32le, mulaw...")
    ] = None
    rate: Annotated[int | None, _audio("HZ", "The sample rate of --raw.")] = None
    channels: Annotated[int | None, _audio("N", "The channels of --raw (default 1).")] = None
    manifest: Annotated[
        str | None,
        _corpus("The inputs: a list of paths, wav.scp, NeMo JSON lines or CSV.", metavar="FILE"),
    ] = None
    overwrite: Annotated[
        bool, _corpus("Replace results of other inputs or settings, and edits.", "--overwrite")
    ] = False
    jobs: Annotated[
        int | None,
        _corpus("Workers, which share the weights and the threads.", "-j", "--jobs", metavar="N"),
    ] = None
    shard: Annotated[
        str | None, _corpus("Take every Nth input, beginning with I, from 0.", metavar="I/N")
    ] = None
    scheduler: Annotated[str | None, _corpus("Run on this Dask cluster.", metavar="ADDRESS")] = None
    device: Annotated[
        str,
        _running(
            "-d", "--device", metavar="NAME", help="auto, one of `devices`, or rpc:HOST:PORT."
        ),
    ] = "auto"
    threads: Annotated[
        list[str] | None,
        _running(
            "-t",
            "--threads",
            metavar="[BACKEND=]N",
            help="Threads; repeat it per backend.",
            show_default="the usable cores",
        ),
    ] = None
    cpu_mask: CpuMask = None
    wait: Waiting = None
    timing: Annotated[
        bool, _running("--timing", help="Print the time per stage on standard error.")
    ] = False
    quiet: Quiet = False


def takes_audio(command: Callable[..., int]) -> Callable[..., int]:
    """Give a command the options of `AudioRun`, which reach it as its first argument."""
    shared = inspect.signature(AudioRun).parameters
    own = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(command).parameters.values()]

    def wrapper(**values: Any) -> int:
        configure_process(values["cpu_mask"], values["wait"])
        return command(AudioRun(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*own[1:], *shared.values()]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    return wrapper


def shard_numbers(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise UsageError(f"--shard takes I/N, such as 0/8, not {text!r}")
    return int(index), int(count)
