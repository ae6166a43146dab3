"""Options that several commands share."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from speechenc.audio import RawEncoding
from speechenc.engines.threads.counts import Wait, configure_process
from speechenc.errors import UsageError
from speechenc.options import Attention

MODEL_HELP = (
    "A name from `speechenc models`, a GGUF file, a checkpoint folder or org/repo. "
    "Add :TYPE, such as :q8_0, to pick the weight type."
)


def option(section: str, spelling: str, help: str, **settings: Any) -> Any:
    """`spelling` is as the help shows it: the names, and then what stands for the value."""
    names = [word for word in spelling.split() if word.startswith("-")]
    value = " ".join(spelling.split()[len(names) :]) or None
    return Option(*names, metavar=value, help=help, rich_help_panel=section, **settings)


own, _output, _audio, _corpora, _running = (
    partial(option, section) for section in ("Options", "Output", "Audio", "Corpora", "Running")
)


def model_names() -> list[str]:
    """For shell completion. Where none of these fits, the shell offers files."""
    from speechenc.models.registry import CATALOGUE

    return [*CATALOGUE, *map(str, Path().glob("*.gguf"))]


ModelName = Annotated[str, own("-m --model MODEL", MODEL_HELP, autocompletion=model_names)]
AttentionChoice = Annotated[
    Attention, own("--attention", "For Qwen3-ASR: full ignores its 8 s windows.")
]
Quiet = Annotated[bool, _output("-q --quiet", "Show no progress, notes or warnings.")]
AsJson = Annotated[bool, _output("--json", "Print JSON.")]
CpuMask = Annotated[
    str | None, _running("--cpu-mask CPUS", "Linux: run only on these, as in 0-3,8 or 0xF.")
]
Waiting = Annotated[
    Wait | None,
    _running("--wait", "How idle threads wait.", show_default="spin briefly, then sleep"),
]


@dataclass(frozen=True, kw_only=True)
class AudioRun:
    """The options of every command that takes audio."""

    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT...", help="Audio or video files, folders, or - for a pipe."),
    ] = None
    output: Annotated[
        str | None,
        _output(
            "-o --output PATH",
            "A file, whose suffix sets the format, or a FOLDER/ with a file for each input.",
            show_default="standard output",
        ),
    ] = None
    overwrite: Annotated[
        bool,
        _output("--overwrite", "Replace results that were edited, or made with other settings."),
    ] = False
    plot: Annotated[
        Path | None, _output("--plot FILE.png", "Draw the audio above the model's frames.")
    ] = None
    timing: Annotated[bool, _output("--timing", "Show the time that each stage took.")] = False
    quiet: Quiet = False
    channel: Annotated[
        str, _audio("--channel N|mix|each", "One, counted from 0; their mix; or a result for each.")
    ] = "mix"
    offset: Annotated[
        float, _audio("--offset SECONDS", "Start here. Times stay those of the whole recording.")
    ] = 0
    duration: Annotated[float | None, _audio("--duration SECONDS", "Take only this much.")] = None
    chunk: Annotated[
        float | None, _audio("--chunk SECONDS", "The window for long audio; 0 means one pass.")
    ] = None
    raw: Annotated[
        RawEncoding | None, _audio("--raw ENCODING", "Read headerless PCM: s16le, f32le, mulaw...")
    ] = None
    rate: Annotated[int | None, _audio("--rate HZ", "The sample rate of --raw.")] = None
    channels: Annotated[
        int | None, _audio("--channels N", "The channels of --raw.", show_default="1")
    ] = None
    manifest: Annotated[
        str | None,
        _corpora("--manifest FILE", "In place of INPUT: paths, wav.scp, NeMo JSON lines or CSV."),
    ] = None
    jobs: Annotated[
        int | None, _corpora("-j --jobs N", "Workers, which share the weights and the threads.")
    ] = None
    shard: Annotated[
        str | None, _corpora("--shard I/N", "Take every Nth input, from number I (0 is the first).")
    ] = None
    scheduler: Annotated[
        str | None, _corpora("--scheduler ADDRESS", "Run on this Dask cluster.")
    ] = None
    device: Annotated[
        str, _running("-d --device NAME", "A name from `speechenc devices`, or rpc:HOST:PORT.")
    ] = "auto"
    threads: Annotated[
        list[str] | None,
        _running(
            "-t --threads [BACKEND=]N",
            "Repeat it for each backend.",
            show_default="the usable cores",
        ),
    ] = None
    cpu_mask: CpuMask = None
    wait: Waiting = None


def takes_audio(command: Callable[..., int], without: Collection[str] = ()) -> Callable[..., int]:
    """Give a command the options of `AudioRun`, which reach it as its first argument."""
    shared = {n: p for n, p in inspect.signature(AudioRun).parameters.items() if n not in without}
    _, *others = inspect.signature(command).parameters.values()

    def wrapper(**values: Any) -> int:
        configure_process(values["cpu_mask"], values["wait"])
        return command(AudioRun(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*(each.replace(kind=each.KEYWORD_ONLY) for each in others), *shared.values()]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
    return wrapper


takes_one_recording = partial(
    takes_audio, without=("inputs", "manifest", "jobs", "shard", "scheduler")
)


def shard_numbers(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise UsageError(f"--shard takes I/N, such as 0/8, not {text!r}")
    return int(index), int(count)
