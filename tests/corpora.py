"""Small corpora, and reading back what a run has made of them."""

import json
from pathlib import Path

import pyarrow.parquet as pq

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


def results(folder="out"):
    """Everything but the record."""
    return {
        str(path.relative_to(folder)): (
            pq.read_table(path).to_pylist() if path.suffix == ".parquet" else path.read_bytes()
        )
        for path in Path(folder).rglob("*")
        if path.is_file() and path.name != "record.jsonl"
    }


def recorded(kind, folder="out"):
    [record] = Path(folder).rglob("record.jsonl")
    lines = map(json.loads, record.read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]
