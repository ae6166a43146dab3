"""The progress bar, which appears on a terminal once a run turns out not to be instant."""

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

from speechenc.tasks.frames import Step

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return (
        f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    )


def _new_bar() -> "Progress":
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


class ProgressBar:
    def __init__(self, inputs: int, shares_screen: bool) -> None:
        """If results go to the same screen, the bar steps aside for each."""
        self._inputs, self._shares_screen = inputs, shares_screen
        self._bar: Progress | None = None
        self._is_finished = False
        self._number, self._label, self._done, self._began = 0, "", 0.0, 0.0

    def following(self, name: str, pieces: Iterator[Item]) -> Iterator[Item]:
        """The results of one input, whose steps come to `advance`."""
        self._number, self._done, self._began = self._number + 1, 0.0, time.perf_counter()
        self._label = f"{self._number}/{self._inputs} {name}" if self._inputs > 1 else name
        self._show()
        for piece in pieces:
            if self._shares_screen:
                self.hide()
            yield piece
            if self._shares_screen:
                sys.stdout.flush()
            if not self._is_finished:
                self._show()

    def advance(self, step: Step) -> None:
        self._done, self._is_finished = self._done + step.frames.duration, step.is_last
        if step.is_last and self._inputs == 1:
            return
        speed = self._done / (time.perf_counter() - self._began)
        figures = f"{_clock(self._done)}  {speed:.0f}x real time"
        if step.length:
            figures += f"  {_clock(max(step.length - self._done, 0) / speed)} left"
        bar = self._bar = self._bar or _new_bar()
        bar.tasks[0].total = step.length  # `update` cannot make it unknown again.
        bar.update(bar.task_ids[0], description=self._label, completed=self._done, figures=figures)
        self._show()

    def _show(self) -> None:
        if self._bar:
            self._bar.start()
            self._bar.refresh()

    def hide(self) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()
