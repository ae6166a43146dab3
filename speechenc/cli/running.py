"""What the commands that take audio do alike."""

import signal
import sys
import threading
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from speechenc.audio.blocks import name_of
from speechenc.audio.pipes import is_pipe
from speechenc.audio.speech import Reading
from speechenc.cli.messages import note, print_error, printable, show_notes
from speechenc.cli.options import AudioRun
from speechenc.cli.progress import ProgressBar
from speechenc.engines.threads import parse_threads
from speechenc.errors import UsageError
from speechenc.tasks.choices import Attention
from speechenc.tasks.frames import Step
from speechenc.tasks.images import is_image
from speechenc.tasks.jobs import Job, plan_jobs
from speechenc.tasks.model import Model, load
from speechenc.tasks.naming import parse_name
from speechenc.tasks.outputs import check_outputs, run_jobs, whole_file
from speechenc.tasks.plot import Plot, check_can_plot
from speechenc.tasks.results import Result
from speechenc.tasks.writers import Writer

_BINARY = ("npy", "npz", "safetensors")
_STAGES = ("load", "audio", "front end", "encoder", "decoder", "output")

Task = Callable[..., Iterator[Result]]
"""Takes a path and `AudioOptions`."""


class Run:
    """Checks the options when it is made, so that wrong usage is found before a model loads."""

    def __init__(
        self,
        options: AudioRun,
        format: str | None,
        formats: Collection[str],
        defaults: tuple[str, str],
    ) -> None:
        self._options, self._stop = options, threading.Event()
        is_each = options.channel == "each"
        channel: Any = int(options.channel) if options.channel.isdecimal() else options.channel
        self._reading = Reading(
            sample_rate=options.rate,
            raw=options.raw,
            channels=options.channels,
            channel="mix" if is_each else channel,
            offset=options.offset,
            duration=options.duration,
            stop=self._stop,
        )
        self._reading.check_suits(options.inputs[0])
        show_notes(options.quiet)
        each = self._reading if is_each else None
        self.plan = plan = plan_jobs(
            options.inputs, options.output, format, formats, defaults, each
        )
        self.is_on_screen = plan.uses_standard_output and sys.stdout.isatty()
        if self.is_on_screen and plan.format in _BINARY:
            raise UsageError(f"{plan.format} is binary; give -o, or redirect the output")
        if options.plot:
            check_can_plot(options.plot)
            if len(plan.jobs) > 1:
                raise UsageError("--plot draws one result; give one input and one channel")
            if is_image(plan.jobs[0].path):
                raise UsageError(f"{plan.jobs[0].path}: --plot draws audio, not an image")
        self._duration = 0.0

    def load(
        self,
        name: str,
        attention: Attention = "windowed",
        decoder: str | None = None,
        also_read: Collection[str] = (),
    ) -> Model:
        options, (source, _) = self._options, parse_name(name)
        model_files = [source, *source.glob("*")] if isinstance(source, Path) else []
        model_files += map(Path, filter(None, (decoder, *also_read)))
        check_outputs(self.plan, [options.plot] if options.plot else [], model_files)
        threads = parse_threads(options.threads)
        self._model = load(
            name, device=options.device, threads=threads, attention=attention, decoder=decoder
        )
        return self._model

    def __call__(self, task: Task, write: Writer, plots_ctc: bool = False) -> int:
        model, options, jobs = self._model, self._options, self.plan.jobs
        has_bar = sys.stderr.isatty() and not options.quiet
        bar = ProgressBar(len(jobs), self.is_on_screen) if has_bar else None
        plot = Plot(model.network.encoder.alphabet if plots_ctc else None) if options.plot else None

        def watch(step: Step) -> None:
            self._duration += step.frames.duration
            if bar:
                bar.advance(step)
            if plot:
                plot(step)

        def results(job: Job) -> Generator[Result, None, None]:
            reading = (
                self._reading
                if job.channel is None
                else replace(self._reading, channel=job.channel)
            )
            pieces = task(job.path, **vars(reading), chunk=options.chunk, watch=watch)
            with self._ended_by_interrupt(job.path):
                yield from bar.following(printable(job.id), pieces) if bar else pieces

        with model, model.stopwatch.stage("output"), ExitStack() as stack:
            if bar:
                stack.callback(bar.hide)
            failures = run_jobs(self.plan, results, write, print_error, self._stop)
            if plot and options.plot and not failures:
                with whole_file(options.plot) as file:
                    plot.save(file, printable(name_of(jobs[0].path)))
        if options.timing:
            print(_timing_report(model, self._duration), file=sys.stderr)
        return 130 if self._stop.is_set() else 1 if failures else 0

    @contextmanager
    def _ended_by_interrupt(self, path: str) -> Iterator[None]:
        """A recorder has no other way to end, so the first Ctrl-C keeps what a pipe has given."""
        usual = signal.getsignal(signal.SIGINT)
        if not is_pipe(path) or usual is not signal.default_int_handler:
            yield
            return

        def end_input(*_: object) -> None:
            signal.signal(signal.SIGINT, usual)
            self._stop.set()

        signal.signal(signal.SIGINT, end_input)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
        if self._stop.is_set():
            note(f"{name_of(path)}: ended by Ctrl-C; keeping the result so far")


def _timing_report(model: Model, duration: float) -> str:
    engine, seconds = model.engine, model.stopwatch.seconds
    where = f"{engine.device.name}, {engine.threads} threads, {engine.path} kernels"
    fallbacks = ", ".join(sorted(engine.fallbacks))
    work = sum(seconds.values()) - seconds["load"]
    speed = f"{duration:.2f} s of audio at {duration / work:.0f}x real time, not counting the load"
    return "\n".join(
        [
            f"{model.name} on {where}",
            *([f"fell back to the CPU: {fallbacks}"] if fallbacks else []),
            *(
                f"{stage:<10}{1000 * seconds[stage]:9.1f} ms"
                for stage in _STAGES
                if stage in seconds
            ),
            *([speed] if duration else []),  # An image has none.
        ]
    )
