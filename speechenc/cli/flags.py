"""How options are spelled and explained on the command line.

Their types and defaults are those of `speechenc.options`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from speechenc.engines.threads.counts import Wait, configure_process, parse_threads
from speechenc.errors import UsageError
from speechenc.options import FormatOptions, LoadOptions, RunOptions, Task
from speechenc.system import with_wildcards_expanded

MODEL_HELP = (
    "A name from `speechenc models`, a GGUF file, a checkpoint folder or org/repo. "
    "Add :TYPE, such as :q8_0, to pick the weight type."
)


@dataclass(frozen=True, kw_only=True)
class ProcessOptions:
    """What only a command has: what it shows, and how its process runs."""

    plot: Path | None = None
    timing: bool = False
    quiet: bool = False
    cpu_mask: str | None = None
    wait: Wait | None = None


def option(section: str, spelling: str, help: str, **settings: Any) -> Any:
    """A flag. `spelling` is as the help shows it: the names, and then what stands for the value."""
    names = [word for word in spelling.split() if word.startswith("-")]
    value = " ".join(spelling.split()[len(names) :]) or None
    return Option(*names, metavar=value, help=help, rich_help_panel=section, **settings)


own, _subtitles, _output, _audio, _corpora, _running = (
    partial(option, section)
    for section in ("Options", "Subtitles", "Output", "Audio", "Corpora", "Running")
)


def model_names() -> list[str]:
    """The names that a shell completes. Where none of these fits, it offers files."""
    from speechenc.models.registry import CATALOGUE

    return [*CATALOGUE, *map(str, Path().glob("*.gguf"))]


_FLAGS = {
    "inputs": Argument(metavar="INPUT...", help="Audio or video files, folders, or - for a pipe."),
    "layer": own(
        "--layer LAYERS", "output, encoder, features, all, or blocks: 6, -1, 0,6,12 or 3-9."
    ),
    "pool": own("--pool", "Reduce the frames to one vector."),
    "dtype": own("--dtype", "The type of the values written."),
    "language": own("-l --language CODE", "Such as de.", show_default="detected"),
    "translate": own("--translate", "Write English, whatever is spoken."),
    "prompt": own("--prompt TEXT", "Names, spellings or context to follow."),
    "beam": own("--beam N", "Keep this many hypotheses."),
    "words": own("--words", "Time each word; txt and tsv get a line per word."),
    "aligner": own(
        "--aligner MODEL", "The CTC model that times words.", autocompletion=model_names
    ),
    "vad": own(
        "--vad MODEL",
        "Transcribe only what this detector calls speech.",
        autocompletion=model_names,
    ),
    "threshold": own("--threshold P", "Speech begins at this probability."),
    "min_speech": own("--min-speech SECONDS", "Drop shorter regions."),
    "max_speech": own("--max-speech SECONDS", "Cut longer regions, at a pause if there is one."),
    "min_silence": own("--min-silence SECONDS", "Bridge shorter gaps."),
    "speech_pad": own("--speech-pad SECONDS", "Widen each region on both sides."),
    "decoder": own("--decoder FILE", "The language model for an mmproj file."),
    "attention": own("--attention", "For Qwen3-ASR: full ignores its 8 s windows."),
    "max_line_width": _subtitles("--max-line-width N", "Columns in a line.", min=1),
    "max_line_count": _subtitles("--max-line-count N", "Lines in a cue.", min=1),
    "output": _output(
        "-o --output PATH",
        "A file, whose suffix sets the format, or a FOLDER/ with a file for each input. "
        "Repeat it for several formats from one run.",
        show_default="standard output",
    ),
    "overwrite": _output(
        "--overwrite",
        "Replace results that were edited, made with other settings, or that this run lacks. "
        "A named file of one result is replaced without it, unless it is write-protected.",
    ),
    "plot": _output("--plot FILE.png", "Draw the audio above the model's frames."),
    "timing": _output("--timing", "Show the time that each stage took."),
    "quiet": _output("-q --quiet", "Show no progress, notes or warnings."),
    "track": _audio(
        "--track N|LANGUAGE",
        "An audio track, counted from 0, or the one in a language.",
        show_default="the one in --language, or else the file's default",
    ),
    "channel": _audio(
        "--channel N|mix|each",
        "One, counted from 0; their mix; or each, as a dialogue or a result apiece.",
    ),
    "offset": _audio("--offset SECONDS", "Start here. Times stay those of the whole recording."),
    "duration": _audio("--duration SECONDS", "Take only this much."),
    "chunk": _audio("--chunk SECONDS", "The window for long audio; 0 means one pass."),
    "live": _audio(
        "--live/--no-live", "Write a line at each pause, or not. By default, a pipe's pace decides."
    ),
    "partial": _audio("--partial", "With live jsonl: also write the text so far, as not final."),
    "raw": _audio("--raw ENCODING", "Read headerless PCM: s16le, f32le, mulaw..."),
    "sample_rate": _audio("--rate HZ", "The sample rate of --raw."),
    "channels": _audio("--channels N", "The channels of --raw.", show_default="1"),
    "manifest": _corpora(
        "--manifest FILE", "In place of INPUT: paths, CSV, or that of Kaldi, NeMo, lhotse, fairseq."
    ),
    "workers": _corpora("-j --jobs N", "Workers, which share the weights and the threads."),
    "shard": _corpora("--shard I/N", "Take every Nth input, from number I (0 is the first)."),
    "scheduler": _corpora("--scheduler ADDRESS", "Run on this Dask cluster."),
    "device": _running("-d --device NAME", "A name from `speechenc devices`, or rpc:HOST:PORT."),
    "threads": _running(
        "-t --threads [BACKEND=]N", "Repeat it for each backend.", show_default="the usable cores"
    ),
    "cpu_mask": _running("--cpu-mask CPUS", "Linux: run only on these, as in 0-3,8 or 0xF."),
    "wait": _running("--wait", "How idle threads wait.", show_default="spin briefly, then sleep"),
}
"""By the option's name in Python, in the order of the help."""

