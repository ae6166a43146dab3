"""`bench` and `devices`. Nothing here depends on how long anything takes."""

import csv
import io
import json
import os
import re
import statistics
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import speechenc
from speechenc.bench import isolation, rows, sweep
from speechenc.bench.hardware import describe_machine
from speechenc.engines.engine import Engine
from speechenc.engines.threads.counts import default_threads
from speechenc.models.registry import CATALOGUE
from tests.helpers import SAMPLE, in_subprocess
from tests.shallow import ONE_OF_EACH, shallow_model


@pytest.fixture
def bench(cli, checkpoint, monkeypatch):
    """In this process, which is quicker."""
    for module in (isolation, rows):
        monkeypatch.setattr(module, "isolated", lambda call: call())
    monkeypatch.setenv("COLUMNS", "80")
    quick = ("-d", "cpu", "-r", 2, "--seconds", 1, "--tokens", 2, "-q")
    return partial(cli, "bench", "-m", checkpoint("moonshine"), *quick)


def results(outcome):
    return json.loads(outcome.out)["results"]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,2,4"], [1, 2, 4]),
        (["1-4"], [1, 2, 3, 4]),
        (["2-9+3"], [2, 5, 8]),
        (["1-8*2", "6,8"], [1, 2, 4, 8, 6]),
    ],
)
def test_lists_and_ranges(texts, expected):
    assert sweep.numbers("-t", texts) == expected


@pytest.mark.parametrize("text", ["", "0", "4-2", "1-8*1", "1-8+0", "0-8*2", "1.5", "1-99999", "x"])
def test_a_range_that_is_empty_or_endless_is_wrong_usage(bench, text):
    bench("-t", text).assert_fails(2, "-t", "1-32*2")


@pytest.mark.parametrize(
    ("options", "status", "word"),
    [
        (["--type", "q9"], 2, "q9"),
        (["--type", "f16", "-m", "random:moonshine-tiny:f32"], 2, "give one"),
        (["--seconds", "1e9"], 2, "--seconds"),
        (["-m", "random:nothing"], 1, "no such file or model"),
        (["-o", "x.txt"], 2, "jsonl"),
        (["-o", "x.csv", "--format", "json"], 2, "contradicts"),
        (["-o", SAMPLE / "x.csv"], 1, "cannot write"),
        (["--plot", "x.gif"], 2, ".png"),
        (["--compare", SAMPLE], 2, "not the output"),
        (["absent.wav"], 1, "absent.wav"),
    ],
)
def test_mistakes_are_found_before_any_work(bench, monkeypatch, options, status, word):
    monkeypatch.setattr(rows, "run_sweep", None)
    bench(*options).assert_fails(status, word)


def test_a_real_sweep_gives_a_row_for_each_configuration_even_one_that_fails(checkpoint):
    outcome = in_subprocess(
        *("bench", SAMPLE, "-m", checkpoint("moonshine"), "--type", "q8_0", "-d", "abacus,cpu"),
        *("-t", 2, "-j", 2, "-r", 3, "--seconds", 2, "--tokens", 3, "--format", "json"),
    )
    assert outcome.status == 1 and "1 of 2" in outcome.err
    report = json.loads(outcome.out)
    failed, row = report["results"]
    assert report["format_version"] == 1 and report["machine"]["versions"]["ggml"] == "0.15.3"
    assert "no device named 'abacus'" in failed["error"] and not failed["times"]
    assert row["error"] is None
    stages = {"load", "front_end", "encoder", "encode", "prompt", "token", "transcribe"}
    assert row["times"].keys() == stages
    assert row["transcribe_real_time"] == 2 * 2 / row["times"]["transcribe"]["median"]
    for timing in row["times"].values():
        assert len(timing["samples"]) == 3
        assert timing["median"] == statistics.median(timing["samples"]) > 0
    assert row["times_real_time"] == pytest.approx(2 * 2 / row["times"]["encode"]["median"])
    assert 20e6 < row["peak_bytes"] < 1e9
    assert all(1e-4 < error < 0.1 for error in row["deviation"].values())


def test_every_combination_runs(bench):
    found = results(bench("--type", "f32,f16", "-t", "1-2", "--seconds", 0.5, "--format", "json"))
    assert [(row["type"], row["threads"]["cpu"], row["seconds"]) for row in found] == [
        (kind, count, seconds)
        for kind in ("f32", "f16")
        for count in (1, 2)
        for seconds in (1, 0.5)
    ]


def test_a_crash_is_one_line():
    with pytest.raises(speechenc.DeviceError, match=r"^Abort"):
        isolation.isolated(os.abort)
    assert isolation.isolated(os.getpid) != os.getpid()


