"""Reading a report that `bench` has saved as JSON or JSON lines, perhaps on another machine."""

import json
import math
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from speechenc.bench.hardware import Machine
from speechenc.bench.report import FORMAT_VERSION, Report
from speechenc.bench.report_tables import as_markdown
from speechenc.bench.rows import Row, transcription_speed
from speechenc.errors import UsageError, check_format_version


def is_report(name: str) -> bool:
    return Path(name).suffix.lower() in (".json", ".jsonl", ".csv", ".md")


def read_report(path: Path) -> Report:
    try:
        data = path.read_bytes()
        report = _report(path, data.decode(json.detect_encoding(data)))
        as_markdown(report)  # Whatever a table lacks shows now, and not after a long sweep.
    except OSError as error:
        raise UsageError(f"{path}: cannot read: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, ArithmeticError, RuntimeError, StopIteration) as e:
        raise UsageError(f"{path}: not the output of `bench --format json`, or of jsonl") from e
    return report


def _report(path: Path, text: str) -> Report:
    try:
        records = [json.loads(text)]
    except ValueError:
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
    head = records[0]
    for record in records:
        check_format_version(path, record["format_version"], FORMAT_VERSION, UsageError)
        if _sweep_of(record) != _sweep_of(head):
            raise UsageError(f"{path}: it joins runs of other machines or settings; part them")
    rows = [_typed(Row, row) for each in records for row in each.get("results", [each])]
    if not rows or not all(row.error or _is_timed(row) for row in rows):
        raise ValueError("no times")
    # Release 0.1.0 saved the parts of a transcription, but not their sum.
    rows = [replace(row, transcribe_real_time=transcription_speed(row)) for row in rows]
    return Report(_typed(Machine, head["machine"]), dict(head["settings"]), rows)


def _sweep_of(record: dict[str, Any]) -> tuple[object, ...]:
    """What rows must share to stand under one heading."""
    return record["machine"]["processor"], record["machine"]["versions"], record["settings"]


def _is_timed(row: Row) -> bool:
    seconds = (min(each.median, *each.samples) for each in row.times.values())
    return "encode" in row.times and min(row.threads["cpu"], row.jobs, row.seconds, *seconds) > 0


def _typed(kind: Any, value: Any) -> Any:
    """A JSON value as that annotation. Keys that a later release has added are left out."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _typed(inner[0], value)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        known = (each for each in fields(kind) if each.name in value)
        return kind(**{each.name: _typed(each.type, value[each.name]) for each in known})
    if origin is dict and isinstance(value, dict):
        return {key: _typed(inner[1], each) for key, each in value.items()}
    if origin is list and isinstance(value, list):
        return [_typed(inner[0], each) for each in value]
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return value
    if kind is not float and type(value) is kind:
        return value
    raise TypeError(f"not {kind}")
