"""Errors against references, and what of a manifest is saved with each result."""

import csv
import io
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import speechenc
from speechenc.corpus.job import Job, Outcome
from speechenc.output import annotated
from speechenc.text.scoring import Score, score
from tests.corpora import entries, killed, recorded, results
from tests.helpers import write_clip
from tests.records import restore_records
from tests.test_saved_runs import SAVED, add_input, prepare

ANNOTATED = ["out/all.jsonl", "out/all.parquet", "out/ -f json", "out/ -f jsonl"]


@pytest.mark.parametrize(
    ("reference", "heard", "expected"),
    [
        ("the cat sat on the mat", "The bat sat the mat, too.", (1, 1, 1, 6, "word")),
        ("今日は、いい天気です。", "今日は良い 天気です", (1, 0, 0, 9, "character")),
        ("キャット", "キヤツト", (2, 0, 0, 4, "character")),
        ("コーヒー", "ｺｰﾋ", (0, 1, 0, 4, "character")),
        ("我想买iPhone 15手机", "我 想 卖 iphone 15 手机", (1, 0, 0, 7, "character")),
        ("we flew to 北京 on Monday", "we flew to 南京 Monday", (1, 1, 0, 7, "word")),
        ("น้ำดี", "นำ ดี", (0, 1, 0, 5, "character")),
        ("ខ\u200bគ", "ខគ", (0, 0, 0, 2, "character")),
        ("葛\U000e0100城'市'", "葛城市", (0, 0, 0, 3, "character")),
        ("나는 학교에 간다", "나는 학교 간다", (1, 0, 0, 3, "word")),
        ("", "はい", (0, 0, 2, 0, "character")),
        ("one two", "", (0, 2, 0, 2, "word")),
    ],
)
def test_a_score(reference, heard, expected):
    assert score(reference, heard) == Score(*expected)


def test_a_corpus_in_two_scripts_has_a_rate_for_each():
    summary = speechenc.Summary()
    summary.add(Job("a", reference="今日はいい天気です"), Outcome(text="今日は良い天気です"), True)
    assert (summary.word_error_rate, summary.character_error_rate) == (None, 1 / 9)
    summary.add(Job("b", reference="one two three"), Outcome(text="one"), True)
    assert (summary.word_error_rate, summary.character_error_rate) == (2 / 3, 1 / 9)
    assert summary.error_rate == 3 / 12
    assert (summary.substitutions, summary.deletions, summary.insertions) == (1, 2, 0)


@pytest.fixture
def run(cli, small_gguf):
    for seed, name in enumerate("abc"):
        write_clip(f"{name}.wav", 2, seed)
    return lambda line: cli(*line.split(), "-m", small_gguf)


@pytest.fixture
def said(run):
    return run("ctc a.wav").text.strip()


