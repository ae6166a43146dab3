"""Files that a release has written, as users keep them, still open.

`tests/saved/outputs-1` holds version 1 of each format. Never write it again: when a version rises,
add a folder with `python -m tests.test_saved_files FOLDER`.
"""

import json
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors import safe_open

import speechenc
from reference.checkpoints import rebuild
from reference.corpus import relative_error
from speechenc.bench import isolation, rows
from speechenc.cli.app import run
from tests.helpers import STORED, write_clip
from tests.records import copy_outputs, restore_records

SAVED = Path(__file__).parent / "saved" / "outputs-1"
ENCODE = "encode in -m model.gguf --layer 0,2 --pool mean -o"
OUTPUTS = ["out/ -f npz", "out/ -f safetensors", "all.parquet"]
BENCH = "bench -m model.gguf -d cpu -t 1 -r 2 --seconds 1 --no-check -q"
EXPECTED = np.load(STORED / "wav2vec2-base" / "expected.npz")


def prepare(checkpoint):
    """The model, and the clip that transformers was given."""
    speechenc.convert(checkpoint, "model.gguf", "f32")
    write_clip("in/a.wav", EXPECTED["samples"] / 16000)


def save(folder):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepare(rebuild(STORED / "wav2vec2-base", Path("checkpoint")))
        for line in [*(f"{ENCODE} {each}" for each in OUTPUTS), f"{BENCH} -o bench.json"]:
            assert run(line.split()) == 0
        copy_outputs(folder)


@pytest.fixture
def saved(cli, checkpoint, monkeypatch):
    """The folder as the release left it, with the times of its files, which git does not keep."""
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)
    prepare(checkpoint("wav2vec2-base"))
    restore_records(monkeypatch)
    return lambda line: cli(*line.split())


def contents(path):
    """Every field and array, by the format's own library."""
    if path.suffix == ".npz":
        return {name: value.tolist() for name, value in np.load(path).items()}
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        return table.to_pylist()[0] | {"format_version": table.schema.metadata[b"format_version"]}
    with safe_open(path, "numpy") as file:
        return file.metadata() | {name: file.get_tensor(name).tolist() for name in file.keys()}  # noqa: SIM118


@pytest.mark.parametrize(
    ("output", "name"),
    [*zip(OUTPUTS, ["out/a.npz", "out/a.safetensors", "all.parquet"], strict=True)],
)
def test_a_result_opens_and_its_fields_are_still_written(cli, checkpoint, output, name):
    prepare(checkpoint("wav2vec2-base"))
    assert cli(*f"{ENCODE} {output}".split()).status == 0
    old, new = contents(SAVED / name), contents(Path(name))
    expected = np.stack([EXPECTED[layer].mean(0) for layer in "02"])
    for fields in (old, new):
        assert relative_error(np.array(fields.pop("embeddings")), expected) < 1e-4
        fields["path"] = Path(fields["path"])
    assert int(old["format_version"]) == 1
    assert old == {name: new[name] for name in old}


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_run_resumes_from_its_record(saved, output):
    write_clip("in/b.wav")
    assert saved(f"{ENCODE} {output}").err.startswith("1 done, 1 skipped, 0 failed")
    if output == "all.parquet":
        first, second = pq.read_table(output).to_pylist()
        assert ([first], second["id"]) == (pq.read_table(SAVED / output).to_pylist(), "b")


def test_bench_compares_with_its_report(saved, monkeypatch):
    for module in (isolation, rows):
        monkeypatch.setattr(module, "isolated", lambda call: call())
    old = json.loads((SAVED / "bench.json").read_text())
    new = json.loads(saved(f"{BENCH} --compare bench.json -f json").text)
    [before], [now] = old["results"], new["results"]
    ratio = before["times"]["encode"]["median"] / now["times"]["encode"]["median"]
    assert now["comparison"]["encode"] == pytest.approx(ratio)
    assert before.keys() <= now.keys()
    assert all(old[part].keys() <= new[part].keys() for part in ("machine", "settings"))


@pytest.mark.parametrize(
    ("name", "line", "status"),
    [
        ("out/.speechenc/record.jsonl", f"{ENCODE} out/ --overwrite", 1),
        ("all.parquet.run/record.jsonl", f"{ENCODE} all.parquet", 1),
        ("bench.json", f"{BENCH} --compare bench.json", 2),
    ],
)
def test_a_newer_version_is_refused_and_left_alone(saved, name, line, status):
    newer = re.sub(r'(?<="format_version": )1', "2", Path(name).read_text())
    Path(name).write_text(newer)
    saved(line).assert_fails(status, name, "version 2", "upgrade")
    assert Path(name).read_text() == newer


if __name__ == "__main__":
    save(Path(sys.argv[1]).absolute())
