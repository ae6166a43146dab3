"""Parquet, with the rows of `jsonl`. Each input's are an Arrow stream until all are joined."""

import io
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from speechenc.output.annotated import Annotations
from speechenc.output.sink import FORMAT_VERSION, Sink, json_bytes, utf8
from speechenc.output.text_formats import write_json
from speechenc.results import Embeddings, Transcript

_GROUP_BYTES, _GROUP_ROWS = 2**24, 4096

_TEXT, _NUMBER = pa.string(), pa.float64()
_SPAN = {"start": _NUMBER, "end": _NUMBER}
_WORD = pa.struct({"word": _TEXT, **_SPAN, "probability": _NUMBER})
_SEGMENT = pa.struct(
    {"id": pa.int32(), **_SPAN, "text": _TEXT, "words": pa.list_(_WORD), "language": _TEXT}
    | {"avg_logprob": _NUMBER, "no_speech_prob": _NUMBER}
)
_FIELDS = {
    **dict.fromkeys(("id", "path", "model"), _TEXT),
    **{"start": _NUMBER, "duration": _NUMBER, "channel": pa.int32(), "window": _NUMBER},
}
_EMBEDDINGS = _FIELDS | {"layers": pa.list_(_TEXT), "pool": _TEXT, "frame_rate": _NUMBER}
_TRANSCRIPT = _FIELDS | {"language": _TEXT, "text": _TEXT, "segments": pa.list_(_SEGMENT)}
_LAST_FIELDS = ("segments", "embeddings")
"""Of a result's own. Annotations follow."""


def _row(fields: dict[str, Any], types: dict[str, Any]) -> Any:
    fields = {k: utf8(v) if isinstance(v, str) else v for k, v in fields.items()}
    schema = pa.schema(types, {"format_version": str(FORMAT_VERSION)})
    return pa.RecordBatch.from_pylist([fields], schema)


def _cell(values: NDArray[Any]) -> Any:
    """An array as nested lists."""
    cell = pa.array(values.ravel())
    for axis in reversed(range(values.ndim)):
        offsets = np.arange(math.prod(values.shape[:axis]) + 1, dtype=np.int32) * values.shape[axis]
        cell = pa.ListArray.from_arrays(offsets, cell)
    return cell


def _write_stream(rows: Iterable[Any], file: IO[bytes]) -> None:
    rows = iter(rows)
    first = next(rows)
    with pa.ipc.new_stream(file, first.schema) as stream:
        for row in itertools.chain([first], rows):
            stream.write_batch(row)


def _read_stream(file: IO[bytes]) -> Iterator[Any]:
    """A part's rows. Segments that 0.1.0 stored get nulls for the fields that they lack."""
    for row in pa.ipc.open_stream(file):
        is_old = "segments" in row.schema.names and row["segments"].type.value_type != _SEGMENT
        yield _row(row.to_pylist()[0], _TRANSCRIPT) if is_old else row


def write_embeddings(sink: Sink, pieces: Iterator[Embeddings]) -> None:
    def row(piece: Embeddings) -> Any:
        layers = [str(layer) for layer in piece.layers]
        own = {"layers": layers, "pool": piece.pool, "frame_rate": piece.frame_rate}
        fields = _row(sink.record(piece) | own, _EMBEDDINGS)
        fields = fields.append_column("times", _cell(piece.times))
        return fields.append_column("embeddings", _cell(piece.embeddings))

    _write_stream(map(row, pieces), sink.file)


def write_transcript(sink: Sink, pieces: Iterator[Transcript]) -> None:
    write_json(replace(sink, file=(text := io.BytesIO())), pieces)
    _write_stream([_row(json.loads(text.getvalue()), _TRANSCRIPT)], sink.file)


def _type_of(values: list[Any]) -> Any:
    """The Arrow type that holds all of these JSON values as they are, if one does."""
    values = [each for each in values if each is not None]
    kinds = set(map(type, values))
    if kinds == {list}:
        inner = _type_of([item for each in values for item in each])
        return inner and pa.list_(inner)
    if kinds == {int}:
        return pa.int64() if all(abs(each) < 2**63 for each in values) else None
    if kinds in ({float}, {int, float}):
        return (
            _NUMBER if all(type(each) is float or abs(each) <= 2**53 for each in values) else None
        )
    return pa.bool_() if kinds == {bool} else _TEXT if kinds <= {str} else None


def _encoded(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_encoded, value)]
    return utf8(value) if isinstance(value, str) else value


def _column(values: list[Any]) -> Any:
    """Where the values have no one type, those that are not text become JSON."""
    if (kind := _type_of(values)) is None:
        values = [v if v is None or isinstance(v, str) else json_bytes(v) for v in values]
    return pa.array([*map(_encoded, values)], kind or _TEXT)


def _groups(parts: Sequence[Path]) -> Iterator[list[tuple[int, Any]]]:
    """The rows of each row group, with the number of the part that each is from."""
    rows, size = [], 0
    for number, part in enumerate(parts):
        with part.open("rb") as file:
            for row in _read_stream(file):
                rows.append((number, row))
                size += row.get_total_buffer_size()
                if size >= _GROUP_BYTES or len(rows) >= _GROUP_ROWS:
                    yield rows
                    rows, size = [], 0
    if rows:
        yield rows


def join_parts(parts: Sequence[Path], path: Path, annotations: Sequence[Annotations]) -> None:
    """The annotations are each part's, and then any others whose columns the file must have."""
    names = dict.fromkeys(
        name for each in [*annotations[len(parts) :], *annotations] for name in each
    )
    columns = {utf8(n).decode(): _column([each.get(n) for each in annotations]) for n in names}
    with parts[0].open("rb") as first, path.open("wb") as file:
        own = next(_read_stream(first)).schema
        added = (pa.field(name, column.type) for name, column in columns.items())
        schema = pa.schema([*own, *added], own.metadata)
        with pq.ParquetWriter(file, schema, use_dictionary=["model"]) as writer:
            for group in _groups(parts):
                # A part that was read back calls its lists' items by Parquet's name for them.
                rows = pa.Table.from_batches([row.cast(own) for _, row in group])
                numbers = [number for number, _ in group]
                cells = [*rows.columns, *(column.take(numbers) for column in columns.values())]
                writer.write_table(pa.Table.from_arrays(cells, schema=schema))


def holds_several(path: Path) -> bool:
    """Whether a file has the rows of more than one id, or several rows without."""
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file)
            if "id" not in table.schema_arrow.names:
                return bool(table.metadata.num_rows > 1)
            return len(table.read(["id"])["id"].unique()) > 1
    except pa.ArrowException:
        return False


def split_parts(path: Path) -> Iterator[Callable[[IO[bytes]], None]]:
    with path.open("rb") as file:
        table = pq.ParquetFile(file)
        names = table.schema_arrow.names
        last = next(n for n, name in enumerate(names) if name in _LAST_FIELDS)
        own = range(last + 1)
        groups = (table.read_row_group(n).select(own) for n in range(table.num_row_groups))
        batches = (batch for group in groups for batch in group.to_batches())
        rows = (batch.slice(n, 1) for batch in batches for n in range(len(batch)))
        for _, part in itertools.groupby(rows, lambda row: row["id"][0].as_py()):
            yield partial(_write_stream, part)