def write_manifest(*rows):
    Path("m.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def rows():
    """The results in `out`, in order and without their nulls."""
    found = entries() | {p.name: json.loads(p.read_text()) for p in Path("out").glob("*.json")}
    ordered = sorted(found.values(), key=lambda row: row["id"])
    return [{key: value for key, value in row.items() if value is not None} for row in ordered]


def added(row):
    names = [*row]
    last = "segments" if "segments" in row else "embeddings"
    return {name: row[name] for name in names[names.index(last) + 1 :]}


def test_the_closing_line_names_each_unit(run, said):
    words = len(said.split())
    write_manifest({"path": "a.wav", "id": "j", "text": "あ" * 40})
    assert run("ctc --manifest m.jsonl").err.endswith(
        "time; character error rate 100.00% (40/40)\n"
    )
    write_manifest({"path": "a.wav", "id": "j", "text": "あ" * 40}, {"path": "a.wav", "text": said})
    assert run("ctc --manifest m.jsonl").err.endswith(
        f"; word error rate 0.00% (0/{words}); character error rate 100.00% (40/40); "
        f"mixed error rate {40 / (40 + words):.2%} (40/{40 + words})\n"
    )


@pytest.mark.parametrize("output", ANNOTATED)
def test_references_errors_and_columns_are_saved(run, said, output):
    text, words = f"{said} and more.", len(said.split()) + 2
    first = {"path": "a.wav", "speaker": "0019", "text": text, "age": 31, "language": "de"}
    write_manifest(first, {"path": "b.wav", "tags": ["x", "y"], "duration": 2})
    assert run(f"ctc --manifest m.jsonl -o {output}").status == 0
    counts = {"substitutions": 0, "deletions": 2, "insertions": 0, "reference_length": words}
    columns = {"unit": "word", "speaker": "0019", "age": 31, "manifest_language": "de"}
    assert [*map(added, rows())] == [{"reference": text} | counts | columns, {"tags": ["x", "y"]}]
    assert rows()[0]["text"] == said


@pytest.mark.parametrize("count", [1, 3])
def test_standard_output_has_them_too_even_for_a_failure(run, count):
    listed = [{"path": f"{name}.wav", "text": "x", "n": name} for name in ["a", "gone", "b"]]
    write_manifest(*listed[:count])
    run("ctc --manifest m.jsonl -o all.jsonl")
    printed = run("ctc --manifest m.jsonl -f jsonl").out
    assert printed == Path("all.jsonl").read_bytes()
    assert [json.loads(line)["n"] for line in printed.splitlines()] == ["a", "gone", "b"][:count]


@pytest.mark.parametrize("output", ["out/all.jsonl", "out/all.parquet"])
def test_each_window_of_embeddings_has_its_columns(run, output):
    write_clip("a.wav", 5)
    Path("m.csv").write_text("path,language,text,,note,note\na.wav,de,Ja,7,=1+1,\n")
    assert run(f"encode --manifest m.csv --chunk 2 -o {output}").status == 0
    [found] = results().values()
    found = found if isinstance(found, list) else [*map(json.loads, found.splitlines())]
    expected = {"reference": "Ja", "language": "de", "note": "=1+1", "note.5": ""}
    assert len(found) > 1
    assert [*map(added, found)] == [expected] * len(found)


@pytest.mark.parametrize("command", ["encode", "ctc", "vad"])
def test_no_column_replaces_a_field(cli, small_gguf, command):
    write_clip("a.wav")
    model = SAVED.with_name("gguf-1") / "silero.gguf" if command == "vad" else small_gguf
    arguments = command, "--manifest", "m.jsonl", "-m", model, "-f", "jsonl"
    write_manifest({"path": "a.wav", "text": "x"})
    own = json.loads(cli(*arguments).text)
    names = own.keys() - {"id", "path", "text", "start", "duration"} | {"error", "manifest_model"}
    write_manifest({"path": "a.wav", "text": "x"} | {name: f"my {name}" for name in names})
    pairs = json.loads(cli(*arguments).text, object_pairs_hook=list)
    assert [key for key, _ in pairs[: len(own)]] == [*own]
    assert len(dict(pairs)) == len(pairs) == len(own) + len(names)
    assert dict(pairs)["manifest_model"] == "my manifest_model"
    assert "error" not in dict(pairs)


def test_parquet_gives_each_column_one_type(run):
    values = {
        "whole": [1, None],
        "real": [1, 2.5],
        "flag": [True, False],
        "list": [[], [1]],
        "mixed": ["a", 2],
        "object": [{"a": 1}, {}],
        "huge": [2**70, 1],
        "inexact": [2**60 + 1, 0.5],
        "missing": [float("nan"), None],
        "broken": ["\ud800", ""],
    }
    write_manifest(
        *({"path": f"{'ab'[n]}.wav"} | {k: v[n] for k, v in values.items()} for n in (0, 1))
    )
    assert run("encode --manifest m.jsonl --pool mean -o all.parquet").status == 0
    assert pq.read_table("all.parquet", columns=[*values]).to_pydict() == values | {
        "mixed": ["a", "2"],
        "object": ['{"a": 1}', "{}"],
        "huge": [str(2**70), "1"],
        "inexact": [str(2**60 + 1), "0.5"],
        "missing": [None, None],
        "broken": ["\\ud800", ""],
    }


def test_shards_have_the_same_columns(run):
    write_manifest({"path": "a.wav", "n": 1}, {"path": "b.wav", "n": 0.5, "text": "x", "m": "y"})
    for shard in range(2):
        assert run(f"ctc --manifest m.jsonl -o out/all.parquet --shard {shard}/2").status == 0
    assert pq.read_schema("out/all.0-of-2.parquet") == pq.read_schema("out/all.1-of-2.parquet")


def test_other_formats_leave_the_errors_to_the_record(run, said):
    for extra in (1, 3):
        write_manifest({"path": "a.wav", "text": said + " x" * extra, "speaker": "s"})
        run("ctc --manifest m.jsonl -o out/")
        assert recorded("input")[-1]["annotations"]["deletions"] == extra
        assert results() == {"a.txt": f"{said}\n".encode()}


@pytest.mark.parametrize("output", ANNOTATED)
def test_a_changed_manifest_updates_finished_results_without_a_model(run, monkeypatch, output):
    def listed(**more):
        write_manifest(*({"path": f"{name}.wav"} | more for name in "ab"))

    versions = [{"text": "one", "speaker": "x"}, {"text": "one two", "age": 3}, {}, {"n": "}\n"}]
    expected = []
    for version in versions:
        listed(**version)
        shutil.rmtree("out", ignore_errors=True)
        run(f"ctc --manifest m.jsonl -o {output}")
        expected.append(results())
    monkeypatch.setattr("speechenc.corpus.task_spec.Model", None)
    for version, fresh in zip(versions, expected, strict=True):
        listed(**version)
        assert run(f"ctc --manifest m.jsonl -o {output}").err.startswith("0 done, 2 skipped")
        assert results() == fresh
    stamps = [path.stat().st_mtime_ns for path in Path("out").rglob("*.*") if path.is_file()]
    run(f"ctc --manifest m.jsonl -o {output}")
    assert stamps == [
        path.stat().st_mtime_ns for path in Path("out").rglob("*.*") if path.is_file()
    ]


@pytest.mark.parametrize("output", ANNOTATED[:3])
def test_an_update_survives_a_kill_at_any_moment(run, output):
    line = f"ctc --manifest m.jsonl -o {output}"
    for moment in range(100):
        write_manifest(*({"path": f"{name}.wav", "n": 0} for name in "ab"))
        assert run(line).status == 0
        write_manifest({"path": "a.wav", "n": 0}, {"path": "b.wav", "longer": "text"})
        with killed(moment) as has_come:
            run(line)
        assert run(line).err.startswith("0 done, 2 skipped, 0 failed")
        assert [*map(added, rows())] == [{"n": 0}, {"longer": "text"}]
        if not has_come:
            break
    assert 1 < moment < 99


@pytest.mark.parametrize("output", ANNOTATED[:3])
def test_a_protected_result_stays_finished(run, output):
    write_manifest({"path": "a.wav", "n": 1})
    run(f"ctc --manifest m.jsonl -o {output}")
    [name] = before = results()
    Path("out", name).chmod(0o444)
    write_manifest({"path": "a.wav", "n": 2})
    done = run(f"ctc --manifest m.jsonl -o {output}")
    assert (done.status, results()) == (0, before)
    assert "write-protected" in done.err
    run(f"ctc --manifest m.jsonl -o {output} --overwrite")
    assert rows()[0]["n"] == 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("moonshine.jsonl", ["-m", "moonshine.gguf", "--beam", "2", "--chunk", "10"]),
        ("whisper.parquet", ["-m", "whisper.gguf", "-l", "en", "--prompt", "a b", "--words"]),
    ],
)
def test_results_of_the_first_release_gain_them(cli, checkpoint, monkeypatch, name, options):
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)
    prepare(checkpoint)
    restore_records(monkeypatch)
    add_input("b")
    old = entries(".")[name, "a"]
    with Path("m.csv").open("w") as file:
        csv.writer(file).writerows(
            [["path", "text", "n"], ["in/a.wav", "x", 1], ["in/b.wav", "y", 2]]
        )
    assert "1 done, 1 skipped" in cli("transcribe", "--manifest", "m.csv", "-o", name, *options).err
    a, b = (entries(".")[name, id] for id in "ab")
    assert [(row["reference"], row["n"]) for row in (a, b)] == [("x", "1"), ("y", "2")]
    assert all(a[key] == old[key] for key in old.keys() - {"segments"})
    assert [each["text"] for each in a["segments"]] == [each["text"] for each in old["segments"]]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_lines_are_copied_in_pieces_of_any_size(monkeypatch, size):
    monkeypatch.setattr(annotated, "_COPY_BYTES", size)
    source, target = io.BytesIO(b'{"a": [1], "old": "text"}\n' * 2), io.BytesIO()
    annotated.copy_annotated(source, target, {"old": "text"}, {"new": 1})
    assert target.getvalue() == b'{"a": [1], "new": 1}\n' * 2
