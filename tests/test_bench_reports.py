"""`bench` on whole transcriptions, and on reports that were saved."""

import csv
import io
import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest

from speechenc.bench import isolation, rows
from tests.helpers import SAMPLE

OLD = Path(__file__).parent / "saved" / "outputs-1" / "bench.json"
"""As release 0.1.0 wrote it."""


def report(audio=None, **medians):
    """That report, for 10 s of audio and with other times."""
    whole = json.loads(OLD.read_text())
    [row] = whole["results"]
    whole["settings"]["audio"], row["seconds"] = audio, 10
    row["times"] |= {k: {"median": v, "spread": 0, "samples": [v]} for k, v in medians.items()}
    return whole


def write(name, whole):
    Path(name).write_text(json.dumps(whole))


@pytest.fixture
def bench(cli, monkeypatch):
    for module in (isolation, rows):
        monkeypatch.setattr(module, "isolated", lambda call: call())
    return partial(cli, "bench")


@pytest.fixture
def shown(cli, monkeypatch):
    """`bench`, which must not run anything."""
    monkeypatch.setattr(isolation, "isolated", None)
    write("slow.json", report(encode=1, prompt=1, token=0.1))
    write("fast.json", report(encode=0.5, prompt=0.5, token=0.025))
    return partial(cli, "bench")


def only_row(outcome):
    [row] = json.loads(outcome.text)["results"]
    return row


@pytest.mark.parametrize(
    ("name", "options", "is_timed", "has_speed"),
    [
        ("moonshine", [], False, True),
        ("moonshine", [SAMPLE, "--tokens", 0], False, False),
        ("wav2vec2-base", [], True, True),
        ("w2v-bert", [SAMPLE], False, False),
    ],
)
def test_a_transcription_is_timed_where_its_time_means_something(
    bench, checkpoint, name, options, is_timed, has_speed
):
    quick = ("-d", "cpu", "-r", 1, "--seconds", 1, "--no-check", "-f", "json")
    row = only_row(bench("-m", checkpoint(name), *quick, *options))
    assert ("transcribe" in row["times"]) == is_timed
    assert bool(row["transcribe_real_time"]) == has_speed


@pytest.mark.parametrize(
    "line",
    [
        "fast.json --compare slow.json",
        "--compare slow.json fast.json",
        "--compare slow.json --compare fast.json",
    ],
)
def test_two_saved_reports_compare_without_a_run(shown, line):
    row = only_row(shown(*line.split(), "-f", "json"))
    assert row["transcribe_real_time"] == 10 / (0.5 + 0.5 + 40 * 0.025)
    ratios = {"encode": 2, "token": 4, "transcribe": 3, "is_estimate": True}
    assert row["comparison"] == {"device": "cpu", "threads": {"cpu": 1}, **ratios}
    text = shown(*line.split()).text
    assert re.search(r"~5\.00.*\(slow\.json\).*2\.00x +4\.00x +~3\.00x", text, re.DOTALL)


@pytest.mark.parametrize(("audio", "ratio"), [("a.wav", 5), ("b.wav", 3)])
def test_timed_transcriptions_compare_only_on_the_same_audio(shown, audio, ratio):
    write("slow.json", report("a.wav", encode=1, prompt=1, token=0.1, transcribe=20))
    write("fast.json", report(audio, encode=0.5, prompt=0.5, token=0.025, transcribe=4))
    row = only_row(shown("fast.json", "--compare", "slow.json", "-f", "json"))
    assert row["transcribe_real_time"] == 2.5
    assert (row["comparison"]["transcribe"], row["comparison"]["is_estimate"]) == (
        ratio,
        ratio == 3,
    )


def test_the_first_releases_report_opens_whole(shown):
    old, new = json.loads(OLD.read_text()), json.loads(shown(OLD, "-f", "json").text)
    assert new["results"][0].pop("transcribe_real_time") is None
    assert new == old
    assert "1.00x" in shown(OLD, "--compare", OLD).text


def test_a_saved_report_goes_into_every_format(shown):
    assert shown("fast.json", "-o", "fast.jsonl", "--plot", "fast.png").status == 0
    assert Path("fast.png").read_bytes().startswith(b"\x89PNG")
    assert shown("fast.json", "-f", "jsonl").text == Path("fast.jsonl").read_text()
    Path("twice.jsonl").write_text(2 * Path("fast.jsonl").read_text())
    table = shown("twice.jsonl", "--compare", "slow.json", "-f", "csv").text
    assert [each["comparison.encode"] for each in csv.DictReader(io.StringIO(table))] == ["2.0"] * 2


def test_a_report_from_windows_or_a_later_release_compares(shown):
    other = report(encode=1)
    other["results"][0] |= {"model": r"C:\models\Model.gguf", "joules": 3}
    Path("other.json").write_text(json.dumps(other, indent=1), "utf-16", newline="\r\n")
    row = only_row(shown("fast.json", "--compare", "other.json", "-f", "json"))
    assert row["comparison"]["encode"] == 2


def test_an_earlier_comparison_does_not_outlive_a_new_one(shown):
    shown("fast.json", "--compare", "slow.json", "-o", "both.json")
    assert "2.00x" in shown("both.json").text
    assert "no match" in shown("both.json", "--compare", OLD).text


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("fast.json -r 3", "--repetitions"),
        ("fast.json --compare slow.json -t 2", "--threads"),
        ("fast.json --compare slow.json --compare slow.json", "two reports"),
        ("fast.json --compare slow.json -o fast.json", "overwrite"),
        ("absent.json", "cannot read"),
        ("table.csv", "not the output"),
        ("mixed.jsonl", "other machines"),
    ],
)
def test_mistakes(shown, line, word):
    shutil.copy(SAMPLE, "table.csv")
    Path("mixed.jsonl").write_text(f"{json.dumps(report())}\n{json.dumps(report('a.wav'))}\n")
    shown(*line.split()).assert_fails(2, word)


@pytest.mark.parametrize(
    "change",
    [
        {"times": {}},
        {"times": {"encode": {"median": 0, "spread": 0, "samples": [0]}}},
        {"times": {"encode": {"median": float("nan"), "spread": 0, "samples": [1]}}},
        {"threads": 2},
        {"threads": {}},
        {"seconds": "10"},
        {"model": None},
        {"profile": {"encoder": {"multiply": 0}}},
    ],
)
def test_a_damaged_report_is_one_line(shown, change):
    whole = report()
    whole["results"][0] |= change
    write("bad.json", whole)
    shown("fast.json", "--compare", "bad.json").assert_fails(2, "bad.json", "not the output")
