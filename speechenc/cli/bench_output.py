"""What `devices` and `bench` show and save."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from speechenc.bench.chart import save_chart
from speechenc.bench.hardware import Machine, gpu_advice
from speechenc.bench.report import Report
from speechenc.bench.report_tables import Table, as_markdown, summary, tables
from speechenc.bench.sweep import Configuration
from speechenc.cli.messages import printable
from speechenc.cli.tables import print_facts, print_table
from speechenc.output.destination import Destination, check_files, format_of, whole_file
from speechenc.output.plot import check_can_plot

_WRITERS: dict[str, Callable[[Report], str]] = {
    "md": as_markdown,
    "csv": Report.as_csv,
    "json": Report.as_json,
    "jsonl": Report.as_jsonl,
}
_GAP = 2


def print_machine(machine: Machine) -> None:
    def memory(free: int, total: int) -> str:
        return f"{free / 1e9:.1f} of " * (free != total) + f"{total / 1e9:.1f} GB" if total else ""

    rows = [
        [
            each.name,
            each.kind,
            each.description,
            memory(each.free_bytes, each.total_bytes),
            each.kernels,
        ]
        for each in machine.devices
    ]
    print_table(["device", "kind", "description", "memory", "kernels"], rows, right=3)
    facts = {
        "auto": machine.devices[0].name,
        "threads": f"{machine.default_threads} by default, on {machine.logical_processors} CPUs",
        "backends": ", ".join(machine.build),
        **{f"{name} build": " ".join(flags) for name, flags in machine.build.items() if flags},
    }
    print()
    print_facts(facts)
    if advice := gpu_advice(machine):
        print(f"\n{advice}")


@contextmanager
def progress(count: int, is_shown: bool) -> Iterator[Callable[[int, Configuration, str], None]]:
    """A status line, drawn only between timings: an animation would take time from them."""
    is_shown = is_shown and sys.stderr.isatty()
    width = Console(stderr=True).width - 1

    def show(text: str) -> None:
        if is_shown:
            print(f"\r\x1b[K{printable(text)[:width]}", end="", file=sys.stderr, flush=True)

    try:
        yield lambda number, each, stage: show(
            f"{number + 1} of {count}: {stage} {each.full_name} on {each.device}"
        )
    finally:
        show("")


def _parts(table: Table, width: int) -> Iterator[dict[str, list[str]]]:
    """The table's columns, in as many groups as it takes to fit the width."""

    def fits(columns: dict[str, list[str]]) -> bool:
        widths = [max(map(len, [*h.split("\n"), *cells])) for h, cells in columns.items()]
        return sum(widths) + _GAP * (len(widths) - 1) <= width

    figures = list(table.figures.items())
    for count in range(1, len(figures) + 1):
        size = -(-len(figures) // count)
        parts = [table.labels | dict(figures[n : n + size]) for n in range(0, len(figures), size)]
        if all(map(fits, parts)):
            break
    yield from parts


def _print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    print_facts(summary(report))
    for table in tables(report):
        console.print(f"\n{printable(table.title)}", style="bold cyan")
        for number, columns in enumerate(_parts(table, console.width)):
            console.line(min(number, 1))
            headers = [Column(h, justify="left" if h in table.labels else "right") for h in columns]
            drawn = RichTable(*headers, box=None, pad_edge=False)
            for cells in zip(*columns.values(), strict=True):
                style = "red" if {"WRONG", "FAILED"} & {*cells} else None
                drawn.add_row(*map(printable, cells), style=style)
            console.print(drawn)
        for line in table.notes:
            console.print(printable(line), style="yellow", soft_wrap=True)


class Output:
    """Where a report goes. It is checked when made, so that a long sweep is not lost."""

    def __init__(
        self, format: str | None, file: Path | None, plot: Path | None, read: Iterable[str | Path]
    ) -> None:
        self._format = format_of(file, format, _WRITERS) if file else format or "table"
        self._file, self._plot = file, plot
        if plot:
            check_can_plot(plot)
        check_files([file, plot], read)
        self.streams = self._format == "jsonl" and not file

    def row_done(self, report: Report) -> None:
        if self.streams:
            print(report.line(report.rows[-1]), end="", flush=True)

    def show_saved(self, report: Report, quiet: bool) -> None:
        if self.streams:
            print(report.as_jsonl(), end="")
        self.finish(report, quiet)

    def finish(self, report: Report, quiet: bool) -> None:
        if self._format == "table" or (self._file and not quiet):
            _print_report(report)
        if self._format in _WRITERS and not self.streams:
            with Destination(self._format, self._file).open() as file:
                file.write(_WRITERS[self._format](report).encode(errors="replace"))
        if self._plot and not all(row.error for row in report.rows):
            with whole_file(self._plot) as file:
                save_chart(report, file)
