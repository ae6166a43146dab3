"""A sweep as tables of text, for a terminal or for Markdown."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from speechenc.bench.report import Report
from speechenc.bench.rows import Row

_PROFILE_LINES = 12


def _threads(counts: dict[str, int]) -> str:
    others = [f"{name}={count}" for name, count in counts.items() if count != counts.get("cpu")]
    return " ".join([str(counts.get("cpu")), *others])


SETTINGS: dict[str, Callable[[Row], str]] = {
    "type": lambda row: row.type or "",
    "device": lambda row: row.device,
    "threads": lambda row: _threads(row.threads),
    "jobs": lambda row: str(row.jobs),
    "seconds": lambda row: f"{row.seconds:.4g}",
}


def _figure(value: float | None, unit: float = 1) -> str:
    """A figure to three digits, or to all those before the point."""
    if value is None:
        return ""
    value /= unit
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def _milliseconds(stage: str, with_spread: bool = False) -> Callable[[Row], str]:
    def cell(row: Row) -> str:
        if not (timing := row.times.get(stage)):
            return ""
        spread = f" ±{timing.spread / timing.median:.0%}" if len(timing.samples) > 1 else ""
        return _figure(timing.median, 1e-3) + spread * with_spread

    return cell


def _transcription(row: Row) -> str:
    figure = _figure(row.transcribe_real_time)
    return "~" * bool(figure and "transcribe" not in row.times) + figure


def _deviation(row: Row) -> str:
    if row.error:
        return "WRONG" if row.deviation else "unchecked" if row.times else "FAILED"
    return f"{max(each or 0 for each in row.deviation.values()):.0e}" if row.deviation else ""


_FIGURES: dict[str, Callable[[Row], str]] = {
    "load\nms": _milliseconds("load"),
    "front\nms": _milliseconds("front_end"),
    "encoder\nms": _milliseconds("encoder", with_spread=True),
    "prompt\nms": _milliseconds("prompt"),
    "token\nms": _milliseconds("token", with_spread=True),
    "encode\nx real": lambda row: _figure(row.times_real_time),
    "text\nx real": _transcription,
    "GFLOP\n/s": lambda row: _figure(row.gflops),
    "peak\nMB": lambda row: _figure(row.peak_bytes, 1e6),
    "device\nMB": lambda row: _figure(row.device_bytes, 1e6),
    "error": _deviation,
}


@dataclass(frozen=True)
class Table:
    title: str
    labels: dict[str, list[str]]
    """The columns that say what a row is, by header."""
    figures: dict[str, list[str]]
    notes: Sequence[str] = ()


def varying(rows: Sequence[Row]) -> list[str]:
    return [name for name, cell in SETTINGS.items() if len(set(map(cell, rows)) - {""}) > 1]


def described(row: Row, settings: Sequence[str]) -> list[str]:
    units = {"threads": " thread", "jobs": " job", "seconds": " s"}
    cells = {name: cell for name in settings if (cell := SETTINGS[name](row))}
    return [
        cell + units.get(name, "") + "s" * (name in ("threads", "jobs") and cell != "1")
        for name, cell in cells.items()
    ]


def _columns(rows: Sequence[Row], cells: dict[str, Callable[[Row], str]]) -> dict[str, list[str]]:
    columns = {header: list(map(cell, rows)) for header, cell in cells.items()}
    return {header: column for header, column in columns.items() if any(column)}


def _notes(rows: Sequence[Row], swept: Sequence[str]) -> list[str]:
    notes = [
        f"{', '.join(described(row, swept or ['device']))}: {row.error}"
        for row in rows
        if row.error
    ]
    notes += [
        f"{row.device} left to the CPU: {', '.join(row.fallbacks)}" for row in rows if row.fallbacks
    ]
    return list(dict.fromkeys(notes))


def _profile(title: str, seconds: dict[str, float]) -> Table:
    ranked, total = sorted(seconds.items(), key=lambda item: -item[1]), sum(seconds.values())
    if rest := ranked[_PROFILE_LINES:]:
        ranked[_PROFILE_LINES:] = [("others", sum(time for _, time in rest))]
    figures = {
        "ms": [_figure(time, 1e-3) for _, time in ranked],
        "share": [f"{time / total:.0%}" for _, time in ranked],
    }
    return Table(title, {"operation": [kind for kind, _ in ranked]}, figures)


def _ratios(title: str, rows: Sequence[Row], labels: dict[str, list[str]]) -> Table:
    found = [row.comparison for row in rows]
    figures = {
        "against": [f"{c.device}, -t {_threads(c.threads)}" if c else "no match" for c in found],
        "encode": [f"{c.encode:.2f}x" if c else "" for c in found],
        "token": [f"{c.token:.2f}x" if c and c.token else "" for c in found],
        "text": [
            f"{'~' * c.is_estimate}{c.transcribe:.2f}x" if c and c.transcribe else "" for c in found
        ],
    }
    figures = {header: cells for header, cells in figures.items() if any(cells)}
    is_whole = all(row.comparison or row.error for row in rows)
    advice = "A match needs the same model, --type, -j and --seconds as in the other run."
    return Table(title, labels, figures, [] if is_whole else [advice])


def tables(report: Report) -> Iterator[Table]:
    """The report's tables. Settings that a model's rows share go in the title, to save room."""
    for model, group in groupby(report.rows, lambda row: row.model):
        rows = list(group)
        swept = varying(rows)
        shared = [n for n in SETTINGS if n not in swept and (n != "jobs" or rows[0].jobs > 1)]
        title = ", ".join([model, *described(max(rows, key=lambda row: bool(row.type)), shared)])
        labels = _columns(rows, {name: SETTINGS[name] for name in swept})
        yield Table(title, labels, _columns(rows, _FIGURES), _notes(rows, swept))
        if other := report.settings["compared_with"]:
            source = f" ({name})" if (name := report.settings.get("compared_report")) else ""
            yield _ratios(f"Speed as a multiple of that on {other}{source}", rows, labels)
        for row in rows:
            for half, seconds in row.profile.items():
                yield _profile(
                    ", ".join([f"Profile of the {half}", *described(row, swept)]), seconds
                )


def summary(report: Report) -> dict[str, str]:
    """The machine and the method."""
    machine, settings = report.machine, report.settings
    kernels = next(device.kernels for device in machine.devices if device.kind == "cpu")
    decodes = any("token" in row.times for row in report.rows)
    how = [
        f"median of {settings['repetitions']}",
        settings["audio"] or "synthetic audio",
        *([f"{settings['tokens']} tokens"] if decodes else []),
        *(["~ marks an estimate"] if any("~" in _transcription(r) for r in report.rows) else []),
        *(
            f"--{key.replace('_', '-')} {settings[key]}"
            for key in ("cpu_mask", "wait")
            if settings[key]
        ),
    ]
    return {
        "cpu": f"{machine.processor}, {kernels} kernels",
        **{each.name: each.description for each in machine.devices if each.kind != "cpu"},
        "system": machine.system,
        "versions": ", ".join(f"{name} {version}" for name, version in machine.versions.items()),
        "build": "; ".join(" ".join([name, *flags]) for name, flags in machine.build.items()),
        "method": ", ".join(how),
    }


def as_markdown(report: Report) -> str:
    blocks = ["\n".join(f"- {name}: {text}" for name, text in summary(report).items())]
    for table in tables(report):
        columns = table.labels | table.figures
        headers = [header.replace("\n/", "/").replace("\n", " ") for header in columns]
        rule = ["---"] * len(table.labels) + ["--:"] * len(table.figures)
        lines = (headers, rule, *zip(*columns.values(), strict=True))
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [f"**{table.title}**", grid, *table.notes]
    return "\n\n".join(blocks) + "\n"
