"""What the commands that take audio do alike."""

import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speechenc.api import Model
from speechenc.audio.blocks import name_of
from speechenc.audio.pipes import is_pipe
from speechenc.cli.flags import AudioRun, shard_numbers
from speechenc.cli.messages import clock, note, print_error, printable, real_time, show_notes
from speechenc.cli.progress_bar import CorpusBar, ProgressBar
from speechenc.corpus.job import Job
from speechenc.corpus.run import CorpusRun, Observer
from speechenc.corpus.summary import Summary
from speechenc.corpus.task_spec import Outcome
from speechenc.engines.threads.counts import parse_threads
from speechenc.errors import UsageError
from speechenc.output.destination import whole_file
from speechenc.output.plot import Plot, check_can_plot
from speechenc.pipeline.frames import Step
from speechenc.pipeline.images import is_image
from speechenc.results import Result

_BINARY = ("npy", "npz", "safetensors")
_STAGES = ("load", "audio", "front end", "encoder", "decoder", "output")
_MOST_REFUSALS = 5
"""One changed setting refuses every file of a folder, for the same reason."""


class Run(Observer):
    """Checks the options when it is made, so that wrong usage is found before a model loads."""

    def __init__(
        self, options: AudioRun, task: str, model: str, format: str | None, settings: dict[str, Any]
    ) -> None:
        """`settings` are the task's own options."""
        self._options, self._stop = options, threading.Event()
        show_notes(options.quiet)
        audio = {
            "sample_rate": options.rate,
            "raw": options.raw,
            "channels": options.channels,
            "channel": int(options.channel) if options.channel.isdecimal() else options.channel,
            "offset": options.offset,
            "duration": options.duration,
            "chunk": options.chunk,
        }
        self.corpus = CorpusRun(
            task=task,
            model=model,
            inputs=options.inputs or (),
            manifest=options.manifest,
            output=options.output,
            format=format,
            options=audio | settings,
            shard=None if options.shard is None else shard_numbers(options.shard),
            workers=options.jobs,
            scheduler=options.scheduler,
            overwrite=options.overwrite,
            stop=self._stop,
        )
        plan = self.corpus.plan
        self.is_on_screen = plan.uses_standard_output and sys.stdout.isatty()
        if self.is_on_screen and plan.format in _BINARY:
            raise UsageError(f"{plan.format} is binary; give -o, or redirect the output")
        if options.plot:
            check_can_plot(options.plot)
            if len(plan.jobs) != 1 or options.scheduler:
                raise UsageError("--plot draws one result; give one input and one channel")
            if is_image(plan.jobs[0].path):
                raise UsageError(f"{plan.jobs[0].path}: --plot draws audio, not an image")
        self._models: Sequence[Model] = ()
        self._bar: ProgressBar | CorpusBar | None = None
        self._plot: Plot | None = None
        self._refusals = 0

    def __call__(self, also_reads: Sequence[Path] = ()) -> int:
        options, plan = self._options, self.corpus.plan
        placement = {"device": options.device, "threads": parse_threads(options.threads)}
        try:
            summary = self.corpus(
                placement, self, also_reads, [options.plot] if options.plot else []
            )
        finally:
            if self._bar:
                self._bar.hide()
        if self._plot and options.plot and not summary.failed:
            with whole_file(options.plot) as file:
                self._plot.save(file, printable(name_of(plan.jobs[0].path)))
        elif options.plot and summary.skipped:
            note(f"{options.plot}: not drawn, since the result is there already")
        if (unsaid := self._refusals - _MOST_REFUSALS) > 0:
            print_error(f"{unsaid} more files are not replaced without --overwrite")
        if plan.is_corpus or summary.skipped:
            note(_closing_line(summary))
        if options.timing and self._models:
            print(_timing_report(self._models, summary), file=sys.stderr)
        return 130 if self._stop.is_set() else 1 if summary.failed else 0

    def began(self, inputs: int, models: Sequence[Model], in_turn: bool) -> None:
        self._models = models
        if sys.stderr.isatty() and not self._options.quiet:
            self._bar = ProgressBar(inputs, self.is_on_screen) if in_turn else CorpusBar(inputs)
        if self._options.plot:
            is_ctc = self.corpus.task in ("ctc", "align")
            self._plot = Plot(models[0].network.encoder.alphabet if is_ctc else None)

    def following(self, job: Job, pieces: Iterator[Result]) -> Iterator[Result]:
        if isinstance(self._bar, ProgressBar):
            pieces = self._bar.following(printable(job.id), pieces)
        with self._ended_by_interrupt(job.path):
            yield from pieces

    def stepped(self, step: Step) -> None:
        if isinstance(self._bar, CorpusBar):
            self._bar.advance(0, step.frames.duration)
        elif self._bar:
            self._bar.advance(step)
        if self._plot:
            self._plot(step)

    def ended(self, job: Job, outcome: Outcome, is_new: bool) -> None:
        if outcome.error:
            self._refusals += not is_new
            if is_new or self._refusals <= _MOST_REFUSALS:
                print_error(outcome.error)
        if isinstance(self._bar, CorpusBar):  # A cluster tells of no steps.
            self._bar.advance(1, 0 if self._models else outcome.duration)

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


def _closing_line(summary: Summary) -> str:
    line = f"{summary.done} done, {summary.skipped} skipped, {summary.failed} failed"
    if summary.duration:
        speed = real_time(summary.duration / summary.seconds)
        line += f"; {clock(summary.duration)} of audio at {speed}"
    if (rate := summary.word_error_rate) is not None:
        line += f"; word error rate {rate:.2%} ({summary.word_errors}/{summary.words})"
    return line


def _timing_report(models: Sequence[Model], summary: Summary) -> str:
    """Stages that overlap add up to more than the time that has passed."""
    engine, threads = models[0].engine, sum(model.engine.threads for model in models)
    where = f"{engine.device.name}, {threads} thread{'s' * (threads > 1)}, {engine.path} kernels"
    seconds = sum((Counter(model.stopwatch.seconds) for model in models), Counter[str]())
    fallbacks = ", ".join(sorted({name for model in models for name in model.engine.fallbacks}))
    audio = summary.duration
    speed = f"{audio:.2f} s of audio at {real_time(audio / summary.seconds)}"
    return "\n".join(
        [
            f"{models[0].name} on {where}" + f", {len(models)} workers" * (len(models) > 1),
            *([f"fell back to the CPU: {fallbacks}"] if fallbacks else []),
            *(
                f"{stage:<10}{1000 * seconds[stage]:9.1f} ms"
                for stage in _STAGES
                if stage in seconds
            ),
            *([f"{speed}, not counting the load"] if audio else []),  # An image has none.
        ]
    )
