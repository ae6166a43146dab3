"""The entry point: every failure becomes one line and an exit status."""

import errno
import gc
import os
import sys
from typing import Annotated, NoReturn

import typer

from speechenc import __version__
from speechenc.cli import audio_commands, bench_commands, model_commands, serve_command
from speechenc.cli.help import Command
from speechenc.cli.messages import print_error
from speechenc.cli.quick import for_arguments
from speechenc.engines.bus_errors import survive_cut_files
from speechenc.errors import SpeechencError, UsageError

app = typer.Typer(
    help="Run speech models from GGUF files on ggml.",
    epilog="`speechenc COMMAND --help` shows its options, with examples.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    audio_commands.encode,
    audio_commands.ctc,
    audio_commands.transcribe,
    audio_commands.align,
    audio_commands.vad,
    serve_command.serve,
    bench_commands.bench,
    bench_commands.devices,
    model_commands.info,
    model_commands.models,
    model_commands.convert,
):
    app.command(cls=Command)(command)


@app.callback(invoke_without_command=True)
def _without_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        print(f"speechenc {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), file=sys.stderr)
        raise typer.Exit(2)


def run(arguments: list[str] | None = None) -> int:
    try:
        # On Windows, typer would look for wildcards and variables in every argument, prompts too.
        given = sys.argv[1:] if arguments is None else arguments
        needed = for_arguments(app, given)
        return int(needed(given, prog_name="speechenc", standalone_mode=False) or 0)
    except typer.TyperException as error:
        message = error.format_message().replace("Value error, ", "").removesuffix(".")
        print_error(f"{message} (see --help)")
        return 2
    except SpeechencError as error:
        print_error(error)
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        print_error("out of memory")
        return 1
    except (OSError, ImportError) as error:
        print_error(_cause(error))
        return 1
    except KeyboardInterrupt, typer.Abort:
        return 130


def _cause(error: OSError | ImportError) -> str:
    """One line for what the system has refused, where nothing nearer has explained it."""
    if isinstance(error, ImportError):  # As when `ulimit -v` leaves no room for a library.
        root: BaseException = error
        while root.__cause__:
            root = root.__cause__
        return f"cannot load a library: {root}"
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    try:
        os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return "the working directory has been deleted; change to another, or give absolute paths"
    if error.errno in (errno.EBADF, errno.ENOSPC):
        return f"standard output: cannot write: {error.strerror}"
    return error.strerror or str(error)


def main() -> NoReturn:
    # Nothing here needs NumPy's own pool, whose idle threads spin on the cores that ggml wants.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    survive_cut_files()
    status = run()
    try:
        sys.stdout.flush()
    except OSError as error:
        # Left as it is, the interpreter would fail on it again, and loudly.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not status and not isinstance(error, BrokenPipeError):
            print_error(f"standard output: cannot write: {error.strerror}")
        status = status or 1
    gc.freeze()  # Spares the interpreter a last collection over everything that was imported.
    sys.exit(status)
