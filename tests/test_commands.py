"""`encode` and `ctc`: options, formats and exit statuses."""

import csv
import io
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors import safe_open

import speechenc
from reference.checkpoints import voice_like
from reference.corpus import relative_error
from tests.helpers import STORED, write_clip


@pytest.fixture
def run(cli, small_gguf):
    """With a small model, in a folder that holds `a.wav`."""
    write_clip("a.wav", 3)
    return lambda line, *more: cli(*line.split(), *more, "-m", small_gguf)


@pytest.fixture(scope="module")
def model(small_gguf):
    with speechenc.load(small_gguf) as model:
        yield model


def read_back(path):
    """The fields of a result, by the format's own library."""
    match Path(path).suffix:
        case ".npy":
            return {"embeddings": np.load(path)}
        case ".npz":
            return dict(np.load(path))
        case ".safetensors":
            with safe_open(path, "numpy") as file:
                numbers = {
                    k: json.loads(file.metadata()[k]) for k in ("window", "frame_rate", "start")
                }
                return (
                    file.metadata()
                    | numbers
                    | {k: file.get_tensor(k) for k in ("embeddings", "times")}
                )
    first, *_ = lines = [json.loads(line) for line in Path(path).read_text().splitlines()]
    axis = 0 if first["pool"] else -2
    return first | {
        "embeddings": np.concatenate([line["embeddings"] for line in lines], axis),
        "times": np.concatenate([line["times"] for line in lines]),
        "duration": sum(line["duration"] for line in lines),
    }


@pytest.mark.parametrize("format", ["npy", "npz", "safetensors", "json", "jsonl"])
@pytest.mark.parametrize(
    "options",
    [{}, {"layer": "0,2"}, {"pool": "mean"}, {"layer": "all", "pool": "meanstd"}, {"dtype": "f16"}],
    ids=str,
)
def test_every_format_of_embeddings(run, model, format, options):
    flags = [f"--{name}={value}" for name, value in options.items()]
    assert run(f"encode a.wav --chunk 2 --offset 0.25 -o out.{format}", *flags).text == ""
    found, expected = (
        read_back(f"out.{format}"),
        model.encode("a.wav", chunk=2, offset=0.25, **options),
    )
    values, kind = found["embeddings"], np.float16 if "dtype" in options else np.float32
    values = values.astype(kind) if "json" in format else values
    assert values.dtype == kind
    np.testing.assert_array_equal(values, expected.embeddings, strict=True)
    if format != "npy":
        count = 1 if "pool" in options else (44000 - 400) // 320 + 1
        np.testing.assert_allclose(found["times"], 0.25 + np.arange(count) / 50)
        fields = [found[name] for name in ("id", "path", "model", "start", "window", "frame_rate")]
        assert fields == ["a", "a.wav", model.name, 0.25, 2, 50]
        assert float(found["duration"]) == pytest.approx(2.75)


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("1", "1"),
        ("encoder", "encoder"),
        ("2,0", ["2", "0"]),
        ("1-1", ["1"]),
        ("all", ["0", "1", "2"]),
    ],
)
def test_layers_are_those_of_transformers(cli, checkpoint, choice, names):
    stored = np.load(STORED / "wav2vec2-base" / "expected.npz")
    write_clip("a.wav", stored["samples"] / 16000)
    done = cli(
        "encode",
        "a.wav",
        "-m",
        f"{checkpoint('wav2vec2-base')}:f32",
        "--layer",
        choice,
        "-f",
        "npy",
    )
    expected = stored[names] if isinstance(names, str) else np.stack([stored[n] for n in names])
    assert relative_error(np.load(io.BytesIO(done.out)), expected) < 1e-4


def test_every_format_of_text(run):
    run("ctc a.wav --offset 1 -o a.npz")
    frames = np.load("a.npz")
    logs, symbols = frames["log_probabilities"], frames["symbols"]
    np.testing.assert_allclose(np.exp(logs).sum(1), 1, rtol=1e-5)
    np.testing.assert_array_equal(np.load(io.BytesIO(run("ctc a.wav --offset 1 -f npy").out)), logs)
    chosen = [symbols[number] for number, _ in itertools.groupby(logs.argmax(1))]
    expected = "".join(each for each in chosen if len(each) == 1).replace("|", " ").split()
    assert expected

    def output(options):
        return run(f"ctc a.wav --offset 1 {options}").text

    assert output("") == " ".join(expected) + "\n"
    assert output("-f json") == output("-f jsonl")
    record = json.loads(output("-f json"))
    assert (record["text"].split(), record["start"], record["duration"]) == (expected, 1, 2)
    words = [(w["start"], w["end"], w["word"]) for s in record["segments"] for w in s["words"]]
    letters = frames["times"][[len(each) == 1 and each != "|" for each in symbols[logs.argmax(1)]]]
    assert (words[0][0], words[-1][1]) == pytest.approx((letters[0], letters[-1] + 0.02))
    assert [word for *_, word in words] == expected
    assert output("--words").splitlines() == [f"{a:.2f}\t{b:.2f}\t{word}" for a, b, word in words]
    rows = csv.DictReader(io.StringIO(output("--words -f tsv")), delimiter="\t")
    assert [(int(r["start"]) / 1000, int(r["end"]) / 1000, r["text"]) for r in rows] == words
    lines = [line.split() for line in output("-f ctm").splitlines()]
    assert [(float(a), round(float(a) + float(d), 3), w) for _, _, a, d, w, _ in lines] == words


