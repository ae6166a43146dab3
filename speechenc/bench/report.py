"""A sweep as JSON, JSON lines or CSV, each complete with the machine that it ran on."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from speechenc.bench.hardware import Machine
from speechenc.bench.rows import Row

FORMAT_VERSION = 1
"""It rises when a key goes, or changes its meaning."""


@dataclass(frozen=True)
class Report:
    machine: Machine
    settings: dict[str, Any]
    rows: list[Row] = field(default_factory=list)

    @property
    def _head(self) -> dict[str, Any]:
        machine = asdict(self.machine)
        return {"format_version": FORMAT_VERSION, "machine": machine, "settings": self.settings}

    def as_json(self) -> str:
        return json.dumps(self._head | {"results": [*map(asdict, self.rows)]}, indent=1) + "\n"

    def line(self, row: Row) -> str:
        return json.dumps(asdict(row) | self._head) + "\n"

    def as_jsonl(self) -> str:
        return "".join(map(self.line, self.rows))

    def as_csv(self) -> str:
        records = [dict(_flattened(asdict(row))) for row in self.rows]
        head = dict(_flattened(self._head))
        columns = dict.fromkeys(key for record in (*records, head) for key in record)
        writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(record | head for record in records)
        return text.getvalue()


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """A record's keys and values, with nested keys joined by dots and lists as JSON."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value) if isinstance(value, list) else value
