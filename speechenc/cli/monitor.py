"""What a command shows of its work: the progress bar, failures, the plot and the closing lines."""

import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from speechenc.api import Model
from speechenc.audio.blocks import name_of
from speechenc.audio.pipes import is_pipe
from speechenc.cli.flags import ProcessOptions
from speechenc.cli.messages import clock, note, print_error, printable, real_time
from speechenc.cli.progress_bar import CorpusBar, ProgressBar
from speechenc.corpus.job import Job, Outcome
from speechenc.corpus.observer import Observer
from speechenc.corpus.plan import Plan
from speechenc.corpus.summary import Summary
from speechenc.output.destination import whole_file
from speechenc.output.plot import Plot
from speechenc.results import Progress, Result

_STAGES = ("load", "audio", "front end", "encoder", "decoder", "output")
_MOST_REFUSALS = 5
"""That are listed. One changed setting refuses every file of a folder, for the same reason."""


class Monitor(Observer):
    def __init__(self, options: ProcessOptions) -> None:
        self._options, self.stop, self.summary = options, threading.Event(), Summary()
        self._models: Sequence[Model] = ()
        self._bar: ProgressBar | CorpusBar | None = None
        self._plot: Plot | None = None
        self._refusals, self._audio = 0, 0.0
        self._is_on_screen = self._is_streamed = False

    @property
    def status(self) -> int:
        return 130 if self.stop.is_set() else 1 if self.summary.failed else 0

    @contextmanager
    def showing(self, plan: Plan) -> Iterator[None]:
        """Follow the work within, and report on it once it has ended."""
        self._is_on_screen, plot = plan.destination.is_on_screen, self._options.plot
        self._is_streamed = not (plan.destination.folder or plan.destination.spool_folder)
        try:
            yield
        finally:
            if self._bar:
                self._bar.hide()
        timing = self._timing() if self._options.timing and self._models else None
        if self._plot and plot and not self.summary.failed:
            with whole_file(plot) as file:
                self._plot.save(file, printable(name_of(plan.jobs[0].path)))
        elif plot and self.summary.skipped:
            note(f"{plot}: not drawn, since the result is there already")
        if (unsaid := self._refusals - _MOST_REFUSALS) > 0:
            print_error(f"{unsaid} more files are not replaced without --overwrite")
        if plan.is_corpus or self.summary.skipped:
            note(_closing_line(self.summary))
        if timing:
            print(timing, file=sys.stderr)

    def began(self, inputs: int, models: Sequence[Model], in_turn: bool) -> None:
        self._models, self._began = models, time.perf_counter()
        if sys.stderr.isatty() and not self._options.quiet:
            own = partial(
                ProgressBar, shares_screen=self._is_on_screen, is_streamed=self._is_streamed
            )
            self._bar = own(inputs) if in_turn else CorpusBar(inputs)
        if self._options.plot:
            self._plot = Plot(printable(models[0].name), models[0].network.encoder.alphabet)

    def following(self, job: Job, pieces: Iterator[Result]) -> Iterator[Result]:
        if isinstance(self._bar, ProgressBar):
            pieces = self._bar.following(printable(job.id), pieces)
        with self._ended_by_interrupt(job.path):
            yield from pieces

    def advance(self, progress: Progress) -> None:
        """Called on the input's own thread."""
        self._audio += progress.seconds
        if isinstance(self._bar, CorpusBar):
            self._bar.advance(0, progress.seconds)
        elif self._bar:
            self._bar.advance(progress)
        if self._plot:
            self._plot.add(progress)

    def ended(self, job: Job, outcome: Outcome, is_new: bool) -> None:
        if outcome.error:
            self._refusals += not is_new
            if is_new or self._refusals <= _MOST_REFUSALS:
                print_error(outcome.error)
        if isinstance(self._bar, CorpusBar):  # A cluster tells of no progress within an input.
            self._bar.advance(1, 0 if self._models else outcome.duration)

    @contextmanager
    def _ended_by_interrupt(self, path: str) -> Iterator[None]:
        """Let the first Ctrl-C end a pipe and keep what it gave: a recorder has no other end."""
        usual = signal.getsignal(signal.SIGINT)
        if not is_pipe(path) or not callable(usual):
            yield
            return

        def end_input(*_: object) -> None:
            signal.signal(signal.SIGINT, usual)
            self.stop.set()

        signal.signal(signal.SIGINT, end_input)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
        if self.stop.is_set():
            note(f"{name_of(path)}: ended by Ctrl-C; keeping the result so far")

    def _timing(self) -> str:
        """The report of `--timing`. Stages that overlap add up to more than has passed."""
        models, elapsed = self._models, time.perf_counter() - self._began
        engine, threads = models[0].engine, sum(model.engine.threads for model in models)
        where = (
            f"{engine.device.name}, {threads} thread{'s' * (threads > 1)}, {engine.path} kernels"
        )
        lines = [f"{models[0].name} on {where}" + f", {len(models)} workers" * (len(models) > 1)]
        if fallbacks := {name for model in models for name in model.engine.fallbacks}:
            lines.append(f"fell back to the CPU: {', '.join(sorted(fallbacks))}")
        seconds = sum((Counter(model.stopwatch.seconds) for model in models), Counter[str]())
        lines += [
            f"{name:<10}{1000 * seconds[name]:9.1f} ms" for name in _STAGES if name in seconds
        ]
        if audio := self._audio:  # An image has none.
            speed = real_time(audio / elapsed)
            lines.append(f"{audio:.2f} s of audio at {speed}, not counting the load")
        return "\n".join(map(printable, lines))


def _closing_line(summary: Summary) -> str:
    line = f"{summary.done} done, {summary.skipped} skipped, {summary.failed} failed"
    if summary.duration:
        speed = real_time(summary.duration / summary.seconds)
        line += f"; {clock(summary.duration)} of audio at {speed}"
    return "; ".join([line, *_error_rates(summary)])


def _error_rates(summary: Summary) -> list[str]:
    counts = {
        "word": (summary.word_errors, summary.words),
        "character": (summary.character_errors, summary.characters),
    }
    counts = {unit: pair for unit, pair in counts.items() if pair[1]}
    if len(counts) > 1:
        errors = summary.word_errors + summary.character_errors
        counts["mixed"] = errors, summary.words + summary.characters
    return [f"{unit} error rate {n / of:.2%} ({n}/{of})" for unit, (n, of) in counts.items()]
