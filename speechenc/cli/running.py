"""What the commands that take audio do alike."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from speechenc.cli.messages import print_error, show_notes
from speechenc.cli.options import cpu_threads
from speechenc.errors import UsageError
from speechenc.tasks.choices import Attention
from speechenc.tasks.jobs import Plan, run_jobs
from speechenc.tasks.model import Model, load
from speechenc.tasks.naming import parse_name
from speechenc.tasks.results import Result
from speechenc.tasks.writers import Writer

_BINARY = ("npy", "npz", "safetensors")
_STAGES = ("load", "audio", "front end", "encoder", "output")


class Run:
    def __init__(
        self,
        plan: Plan,
        name: str,
        device: str,
        threads: list[str] | None,
        timing: bool,
        quiet: bool,
        attention: Attention = "windowed",
    ) -> None:
        if plan.uses_standard_output and plan.format in _BINARY and sys.stdout.isatty():
            raise UsageError(f"{plan.format} is binary; give -o, or redirect the output")
        show_notes(quiet)
        source, _ = parse_name(name)
        plan.check_spares(*([source, *source.glob("*")] if isinstance(source, Path) else []))
        self.model = load(name, device=device, threads=cpu_threads(threads), attention=attention)
        self._plan, self._timing = plan, timing
        self._duration = 0.0

    def __call__(self, task: Callable[[str], Iterator[Result]], write: Writer) -> int:
        def counted(pieces: Iterator[Result]) -> Iterator[Result]:
            for piece in pieces:
                self._duration += piece.duration
                yield piece

        with self.model, self.model.stopwatch.stage("output"):
            failures = run_jobs(self._plan, lambda path: counted(task(path)), write, print_error)
        if self._timing:
            print(_timing_report(self.model, self._duration), file=sys.stderr)
        return 1 if failures else 0


def _timing_report(model: Model, duration: float) -> str:
    engine, seconds = model.engine, model.stopwatch.seconds
    where = f"{engine.device.name}, {engine.threads} threads, {engine.path} kernels"
    work = sum(seconds.values()) - seconds["load"]
    return "\n".join(
        [
            f"{model.name} on {where}",
            *(f"{stage:<10}{1000 * seconds[stage]:9.1f} ms" for stage in _STAGES),
            f"{duration:.2f} s of audio at {duration / work:.0f}x real time, not counting the load",
        ]
    )
