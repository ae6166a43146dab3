"""Ratios to the rows of an earlier report, which may be from another machine."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from speechenc.bench.report import Report
from speechenc.bench.rows import Comparison, Row, estimated_transcription
from speechenc.bench.saved_reports import read_report


def _work(row: Row) -> tuple[object, ...]:
    """The key of equal work. It leaves out a model's folder, which differs between machines."""
    return PureWindowsPath(row.model).name.lower(), row.type, row.jobs, row.seconds


def _ratio(rival: Row, row: Row, stage: str) -> float | None:
    is_in_both = stage in rival.times and stage in row.times
    return rival.times[stage].median / row.times[stage].median if is_in_both else None


class Baseline:
    def __init__(self, path: Path) -> None:
        self._name, self._report = path.name, read_report(path)

    @property
    def settings(self) -> dict[str, Any]:
        """What a report says of its baseline."""
        return {"compared_with": self._report.machine.processor, "compared_report": self._name}

    def compared_report(self, report: Report) -> Report:
        rows = [self.compared(row, report.settings["audio"]) for row in report.rows]
        return replace(report, settings=report.settings | self.settings, rows=rows)

    def compared(self, row: Row, audio: str | None) -> Row:
        """The row with ratios to the same work: on its device and threads, or else the fastest."""
        rivals = [
            each for each in self._report.rows if _work(each) == _work(row) and not each.error
        ]
        if not rivals or row.error:
            return replace(row, comparison=None)

        def distance(rival: Row) -> tuple[bool, bool, float]:
            is_same = rival.device == row.device
            is_twin = is_same and rival.threads == row.threads
            return not is_same, not is_twin, rival.times["encode"].median

        rival = min(rivals, key=distance)
        theirs, ours = estimated_transcription(rival), estimated_transcription(row)
        # A decoder's time depends on what is said, and a CTC head's does not.
        is_alike = audio == self._report.settings["audio"] or "token" not in row.times
        timed = _ratio(rival, row, "transcribe") if is_alike else None
        estimated = theirs / ours if theirs and ours and not timed else None
        comparison = Comparison(
            rival.device,
            rival.threads,
            encode=rival.times["encode"].median / row.times["encode"].median,
            token=_ratio(rival, row, "token"),
            transcribe=timed or estimated,
            is_estimate=bool(estimated),
        )
        return replace(row, comparison=comparison)
