"""Runs of `ctc` and `transcribe` that 0.1.0 began still resume, whatever options came since.

Never write `tests/saved/runs-1` again. `python -m tests.test_saved_runs FOLDER` adds a folder.
"""

import shlex
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest

import speechenc
from reference.checkpoints import rebuild
from speechenc.cli.app import run
from speechenc.corpus import task_spec
from speechenc.corpus.resume_key import KEYED
from speechenc.options import TASKS, FormatOptions, LoadOptions, field_names
from tests.foreign_files import write_whisper_bin
from tests.helpers import STORED, write_clip
from tests.records import copy_outputs, restore_records

SAVED = Path(__file__).parent / "saved" / "runs-1"
RUNS = [
    "ctc in -m ctc.gguf -o ctc/",
    "ctc in -m ctc.gguf -o ctc.jsonl --offset 0.25 --duration 1.5 --channel 0",
    "ctc in -m ctc.gguf -o ctc.ctm --chunk 0",
    "ctc in -m ctc.gguf -o ctc-words.txt --words",
    "ctc in -m ctc.gguf -o ctc-subtitles/ -f srt --max-line-width 20",
    "ctc in -m ctc.gguf -o ctc-raw.txt --raw s16le --rate 8000 --channels 2 --channel each",
    "transcribe in -m ctc.gguf -o head.txt",
    "transcribe in -m moonshine.gguf -o moonshine/",
    "transcribe in -m moonshine.gguf -o moonshine.jsonl --beam 2 --chunk 10",
    "transcribe in -m moonshine.gguf -o moonshine.ctm --aligner ctc.gguf",
    "transcribe in -m whisper.gguf -o whisper/ -f vtt --max-line-count 1",
    "transcribe in -m whisper.gguf -o whisper.parquet -l en --prompt 'a b' --words",
]


def prepare(checkpoint):
    tokens = [*(bytes([byte]) for byte in range(255)), b"ab"]  # A prompt needs a merge.
    whisper = write_whisper_bin(checkpoint("whisper"), Path("whisper.bin"), tokens)
    speechenc.convert(whisper, "whisper.gguf")
    whisper.unlink()
    speechenc.convert(checkpoint("moonshine"), "moonshine.gguf")
    speechenc.convert(checkpoint("wav2vec2-base"), "ctc.gguf")
    add_input("a")


def add_input(name):
    samples = write_clip(f"in/{name}.wav", 2)
    Path(f"in/{name}.pcm").write_bytes((samples * 32768).astype("<i2").tobytes())


def save(folder):
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepare(lambda name: rebuild(STORED / name, Path("checkpoint", name)))
        for line in RUNS:
            assert run(shlex.split(line)) == 0
        copy_outputs(folder)


@pytest.mark.parametrize("line", RUNS)
def test_a_run_resumes_from_its_record(cli, checkpoint, monkeypatch, line):
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)
    prepare(checkpoint)
    restore_records(monkeypatch)
    add_input("b")
    outcome, count = cli(*shlex.split(line)), 2 if "each" in line else 1
    assert outcome.err.splitlines()[-1].startswith(f"{count} done, {count} skipped, 0 failed")


@pytest.mark.parametrize("has_work", [False, True])
def test_a_record_without_the_aligners_digest_gains_it(cli, checkpoint, monkeypatch, has_work):
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)
    prepare(checkpoint)
    restore_records(monkeypatch)
    if has_work:
        add_input("b")
    [arguments] = (shlex.split(line) for line in RUNS if "--aligner" in line)
    assert " 1 skipped, 0 failed" in cli(*arguments).err
    usual = task_spec.content_digest
    with monkeypatch.context() as patch:
        patch.setattr(task_spec, "content_digest", lambda p: usual(p) + "x" * (p.stem == "ctc"))
        cli(*arguments).assert_fails(1, "another model")
    assert cli(*arguments).err.startswith(f"0 done, {1 + has_work} skipped")


def test_webvtt_from_before_word_tags_is_finished_until_overwrite(cli, checkpoint, monkeypatch):
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)
    prepare(checkpoint)
    restore_records(monkeypatch)
    monkeypatch.setattr("speechenc.corpus.record.__version__", "9")
    [arguments] = (shlex.split(line) for line in RUNS if "vtt" in line)
    assert "with --overwrite\n0 done, 1 skipped, 0 failed" in cli(*arguments, "--words").err
    add_input("b")
    assert "1 done, 1 skipped" in cli(*arguments).err
    assert "0 done, 1 skipped, 1 failed" in cli(*arguments, "--words").err
    assert "2 done, 0 skipped" in cli(*arguments, "--words", "--overwrite").err


def test_every_option_is_in_the_key_or_cannot_change_a_result():
    others = {"device", "threads", "stop", "cancel", "watch"}
    assert field_names(*TASKS.values(), LoadOptions, FormatOptions) == {*KEYED, *others}


if __name__ == "__main__":
    save(Path(sys.argv[1]).absolute())
