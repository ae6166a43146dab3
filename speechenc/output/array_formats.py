"""Embeddings and log-probabilities as `npy`, `npz`, `safetensors`, `json` and `jsonl`."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from speechenc.output.sink import FORMAT_VERSION, Sink, Writer, json_bytes
from speechenc.output.spool import Spool
from speechenc.results import CtcTranscript, Embeddings, Tally

Frames = Embeddings | CtcTranscript


def _values(piece: Frames) -> NDArray[Any]:
    return piece.embeddings if isinstance(piece, Embeddings) else piece.log_probabilities


def _settings(piece: Frames) -> dict[str, Any]:
    if isinstance(piece, Embeddings):
        return {"layers": piece.layers, "pool": piece.pool, "frame_rate": piece.frame_rate}
    return {"symbols": piece.symbols, "blank": piece.blank}


@contextmanager
def _spooled(
    sink: Sink, pieces: Iterator[Frames]
) -> Iterator[tuple[dict[str, Spool], dict[str, Any]]]:
    """The whole result: its arrays by name, times first, and its other fields."""
    tally = Tally(pieces)
    axis = max(-2, -_values(tally.first).ndim)
    with Spool(sink.spool_folder, -1) as times, Spool(sink.spool_folder, axis) as values:
        for piece in tally:
            times.append(piece.times)
            values.append(_values(piece))
        name = "embeddings" if isinstance(piece, Embeddings) else "log_probabilities"
        yield {"times": times, name: values}, sink.record(tally.whole()) | _settings(piece)


def _metadata(fields: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in fields.items() if value is not None}
    return given | {"format_version": FORMAT_VERSION}


def _write_npy_header(file: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(
        file, {"descr": dtype.str, "fortran_order": False, "shape": shape}
    )


def _copy_as_npy(spool: Spool, file: IO[bytes]) -> None:
    _write_npy_header(file, spool.dtype, spool.shape)
    spool.copy_to(file)


def write_npy(sink: Sink, pieces: Iterator[Frames]) -> None:
    tally = Tally(pieces)
    values = _values(tally.first)
    if values.ndim != 2 or sink.spool_folder is None:
        with _spooled(sink, iter(tally)) as (arrays, _):
            _, spool = arrays.values()
            _copy_as_npy(spool, sink.file)
        return
    # NumPy leaves room in its header for the first axis to grow.
    _write_npy_header(sink.file, values.dtype, values.shape)
    rows = 0
    for piece in tally:
        sink.file.write(np.ascontiguousarray(_values(piece)).ravel().data)
        rows += len(_values(piece))
    sink.file.seek(0)
    _write_npy_header(sink.file, values.dtype, (rows, values.shape[1]))


def write_npz(sink: Sink, pieces: Iterator[Frames]) -> None:
    import zipfile

    with _spooled(sink, pieces) as (arrays, fields), zipfile.ZipFile(sink.file, "w") as archive:
        for name, spool in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                _copy_as_npy(spool, member)
        for name, value in _metadata(fields).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value)


def write_safetensors(sink: Sink, pieces: Iterator[Frames]) -> None:
    """Write the format by hand, since its library needs the arrays in memory."""
    with _spooled(sink, pieces) as (arrays, fields):
        metadata = {
            name: value if isinstance(value, str) else json_bytes(value).decode()
            for name, value in _metadata(fields).items()
        }
        header: dict[str, Any] = {"__metadata__": metadata}
        stop = 0
        for name, spool in arrays.items():
            start, stop = stop, stop + math.prod(spool.shape) * spool.dtype.itemsize
            kind = f"F{8 * spool.dtype.itemsize}"
            header[name] = {"dtype": kind, "shape": spool.shape, "data_offsets": [start, stop]}
        text = json_bytes(header)
        text += b" " * (-len(text) % 8)
        sink.file.write(struct.pack("<Q", len(text)) + text)
        for spool in arrays.values():
            spool.copy_to(sink.file)


def write_json(sink: Sink, pieces: Iterator[Frames]) -> None:
    import orjson  # It prints a float32 in its shortest form, ten times as fast as `json`.

    with _spooled(sink, pieces) as (arrays, fields):
        write, (_, values) = sink.file.write, arrays.values()
        write(json_bytes(fields | {"shape": values.shape}).removesuffix(b"}"))
        for name, spool in arrays.items():
            is_stacked = len(spool.shape) == 3
            write(f', "{name}": {"[" * is_stacked}'.encode())
            for number, runs in enumerate(spool.layers()):
                write(b",[" if number else b"[")
                for index, run in enumerate(runs):
                    write(
                        b"," * bool(index)
                        + orjson.dumps(run, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
                    )
                write(b"]")
            write(b"]" * is_stacked)
        write(b"}\n")


def write_jsonl(sink: Sink, pieces: Iterator[Frames]) -> None:
    """One line per piece, whose `duration` and `times` are its own."""
    for piece in pieces:
        write_json(sink, iter([piece]))
        sink.file.flush()


ARRAY_WRITERS: dict[str, Writer] = {
    "npy": write_npy,
    "npz": write_npz,
    "safetensors": write_safetensors,
    "json": write_json,
    "jsonl": write_jsonl,
}
