"""Ratios to the rows of an earlier report, which may be from another machine."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

from speechenc.bench.report import FORMAT_VERSION
from speechenc.bench.rows import Comparison, Row
from speechenc.errors import UsageError, check_format_version


@dataclass(frozen=True)
class _Rival:
    work: tuple[object, ...]
    device: str
    threads: dict[str, int]
    encode: float
    token: float | None


def _work(model: str, kind: str | None, jobs: int, seconds: float) -> tuple[object, ...]:
    """The key of equal work. It leaves out a model's folder, which differs between machines."""
    return Path(model).name.lower(), kind, jobs, seconds


class Baseline:
    def __init__(self, path: Path) -> None:
        try:
            report = json.loads(path.read_bytes())
            check_format_version(path, report["format_version"], FORMAT_VERSION, UsageError)
            self.processor = str(report["machine"]["processor"])
            self._rivals = [
                _Rival(
                    _work(row["model"], row["type"], row["jobs"], row["seconds"]),
                    str(row["device"]),
                    dict(row["threads"]),
                    float(row["times"]["encode"]["median"]),
                    float(row["times"]["token"]["median"]) if "token" in row["times"] else None,
                )
                for row in report["results"]
                if not row["error"]
            ]
        except OSError as error:
            raise UsageError(f"{path}: cannot read: {error.strerror}") from error
        except (ValueError, LookupError, TypeError) as error:
            raise UsageError(f"{path}: not the output of `bench --format json`") from error

    def compared(self, row: Row) -> Row:
        """The row with ratios to the same work: on its device and threads, or else the fastest."""
        work = _work(row.model, row.type, row.jobs, row.seconds)
        rivals = [rival for rival in self._rivals if rival.work == work]
        if not rivals or row.error:
            return row

        def distance(rival: _Rival) -> tuple[bool, bool, float]:
            is_same = rival.device == row.device
            return not is_same, not (is_same and rival.threads == row.threads), rival.encode

        rival, token = min(rivals, key=distance), row.times.get("token")
        ratios = (
            rival.encode / row.times["encode"].median,
            rival.token / token.median if token and rival.token else None,
        )
        return replace(row, comparison=Comparison(rival.device, rival.threads, *ratios))
