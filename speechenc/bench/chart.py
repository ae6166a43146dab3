"""A picture of a sweep: lines along a swept number or, if there is none, bars."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import IO, Any

from speechenc.bench.report import Report
from speechenc.bench.report_tables import SETTINGS, described, varying
from speechenc.bench.rows import Row

_AXES: dict[str, Callable[[Row], float]] = {
    "threads": lambda row: row.threads["cpu"],
    "seconds": lambda row: row.seconds,
    "jobs": lambda row: row.jobs,
}
_RATES = {
    "encode": "encoding, times real time",
    "token": "decoding, tokens per second",
    "transcribe": "transcribing, times real time",
}


def _rates(rows: Sequence[Row], stage: str) -> tuple[list[float], list[list[float]]]:
    """The medians, and how far the slowest and the fastest sample lie from them."""
    medians, below, above = [], [], []
    for row in rows:
        work, timing = row.jobs * (1 if stage == "token" else row.seconds), row.times[stage]
        medians.append(median := work / timing.median)
        below.append(median - work / max(timing.samples))
        above.append(work / min(timing.samples) - median)
    return medians, [below, above]


def _lines(axes: Any, series: dict[str, list[Row]], stage: str, along: str) -> None:
    for number, (name, members) in enumerate(series.items()):
        if rows := sorted((row for row in members if stage in row.times), key=_AXES[along]):
            style = {"color": f"C{number % 10}", "marker": "osD^v"[number // 10 % 5], "capsize": 3}
            axes.errorbar([*map(_AXES[along], rows)], *_rates(rows, stage), label=name, **style)
    ticks = sorted({_AXES[along](row) for rows in series.values() for row in rows})
    if ticks[-1] >= 8 * ticks[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick:.4g}" for tick in ticks])
    axes.set(xlabel=along, ylabel=_RATES[stage], ylim=(0, 1.05 * axes.get_ylim()[1]))
    axes.grid(alpha=0.3)


def _bars(axes: Any, series: dict[str, list[Row]], stage: str) -> None:
    for number, (row, *_) in enumerate(series.values()):
        if stage in row.times:
            median, spread = _rates([row], stage)
            axes.barh(number, median, xerr=spread, color=f"C{number % 10}", capsize=3)
    axes.set_yticks(range(len(series)), list(series))
    axes.set(xlabel=_RATES[stage], ylim=(len(series) - 0.4, -0.6))


def save_chart(report: Report, file: IO[bytes]) -> None:
    """Draw the rows that have no error, of which there must be one."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = [row for row in report.rows if not row.error]
    swept, has_models = varying(rows), len({row.model for row in rows}) > 1
    counts = {name: len(set(map(value, rows))) for name, value in _AXES.items()}
    along = max(counts, key=counts.__getitem__) if max(counts.values()) > 1 else None
    series: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        words = [row.model] * has_models + described(row, [n for n in swept if n != along])
        others = [f"{name}={n}" for name, n in row.threads.items() if n != row.threads["cpu"]]
        series[", ".join(words + others * (along == "threads")) or row.model].append(row)
    stages = [stage for stage in _RATES if any(stage in row.times for row in rows)]
    shared = described(rows[0], [name for name in SETTINGS if name not in swept])
    with rc_context({"text.parse_math": False}):
        figure = Figure((10, 4.5 if along else 1.6 + 0.4 * len(series)), layout="constrained")
        panels = figure.subplots(1, len(stages), sharey=not along, squeeze=False)[0]
        for axes, stage in zip(panels, stages, strict=True):
            _lines(axes, series, stage, along) if along else _bars(axes, series, stage)
        if along:
            figure.legend(
                *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
            )
        title = ", ".join([rows[0].model] * (not has_models) + shared)
        figure.suptitle(f"{title}\n{report.machine.processor}", fontsize="medium")
        figure.savefig(file, format="png", dpi=110)
