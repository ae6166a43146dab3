"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from speechenc.errors import UsageError
from speechenc.tasks.choices import Attention

MODEL_HELP = (
    "A GGUF, a checkpoint folder, org/repo or a name from `models`; add :TYPE to requantise."
)

Inputs = Annotated[
    list[str], Argument(metavar="INPUT...", help="Audio or video files.", show_default=False)
]
ModelName = Annotated[str, Option("-m", "--model", metavar="MODEL", help=MODEL_HELP)]
Output = Annotated[
    str | None,
    Option(
        "-o", "--output", metavar="PATH", help="A file, whose suffix sets the format, or a FOLDER/."
    ),
]
Device = Annotated[
    str, Option("-d", "--device", metavar="NAME", help="auto, cpu, or a GPU's name.")
]
Threads = Annotated[
    list[str] | None,
    Option("-t", "--threads", metavar="N", help="CPU threads.", show_default="the usable cores"),
]
AttentionChoice = Annotated[
    Attention, Option(help="For Qwen3-ASR: full ignores its 8 s windows, as some runtimes do.")
]
Timing = Annotated[bool, Option("--timing", help="Print the time per stage on standard error.")]
Quiet = Annotated[bool, Option("-q", "--quiet", help="No progress or notes.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def cpu_threads(settings: list[str] | None) -> int | None:
    """The last of `N` or `cpu=N`."""
    count = None
    for setting in settings or ():
        number = setting.lower().removeprefix("cpu=")
        if not number.isdecimal():
            raise UsageError(f"-t takes N or cpu=N, not {setting!r}")
        count = int(number)
    return count
