"""Every option, typed and checked once. Keywords and flags both become these objects.

Nothing here loads NumPy or ggml, since `--help` reads it.
"""

import math
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

from speechenc.errors import UsageError

if TYPE_CHECKING:
    from speechenc.results import Progress

DEFAULT_MODEL = "wav2vec2-base-960h"
DEFAULT_TRANSCRIBER = "whisper-base:q8_0"
MOST_CHANNELS, WIDEST_BEAM = 64, 16
RATES = range(1000, 4_000_001)

Name = str | os.PathLike[str]
Threads = int | Mapping[str, int] | None
"""A count for every backend, or counts by backend, where `all` stands for the others."""
LayerChoice = int | str | Iterable[int]
WeightType = Literal["f32", "f16", "bf16", "q8_0", "q4_0", "q4_k"]
Pool = Literal["mean", "max", "meanstd"]
Attention = Literal["windowed", "full"]
OutputType = Literal["f32", "f16"]
RawEncoding = Literal[
    "u8", "s8", "s16le", "s16be", "s24le", "s24be", "s32le", "s32be",
    "f32le", "f32be", "f64le", "f64be", "mulaw", "alaw",
]  # fmt: skip

WEIGHT_TYPES: tuple[str, ...] = get_args(WeightType)
TEXT_FORMATS = ("txt", "json", "jsonl", "srt", "vtt", "tsv", "ctm", "parquet")
SUBTITLES = ("srt", "vtt")


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise UsageError(f"{option} cannot be {value!r}; choose from: {', '.join(choices)}")


def _is_index(value: object) -> bool:
    return isinstance(value, Integral) and int(value) >= 0


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """Where a model runs, and which of its variants."""

    device: str = "auto"
    threads: Threads = None
    attention: Attention = "windowed"
    decoder: Name | None = None
    """The language model for a llama.cpp `mmproj` file."""

    def __post_init__(self) -> None:
        check_choice("attention", self.attention, get_args(Attention))


@dataclass(frozen=True, kw_only=True)
class AudioOptions:
    """How to read a recording, and which part of it."""

    sample_rate: int | None = None
    """Of an array, or of `raw` PCM."""
    raw: RawEncoding | None = None
    """The encoding of a file with no header."""
    channels: int | None = None
    """Of `raw` PCM."""
    track: int | str | None = None
    """An audio track: its number from 0, or the language that it is tagged with."""
    channel: int | Literal["mix"] = "mix"
    offset: float = 0
    duration: float | None = None
    chunk: float | None = None
    """Seconds per window, in place of the model's own. 0 means one pass."""
    live: bool | None = None
    """Whether results come at each pause. By default they do for chunks, and for a slow pipe."""
    partial: bool = False
    """Whether live text also comes in pieces that are not `final`."""
    stop: threading.Event | None = None
    """Setting it ends a pipe; what has come so far makes the result."""
    cancel: threading.Event | None = None
    """Setting it abandons the call, which raises `CancelledError`."""
    watch: Callable[[Progress], object] | None = None
    """Called after each window."""

    def __post_init__(self) -> None:
        if self.sample_rate is not None and self.sample_rate not in RATES:
            raise UsageError(
                f"the rate must be from {RATES[0]} to {RATES[-1]} Hz, not {self.sample_rate}"
            )
        if self.raw is not None:
            check_choice("raw", self.raw, get_args(RawEncoding))
            if self.sample_rate is None:
                raise UsageError("raw PCM needs its sample rate (--rate)")
        if self.channels is not None and not (self.raw and 0 < self.channels <= MOST_CHANNELS):
            raise UsageError(
                f"--channels is for --raw, from 1 to {MOST_CHANNELS}; --channel picks one"
            )
        is_word = isinstance(self.track, str) and self.track[:1].isalnum()
        if not (self.track is None or is_word or _is_index(self.track)):
            raise UsageError(f"the track must be a number from 0 or a language, not {self.track!r}")
        if self.channel != "mix" and not _is_index(self.channel):
            raise UsageError(f"the channel must be mix, or a number from 0, not {self.channel!r}")
        if not 0 <= self.offset < math.inf:
            raise UsageError(f"the offset must be 0 or more seconds, not {self.offset:g}")
        if self.duration is not None and not self.duration > 0:
            raise UsageError(f"the duration must be more than 0 seconds, not {self.duration:g}")
        if self.partial and self.live is False:
            raise UsageError("--partial is for live input; leave out --no-live")
        if self.chunk == 0 and (self.live or self.partial):
            raise UsageError("live input is cut at its pauses; leave out --chunk 0")

    @property
    def track_language(self) -> str | None:
        """The language whose track is read, if there is one and `track` names no other."""
        return None

    def check_source(self, is_array: bool) -> None:
        if is_array and self.track:
            raise UsageError("an array of samples has no tracks; `channel` picks a column")
        if is_array and (self.sample_rate is None or self.raw):
            raise UsageError("an array of samples needs `sample_rate`, and cannot be `raw`")
        if not is_array and self.sample_rate is not None and not self.raw:
            raise UsageError("a file gives its own sample rate; one is only for --raw and arrays")


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """What a text decoder is asked for."""

    language: str | None = None
    translate: bool = False
    prompt: str | None = None
    beam: int = 1
    words: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= WIDEST_BEAM:
            raise UsageError(f"the beam must be from 1 to {WIDEST_BEAM}, not {self.beam}")