@pytest.mark.parametrize("half", ["encoder", "decoder"])
@pytest.mark.parametrize("factor", [1.05, np.nan])
def test_a_fast_wrong_backend_is_caught(bench, monkeypatch, half, factor):
    def spoiled(configuration, *arguments):
        trial = run_trial(configuration, *arguments)
        if configuration.type != "f32":
            trial.outputs[half] *= factor
        return trial

    run_trial = rows.run_trial
    monkeypatch.setattr(rows, "run_trial", spoiled)
    outcome = bench()
    assert outcome.status == 1 and f"the {half} is off" in outcome.err
    assert b"WRONG" in outcome.out


def test_formats_hold_the_same_rows_and_the_machine(bench):
    options, processor = ("-t", "1,2", "--format"), describe_machine().processor
    lines = [json.loads(line) for line in bench(*options, "jsonl").text.splitlines()]
    assert [(each["threads"], each["machine"]["processor"]) for each in lines] == [
        ({"cpu": count}, processor) for count in (1, 2)
    ]
    records = list(csv.DictReader(io.StringIO(bench(*options, "csv").text)))
    assert [(each["threads.cpu"], each["machine.processor"]) for each in records] == [
        (count, processor) for count in "12"
    ]
    assert len(json.loads(records[0]["times.token.samples"])) == 2
    markdown = bench(*options, "md").text
    assert processor in markdown and "| threads | load ms |" in markdown and "\n| 2 | " in markdown


def test_a_wide_table_is_split_rather_than_cut(bench):
    text = bench("--type", "f32,q8_0", "-t", "2,3", "-j", "1,2", "--seconds", 0.5).text
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text
    assert all(word in text for word in ("jobs", "encoder", "GFLOP", "error"))


def test_compare_takes_the_same_settings_or_else_the_fastest(bench, tmp_path):
    bench("-t", "1,2", "-o", "other.json")
    other = json.loads((tmp_path / "other.json").read_text())
    for row, seconds in zip(other["results"], (100, 10), strict=True):
        row["times"]["encode"]["median"] = seconds
        row["model"] = "/elsewhere/moonshine"
    (tmp_path / "other.json").write_text(json.dumps(other))
    options = ("-t", "1,3", "--type", "f16,f32", "--compare", "other.json")
    same, nearest, *unmatched = results(bench(*options, "--format", "json"))
    for row, seconds in ((same, 100), (nearest, 10)):
        assert row["comparison"]["encode"] == pytest.approx(
            seconds / row["times"]["encode"]["median"]
        )
    assert [row["comparison"] for row in unmatched] == [None, None]
    assert re.search("no match.*A match needs", bench(*options).text, re.DOTALL)
    bench(*options, "-o", "other.json").assert_fails(2, "overwrite")


def test_profile_covers_both_halves(bench):
    (row,) = results(bench("--profile", "--format", "json"))
    assert row["profile"].keys() == {"encoder", "decoder"}
    assert {"cached_attention", "set_rows"} & row["profile"]["decoder"].keys()


@pytest.mark.parametrize("swept", [("-t", "1,2"), ("--type", "f32,f16")])
def test_plot(bench, tmp_path, swept):
    assert bench(*swept, "--plot", "sweep.png").status == 0
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


def test_only_what_decodes_pays_for_a_random_decoder(cli, bench, empty_cache):
    def decoders():
        return list(empty_cache.glob("models/*decoder*.gguf"))

    command = ("bench", "-m", "random:moonshine-tiny", "-d", "cpu", "--seconds", 0.5, "--no-check")
    (row,) = results(cli(*command, "--tokens", 0, "--format", "json"))
    assert "token" not in row["times"] and not decoders()
    (row,) = results(cli(*command, "--format", "json"))
    assert "token" in row["times"] and len(decoders()) == 1


def test_devices_lists_the_cpu(cli):
    machine = json.loads(cli("devices", "--json").text)
    assert machine["default_threads"] == default_threads()
    (cpu,) = (each for each in machine["devices"] if each["name"] == "cpu")
    with closing(Engine("cpu")) as engine:
        assert cpu["kernels"] == engine.path and cpu["total_bytes"] > 1e8
    assert cpu["kernels"] in cli("devices").text


@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if CATALOGUE[name][0].decoder])
def test_a_random_decoder_can_transcribe(name, monkeypatch, empty_cache):
    with speechenc.load(shallow_model(name, monkeypatch)) as model:
        assert "transcribe" in speechenc.describe(model.name).commands
        assert not list(empty_cache.glob("models/*decoder*"))
        language = "en" if name.startswith("seamless") else None
        assert model.transcribe(SAMPLE, duration=1, language=language).duration == 1
        assert list(empty_cache.glob("models/*decoder*"))