def test_channels(run, model):
    samples = np.stack([voice_like(16000, seed) for seed in (1, 2)], 1)
    soundfile.write("b.wav", samples, 16000, "FLOAT")
    Path("b.pcm").write_bytes(samples.tobytes())
    assert run("encode b.wav --channel each -o out/").status == 0
    assert (
        run("encode b.pcm --raw f32le --rate 16000 --channels 2 --channel 1 -o raw.npz").status == 0
    )
    alone = [model.encode(each, sample_rate=16000).embeddings for each in samples.T]
    np.testing.assert_array_equal([np.load(f"out/b.ch{n}.npy") for n in (0, 1)], alone)
    np.testing.assert_array_equal(np.load("raw.npz")["embeddings"], alone[1])
    assert np.load("raw.npz")["channel"] == 1
    run("encode b.wav --channel 2 -f npy").assert_fails(1, "b.wav", "no channel 2")
    run("encode b.wav --channel each -o b.npy").assert_fails(2, "one result")


@pytest.mark.parametrize(
    "command", ["encode -o out.npy", "encode -o out/", "ctc -o out.txt", "ctc"]
)
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.wav", "No such file"),
        ("notes.txt", "audio"),
        ("nothing.wav", "empty"),
        ("empty.wav", "no samples"),
        ("click.wav", "too short: 20 ms"),
    ],
)
def test_a_bad_input_gives_one_line_and_no_output(run, command, name, cause):
    Path("notes.txt").write_text("Not a recording.\n" * 100)
    Path("nothing.wav").touch()
    write_clip("empty.wav", 0)
    write_clip("click.wav", 0.02)
    before = set(Path().rglob("*.*"))
    run(command, name).assert_fails(1, name, cause)
    assert {path for path in Path().rglob("*.*") if ".speechenc" not in path.parts} == before


def test_an_input_that_fails_part_way_leaves_nothing_and_the_run_goes_on(run):
    soundfile.write("bad.wav", np.append(voice_like(160000), np.nan), 16000, "FLOAT")
    Path("old.npy").write_bytes(b"earlier")
    run("encode bad.wav --chunk 2 -o old.npy").assert_fails(1, "NaN")
    assert Path("old.npy").read_bytes() == b"earlier"
    run("encode bad.wav a.wav --chunk 4 -o all.jsonl -q").assert_fails(1, "NaN")
    failed, done = map(json.loads, Path("all.jsonl").read_text().splitlines())
    assert (list(failed), done["id"]) == (["id", "path", "error"], "a")


@pytest.mark.parametrize(
    "line",
    [
        "encode",
        "encode a.wav --layer 3",
        "encode a.wav --layer 2-1",
        "encode a.wav --layer 1,output",
        "encode a.wav --pool sum",
        "encode a.wav --dtype f8",
        "encode a.wav -t 0",
        "encode a.wav -t many",
        "encode a.wav -o a.doc",
        "encode a.wav -o a.npy -f json",
        "encode a.wav b.wav -o a.npy",
        "encode a.wav --rate 8000",
        "encode a.wav --raw s16le",
        "encode a.wav --channel left",
        "encode a.wav --chunk 0.1",
        "encode a.wav --plot a.jpg",
        "encode a.wav b.wav --plot a.png",
        "encode - --channel each",
        "encode - -",
        "ctc a.wav --words -o a.npy",
        "align a.wav a.txt --shard 0/2",
    ],
)
def test_wrong_usage(run, line):
    run(line).assert_fails(2)
    assert [path.name for path in Path().iterdir()] == ["a.wav"]


def test_an_output_never_replaces_an_input_or_the_model(run, small_gguf):
    Path("link.npy").symlink_to("a.wav")
    Path("link.png").symlink_to("a.wav")
    for options in (
        ["-o", "a.wav"],
        ["-o", "link.npy"],
        ["-o", small_gguf],
        ["--plot", "link.png"],
    ):
        run("encode a.wav -f npy", *options).assert_fails(2, "overwrite")


def test_a_place_that_cannot_be_written_is_found_before_the_model_loads(run, monkeypatch):
    monkeypatch.setattr("speechenc.corpus.task_spec.Model", None)
    run("encode a.wav -o a.wav/b/c.npy").assert_fails(1, "not a writable folder")
    run("encode a.wav -o a.wav/b/").assert_fails(1, "not a writable folder")
    Path("a.png").mkdir()
    run("encode a.wav --plot a.png").assert_fails(1, "a.png", "a folder")


def test_threads_and_timing(run):
    done = run("ctc a.wav -t 1 --timing")
    assert done.text == run("ctc a.wav -t cpu=2").text
    assert re.search(r"1 thread, \S+ kernels", done.err)
    assert re.findall(r"^(\D+?) +\d+\.\d ms$", done.err, re.M) == [
        "load",
        "audio",
        "front end",
        "encoder",
        "output",
    ]
    assert "3.00 s of audio" in done.err


def test_a_warning_is_one_line_that_quiet_hides(run):
    Path("cut.wav").write_bytes(Path("a.wav").read_bytes()[:-64000])
    assert run("ctc cut.wav").err == "warning: cut.wav: cut off at 2.00 s; using what is there\n"
    assert run("ctc cut.wav -q").err == ""


@pytest.mark.parametrize("command", ["encode --layer all --pool mean", "ctc"])
def test_plot(run, command):
    from matplotlib.image import imread

    write_clip("long.wav", 45)
    assert run(command, "long.wav", "--plot", "out/a.png").out == run(command, "long.wav").out
    for band in np.array_split(imread("out/a.png")[40:-60, 150:-50, :3], 4):
        assert band.std() > 0.02