class Task(AudioOptions):
    """The options of one command, which is also a method of `Model`."""

    name: ClassVar[str]
    default_model: ClassVar[str] = DEFAULT_MODEL
    formats: ClassVar[tuple[str, ...]] = TEXT_FORMATS
    folder_format: ClassVar[str] = "txt"
    stream_format: ClassVar[str] = "txt"
    auto_device: ClassVar[str] = "auto"
    lacks: ClassVar[tuple[str, ...]] = ()
    """The options for live input that mean nothing to it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if given := [name for name in self.lacks if getattr(self, name)]:
            raise UsageError(f"{self.name} has no use for `{given[0]}`")


@dataclass(frozen=True, kw_only=True)
class Encode(Task):
    name = "encode"
    formats = ("npy", "npz", "safetensors", "json", "jsonl", "parquet", "ark")
    folder_format, stream_format = "npy", "jsonl"
    lacks = ("live", "partial")

    layer: LayerChoice = "output"
    pool: Pool | None = None
    dtype: OutputType = "f32"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("dtype", self.dtype, get_args(OutputType))
        if self.pool is not None:
            check_choice("pool", self.pool, get_args(Pool))


class Ctc(Task):
    name = "ctc"
    formats = (*TEXT_FORMATS, "npy", "npz")


@dataclass(frozen=True, kw_only=True)
class Transcribe(DecodeOptions, Task):
    name = "transcribe"
    default_model = DEFAULT_TRANSCRIBER

    aligner: Name | None = None
    """The CTC model that times the words."""
    vad: Name | None = None
    """The detector whose regions of speech are all that is transcribed."""

    def __post_init__(self) -> None:
        Task.__post_init__(self)
        DecodeOptions.__post_init__(self)
        if self.vad and self.chunk == 0:
            raise UsageError("--vad cuts the audio at its regions; leave out --chunk 0")

    @property
    def track_language(self) -> str | None:
        return self.language


@dataclass(frozen=True)
class Align(Task):
    name = "align"
    lacks = ("live", "partial")

    text: str


@dataclass(frozen=True, kw_only=True)
class Vad(Task):
    """Lengths are in seconds. The defaults are those of Silero's `get_speech_timestamps`."""

    name = "vad"
    default_model, auto_device = "silero-vad", "cpu"  # A GPU takes an LSTM's steps one by one.
    formats = ("tsv", "json", "jsonl", "rttm", "segments")
    folder_format, stream_format = "tsv", "segments"
    lacks = ("partial",)

    threshold: float = 0.5
    min_speech: float = 0.25
    max_speech: float | None = None
    min_silence: float = 0.1
    speech_pad: float = 0.03

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chunk is not None:
            raise UsageError("vad has no windows to set; leave out `chunk`")
        if not 0 < self.threshold < 1:
            raise UsageError(f"the threshold must be between 0 and 1, not {self.threshold:g}")
        for name in ("min_speech", "min_silence", "speech_pad"):
            if not 0 <= (seconds := getattr(self, name)) < 1e9:
                raise UsageError(f"--{name.replace('_', '-')} takes seconds, not {seconds:g}")
        least = self.min_speech + 2 * self.speech_pad + 0.1
        if self.max_speech is not None and not self.max_speech >= least:
            raise UsageError(f"--max-speech must be {least:g} s or more, not {self.max_speech:g}")


