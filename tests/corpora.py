"""Small corpora, and reading back what a run has made of them."""

import itertools
import json
import os
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import kaldiio
import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.helpers import write_clip

OUTPUTS = [
    *(f"encode -o out/ -f {each}" for each in ("npy", "npz", "safetensors", "json", "jsonl")),
    *(f"ctc -o out/ -f {each}" for each in ("txt", "tsv", "ctm", "srt", "vtt")),
    *(f"encode --layer 0,2 -o out/all.{each}" for each in ("jsonl", "parquet", "ark")),
    *(f"ctc -o out/all.{each}" for each in ("jsonl", "txt", "ctm", "parquet")),
]


def write_corpus(count, folder="in"):
    """Clips of many lengths in two subfolders. Returns their samples by id, in order."""
    names = sorted(f"{'ab'[number % 2]}/{number // 2:02}" for number in range(count))
    return {
        name: write_clip(f"{folder}/{name}.wav", 0.3 + number % 7 / 10, number)
        for number, name in enumerate(names)
    }


def _rows(path):
    """Of a Parquet file. Given its name, pyarrow may close it too late for Windows to delete it."""
    with path.open("rb") as file:
        return pq.ParquetFile(file).read().to_pylist()


def results(folder="out"):
    """Everything but the record."""
    return {
        path.relative_to(folder).as_posix(): (
            _rows(path) if path.suffix == ".parquet" else path.read_bytes()
        )
        for path in Path(folder).rglob("*")
        if path.is_file() and path.stem != "record"
    }


def recorded(kind, folder="out"):
    [record] = Path(folder).rglob("record.jsonl")
    lines = map(json.loads, record.read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]


def entries(folder="out"):
    """Each result that a reader finds, by its file (or its folder's suffix) and its id."""
    found = {}
    for path in Path(folder).glob("*.*"):
        if path.suffix == ".npy":
            found["npy", path.stem] = np.load(path).tolist()
        elif path.suffix == ".ark":
            with path.open("rb") as ark:
                found |= {(path.name, id): each.tolist() for id, each in kaldiio.load_ark(ark)}
        elif path.suffix in (".jsonl", ".parquet"):
            is_text = path.suffix == ".jsonl"
            lines = path.read_text().splitlines() if is_text else ()
            rows = map(json.loads, lines) if is_text else _rows(path)
            found |= {(path.name, row["id"]): row for row in rows if "error" not in row}
    return found


@contextmanager
def killed(moment, folder="out"):
    """Leave the folder as `kill -9` would: a copy of the disk then, with nothing tidied up.

    The moments, from 0, are those just before and just after each rename and removal. Yields a
    list that is filled if the moment came.
    """
    moments, has_come = itertools.count(), []

    def copy_if_due():
        if threading.current_thread() is threading.main_thread() and next(moments) == moment:
            has_come.append(moment)
            shutil.copytree(folder, "killed") if Path(folder).exists() else Path("killed").mkdir()

    def watched(function):
        def call(*arguments, **options):
            copy_if_due()
            function(*arguments, **options)
            copy_if_due()

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        yield has_come
    if has_come:
        shutil.rmtree(folder, ignore_errors=True)
        Path("killed").rename(folder)
