"""Manifests that are tables: CSV, TSV, and the same between semicolons or bars."""

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from speechenc.corpus.folders import is_media
from speechenc.corpus.manifests.fields import Row
from speechenc.corpus.manifests.layout import TIMES, layout_of
from speechenc.errors import UsageError

_SELDOM_QUOTED = "\t|"
"""Between these, as in Common Voice and LJ Speech, a quotation mark is often part of the text."""


def find_header(lines: list[str]) -> tuple[int, str] | None:
    """The header's index and delimiter. A title may stand above it."""
    for index, line in enumerate(lines[:20]):
        for delimiter in sorted("\t,;|", key=line.count, reverse=True):
            names = [cell.strip(' "\n') for cell in line.split(delimiter)]
            if "path" in layout_of(names).places:
                return index, delimiter
    return None


def table_rows(
    manifest: str, lines: list[str], start: int, delimiter: str, translates: bool
) -> Iterator[Row]:
    # By default `csv` refuses the transcript of a few hours.
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    width = lines[start].rstrip().count(delimiter) + 1
    rows = _Table(manifest, lines, delimiter, width).rows(start)
    _, header = next(rows)
    layout = layout_of(header, translates)
    times = layout.places.keys() & TIMES
    for number, cells in rows:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UsageError(
                f"{manifest}:{number}: more cells than columns; quote those that hold {delimiter!r}"
            )
        if cells != header and any(cell.strip() for cell in cells):
            cells += [""] * (len(header) - len(cells))
            row = layout.row([cell.strip() for cell in cells])
            for field in times:
                row[field] = _with_point(row[field], delimiter)
            yield number, layout, row


def _with_point(time: str, delimiter: str) -> str:
    """A time with a point for a decimal comma. Only semicolons tell that `1,200` has one."""
    if "," not in time or (delimiter != ";" and re.fullmatch(r"[1-9]\d{,2},\d{3}", time.strip())):
        return time
    return time if "." in time else time.replace(",", ".")


@dataclass(frozen=True)
class _Table:
    """Lines as cells. A quoted cell may hold line breaks, but never another row."""

    manifest: str
    lines: list[str]
    delimiter: str
    width: int

    def rows(self, index: int) -> Iterator[tuple[int, list[str]]]:
        """The number of each row's first line, and its cells."""
        while index < len(self.lines):
            line = self.lines[index]
            cells, count = self._quoted(index) if '"' in line else (self._split(line), 1)
            yield index + 1, cells
            index += count

    def _split(self, line: str) -> list[str]:
        return line.removesuffix("\n").split(self.delimiter)

    def _quoted(self, index: int) -> tuple[list[str], int]:
        """The cells of a row with quotation marks, and how many lines it takes."""
        lines = self._lines_of_one_row(index)
        # Being strict there keeps the marks of a text that only begins with a quotation.
        strict = self.delimiter in _SELDOM_QUOTED
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        try:
            cells = next(reader)
            if reader.line_num > 1:
                spanned = self.lines[index : index + reader.line_num]
                return next(csv.reader(spanned, reader.dialect, strict=True)), reader.line_num
        except csv.Error as error:
            if self.delimiter not in _SELDOM_QUOTED:
                raise UsageError(
                    f"{self.manifest}:{index + 1}: a quote is not closed within its row"
                ) from error
        else:
            has_lost_cells = len(cells) < self.width == len(self._split(self.lines[index]))
            if not (has_lost_cells and self.delimiter in _SELDOM_QUOTED):
                return cells, 1
        return [_unquoted(cell.strip()) for cell in self._split(self.lines[index])], 1

    def _lines_of_one_row(self, first: int) -> Iterator[str]:
        """As many as a reader asks for to close a quote, unless two of them are rows."""
        yield self.lines[first]
        rows = int(self._is_row(self.lines[first]))
        for index in range(first + 1, len(self.lines)):
            rows += self._is_row(self.lines[index])
            if rows > 1:
                break
            yield self.lines[index]
        raise csv.Error

    def _is_row(self, line: str) -> bool:
        """Whether a line could stand alone: it names a recording, or has all the tabs or bars."""
        cells = [cell.strip(' "') for cell in self._split(line)]
        if self.delimiter in _SELDOM_QUOTED and len(cells) >= self.width:
            return True
        folder = os.path.dirname(self.manifest)  # noqa: PTH120
        paths = [os.path.join(folder, cell) for cell in cells]  # noqa: PTH118
        names_one = any(map(is_media, paths)) or any(map(os.path.isfile, paths))
        return names_one and len(cells) >= min(self.width, 2)


def _unquoted(cell: str) -> str:
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