Quiet = Annotated[bool, _FLAGS["quiet"]]
Device = Annotated[str, _FLAGS["device"]]
ThreadCounts = Annotated[list[str] | None, _FLAGS["threads"]]
CpuMask = Annotated[str | None, _FLAGS["cpu_mask"]]
Waiting = Annotated[Wait | None, _FLAGS["wait"]]
AsJson = Annotated[bool, _output("--json", "Print JSON.")]


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal()):
        raise UsageError(f"--shard takes I/N, such as 0/8, not {text!r}")
    return int(index), int(count)


def _number_or_word(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


_AS_TEXT: dict[str, tuple[Any, Callable[[Any], object]]] = {
    "inputs": (list[str], with_wildcards_expanded),
    "manifest": (list[str], list),
    "output": (list[str], list),
    "layer": (str, str),
    "aligner": (str, str),
    "vad": (str, str),
    "decoder": (str, str),
    "track": (str, _number_or_word),
    "channel": (str, _number_or_word),
    "shard": (str, _shard),
    "threads": (list[str], parse_threads),
}
"""For the options whose own type typer cannot parse: what it takes instead, and the parser."""


def _parameter(name: str, kind: Any, flag: Any, default: object) -> inspect.Parameter:
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=Annotated[kind, flag])


def _parameters(task: type[Task], without: list[str]) -> list[inspect.Parameter]:
    usual = task.folder_format
    if task.stream_format != usual:
        usual += f" in a folder and {task.stream_format} in a pipe"
    model = own("-m --model MODEL", MODEL_HELP, autocompletion=model_names)
    format = own(
        "-f --format FORMAT",
        f"{', '.join(task.formats)}.",
        show_default=f"the suffix of -o, or else {usual}",
    )
    parameters = [
        _parameter("model", str, model, task.default_model),
        _parameter("format", list[str] | None, format, None),
    ]
    kinds = (task, LoadOptions, FormatOptions, RunOptions, ProcessOptions)
    declared = {each.name: each for kind in kinds for each in fields(kind)}
    for name, flag in _FLAGS.items():
        field = declared.get(name) or declared.get(f"{name}s")
        if field and name not in (*without, *task.lacks):
            kind = _AS_TEXT[name][0] | None if name in _AS_TEXT else field.type
            default = None if field.default == () else field.default
            parameters.append(_parameter(name, kind, flag, default))
    return parameters


def with_flags(
    task: type[Task], without: str = ""
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Give a command the flags of a task, but for those named. They come as its `**values`."""

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        def wrapper(**values: Any) -> int:
            configure_process(values["cpu_mask"], values["wait"])
            given = {name: value for name, value in values.items() if value is not None}
            parsed = {name: _AS_TEXT[name][1](given[name]) for name in _AS_TEXT if name in given}
            return command(**given | parsed)

        *arguments, _ = inspect.signature(command).parameters.values()
        parameters = [*arguments, *_parameters(task, without.split())]
        vars(wrapper)["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        wrapper.__name__, wrapper.__doc__ = command.__name__, command.__doc__
        return wrapper

    return decorate
