"""The progress bar, which appears on a terminal once a run turns out not to be instant."""

import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from speechenc.cli.messages import clock, real_time
from speechenc.results import Progress, Result

if TYPE_CHECKING:
    import rich.progress

_REDRAW_SECONDS = 0.25


def _new_bar() -> rich.progress.Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    name = Column(no_wrap=True, max_width=24, overflow="ellipsis")
    bar = Progress(
        TextColumn("{task.description}", markup=False, table_column=name),
        BarColumn(None),
        TextColumn("{task.fields[figures]}"),
        console=Console(stderr=True),
        auto_refresh=False,  # Its thread would take a core from ggml.
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", figures="")
    return bar


class _Bar:
    _bar: rich.progress.Progress | None = None

    def _update(self, label: str, done: float, total: float | None, figures: str) -> None:
        bar = self._bar = self._bar or _new_bar()
        bar.tasks[0].total = total  # `update` cannot make it unknown again.
        bar.update(bar.task_ids[0], description=label, completed=done, figures=figures)
        self._show()

    def _show(self) -> None:
        if self._bar:
            self._bar.start()
            self._bar.refresh()

    def hide(self) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()


class CorpusBar(_Bar):
    """The bar for inputs that go side by side, and advance it from their own threads."""

    def __init__(self, inputs: int) -> None:
        self._inputs, self._ended, self._audio = inputs, 0, 0.0
        self._began = self._drawn = time.perf_counter()
        self._lock = threading.Lock()

    def advance(self, inputs: int, audio: float) -> None:
        with self._lock:
            self._ended, self._audio = self._ended + inputs, self._audio + audio
            if (now := time.perf_counter()) - self._drawn < _REDRAW_SECONDS:
                return
            self._drawn, elapsed = now, now - self._began
            figures = f"{clock(self._audio)}  {real_time(self._audio / elapsed)}"
            if self._ended:
                figures += f"  {clock(elapsed * (self._inputs / self._ended - 1))} left"
            self._update(f"{self._ended}/{self._inputs}", self._ended, self._inputs, figures)


class ProgressBar(_Bar):
    """The bar for inputs that go in turn."""

    def __init__(self, inputs: int, shares_screen: bool, is_streamed: bool) -> None:
        """If results go to the same screen, the bar steps aside for each.

        It leaves for good if live ones are streamed, which may well lead to that screen.
        """
        self._inputs, self._shares_screen, self._is_streamed = inputs, shares_screen, is_streamed
        self._is_finished = self._is_live = False
        self._drawn = 0.0
        self._number, self._label, self._done, self._began = 0, "", 0.0, 0.0

    def following[Piece: Result](self, name: str, pieces: Iterator[Piece]) -> Iterator[Piece]:
        """The results of one input, whose progress comes to `advance`."""
        self._number, self._done, self._began = self._number + 1, 0.0, time.perf_counter()
        self._label = f"{self._number}/{self._inputs} {name}" if self._inputs > 1 else name
        self._is_live = False
        self._show()
        for piece in pieces:
            self._is_live = piece.live
            if self._shares_screen or (piece.live and self._is_streamed):
                self.hide()
            yield piece
            if self._shares_screen:
                sys.stdout.flush()
            if not (self._is_finished or piece.live):
                self._show()

    def advance(self, progress: Progress) -> None:
        self._done, self._is_finished = self._done + progress.seconds, progress.is_last
        if progress.is_last and self._inputs == 1:
            return
        now = time.perf_counter()
        if not self._done or (
            self._is_live and (self._is_streamed or now - self._drawn < _REDRAW_SECONDS)
        ):
            return
        self._drawn, speed = now, self._done / (now - self._began)
        figures = f"{clock(self._done)}  {real_time(speed)}"
        if progress.length:
            figures += f"  {clock(max(progress.length - self._done, 0) / speed)} left"
        self._update(self._label, self._done, progress.length, figures)