TASKS = {task.name: task for task in (Encode, Ctc, Transcribe, Align, Vad)}


@dataclass(frozen=True, kw_only=True)
class FormatOptions:
    """How results are written."""

    format: str | None = None
    words: bool = False
    max_line_width: int = 42
    max_line_count: int = 2

    def __post_init__(self) -> None:
        if min(self.max_line_width, self.max_line_count) < 1:
            raise UsageError("the line width and line count of subtitles must be at least 1")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The inputs of a run, where their results go, and who works on them."""

    inputs: Sequence[str] = ()
    manifests: Sequence[str] = ()
    each_channel: bool = False
    shard: tuple[int, int] | None = None
    outputs: Sequence[str] = ()
    formats: Sequence[str] = ()
    """Of the outputs whose names do not say."""
    overwrite: bool = False
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if bool(self.inputs) == bool(self.manifests):
            raise UsageError("give files, folders or - as INPUT, or else --manifest FILE")
        if self.shard and not 0 <= self.shard[0] < self.shard[1]:
            index, count = self.shard
            raise UsageError(f"there is no shard {index}/{count}; they count from 0")
        if self.workers is not None and self.workers < 1:
            raise UsageError(f"-j must be 1 or more, not {self.workers}")


_REPEATABLE = ("manifest", "output", "format")
"""Each takes one value or several, which `RunOptions` holds under its plural."""


def field_names(*kinds: Any) -> set[str]:
    return {each.name for kind in kinds for each in fields(kind)}


def options_from[Options](values: Mapping[str, Any], kind: type[Options]) -> Options:
    """Options of that kind, made of those of the values that are its fields."""
    return kind(**{name: values[name] for name in field_names(kind) & values.keys()})


@dataclass(frozen=True)
class Request:
    """All that a command, or `run_corpus`, is asked to do."""

    model: str
    task: Task
    load: LoadOptions
    formatting: FormatOptions
    run: RunOptions

    @classmethod
    def of(cls, task: type[Task], model: Name | None = None, **values: Any) -> Self:
        for name in _REPEATABLE:
            given = values.pop(name, None) or ()
            several = [given] if isinstance(given, str | os.PathLike) else given
            values[f"{name}s"] = [os.fspath(each) for each in several if each]
        if unknown := values.keys() - field_names(task, LoadOptions, FormatOptions, RunOptions):
            raise TypeError(f"{task.name} takes no option {min(unknown)!r}")
        if values.get("channel") == "each":
            values |= {"channel": "mix", "each_channel": True}
        if values.get("device", "auto") == "auto":
            values["device"] = task.auto_device
        for format in values["formats"]:
            check_choice("format", format, task.formats)
        return cls(
            os.fspath(model or task.default_model),
            options_from(values, task),
            options_from(values, LoadOptions),
            options_from(values, FormatOptions),
            options_from(values, RunOptions),
        )
