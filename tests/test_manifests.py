"""Manifests, as their tools and people save them."""

import cProfile
import csv
import pstats
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import speechenc
from reference.checkpoints import voice_like
from speechenc.audio.decode import decode
from speechenc.audio.speech import open_speech
from speechenc.corpus.job import Job
from speechenc.corpus.manifests import read_manifest
from speechenc.options import AudioOptions
from tests.corpora import results
from tests.helpers import write_clip


@pytest.fixture
def run(cli, small_gguf):
    def with_manifest(name, text, *options):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        return cli("encode", "--manifest", name, "-m", small_gguf, "-o", "out/", "-q", *options)

    return with_manifest


@pytest.mark.parametrize(
    "text",
    [
        'id,path,start,end,text\nu,a b.wav,1.5,2,"Yes, sir"\n',
        '\ufeff\r\n ID , Path , Start , End , Text \r\n\r\n u , a b.wav , 1.5 , 2 , "Yes, sir"\r\n',
        "Interviews;;;;\nid;File name;offset;duration;sentence\nu;a b.wav;1,5;0,5;Yes, sir\n;;;;",
        'sep=,\n"text","id","audio","start","end"\n"Yes, sir","u","a b.wav","1.5","2"',
        "id\tpath\toffset\tduration\ttext\nu\ta b.wav\t1,5\t0,500\tYes, sir\n",
        'id,path,start,end,text\nu,a b.wav,"1,50",2,"Yes, sir"\n',
        "id\tpath\tstart\tend\ttext\t\nu\ta b.wav\t1.5\t2\tYes, sir\t\n",
        '{"audio_filepath": "a b.wav", "offset": 1.5, "duration": 0.5, "text": "Yes, sir", '
        '"id": "u"}\r\n\r\n',
    ],
)
def test_every_spelling_of_a_segment(tmp_path, text):
    (manifest := tmp_path / "manifest").write_bytes(text.encode())
    expected = Job(str(tmp_path / "a b.wav"), "u", 1.5, 0.5, reference="Yes, sir")
    assert read_manifest(str(manifest)).jobs == [expected]


def test_an_open_quote_between_tabs_ends_with_its_line(tmp_path):
    (manifest := tmp_path / "a.tsv").write_text('path\tsentence\na\t"One\nb\ttwo"\nc\t"3\n4"\n')
    assert [Path(job.path).name for job in read_manifest(str(manifest)).jobs] == ["a", "b", "c"]


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    "lines",
    [
        ['a;"One;x', "b;two;x", 'c;three";x', "d;four;x"],
        ['a.wav;"One', "b.wav;two", 'c.wav;three"', "d.wav;four"],
        ['"a";"One;"One', "b;two;x", 'c;three";x', "d;four;x"],
    ],
)
def test_a_quotation_over_several_rows_swallows_none(tmp_path, delimiter, lines):
    text = "\n".join(["path;text;notes", *lines]).replace(";", delimiter)
    (manifest := tmp_path / "m").write_text(text)
    found = [(Path(job.path).stem, job.reference) for job in read_manifest(str(manifest)).jobs]
    assert found == [*zip("abcd", ['"One', "two", 'three"', "four"], strict=True)]


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("columns", [("path", "text", "id"), ("text", "id", "path")])
def test_what_csv_writes_is_read_back(tmp_path, delimiter, columns):
    texts = ["one\ntwo\n\nthree", "Yes,\nsir, a, b", 'a "b" ,;|\t c', '"', "long, " * 30000 + "end"]
    with (manifest := tmp_path / "m").open("w", newline="") as file:
        writer = csv.DictWriter(file, columns, delimiter=delimiter)
        writer.writeheader()
        writer.writerows({"path": f"{n}.wav", "id": n, "text": t} for n, t in enumerate(texts))
    assert [job.reference for job in read_manifest(str(manifest)).jobs] == texts


@pytest.mark.parametrize("delimiter", "\t|")
def test_the_work_of_a_stray_quote_does_not_grow_with_the_rows(tmp_path, delimiter):
    def calls(rows):
        lines = ["path;text;speaker", 'a.wav;"One', *["b.wav;two"] * rows]
        (manifest := tmp_path / "m").write_text("\n".join(lines).replace(";", delimiter))
        with cProfile.Profile() as profile:
            assert len(read_manifest(str(manifest)).jobs) == rows + 1
        return pstats.Stats(profile).total_calls

    assert calls(800) < 2.1 * calls(400)


@pytest.mark.parametrize(
    "text",
    [
        "path,offset,duration\na.wav,,1\na.wav,1,2\n",
        "path,duration,offset\na.wav,1\na.wav,2,1\n",
        '{"path": "a", "offset": null, "duration": 1}\n{"path": "a", "offset": 1, "duration": 2}',
        '{"path": "a", "offset": "", "duration": 1}\n{"path": "a", "offset": 1, "duration": 2}',
    ],
)
def test_an_empty_offset_among_segments_is_0(tmp_path, text):
    (manifest := tmp_path / "m").write_text(text)
    assert [(j.offset, j.duration) for j in read_manifest(str(manifest)).jobs] == [(0, 1), (1, 2)]


def test_a_column_of_empty_offsets_cuts_nothing(tmp_path):
    (manifest := tmp_path / "m").write_text("path,offset,duration\na.wav,,1\nb.wav,,2\n")
    assert [job.duration for job in read_manifest(str(manifest)).jobs] == [None, None]


@pytest.mark.parametrize(
    "command", ["encode", "encode --pool mean", "encode --chunk 2", "ctc", "transcribe"]
)
@pytest.mark.parametrize(
    "text",
    [
        "id,path,start,end\nnear,a.wav,1,5.4\nfar,a.wav,1,5000",
        "id,path,offset,duration\nnear,a.wav,1,4.4\nfar,a.wav,1,4.6",
    ],
)
def test_a_segment_that_ends_far_past_its_recording_fails(cli, checkpoint, command, text):
    samples = np.concatenate([voice_like(40000), np.zeros(40000)])
    soundfile.write("a.wav", samples, 16000)
    Path("m.csv").write_text(text)
    model = checkpoint("moonshine" if command == "transcribe" else "wav2vec2-base")
    done = cli(*command.split(), "--manifest", "m.csv", "-m", model, "-o", "out/", "-q")
    done.assert_fails(1, "a.wav", "segment far", "recording at 5 s")
    assert [Path(name).stem for name in results()] == ["near"]


def test_paths_are_relative_to_the_manifest(run):
    write_clip("data/a/x.wav", 1)
    write_clip("data/b/x, y.wav", 2)
    assert run("data/list.txt", "\ufeffa/x.wav \r\n\r\n b/x, y.wav\r\n").status == 0
    assert [len(np.load(f"out/{name}.npy")) for name in ("a/x", "b/x, y")] == [49, 99]


def test_nemo_cuts_only_where_it_gives_an_offset(run):
    write_clip("a.wav", 3)
    lines = '{"audio_filepath": "a.wav", "duration": 2.9}\n'
    lines += '{"audio_filepath": "a.wav", "offset": 1, "duration": 1}\n'
    assert run("m.json", lines).status == 0
    assert [len(np.load(f"out/{name}.npy")) for name in ("a", "a-00001000")] == [149, 49]


def test_kaldi_segments(run, small_gguf):
    samples = write_clip("a.wav", 3)
    Path("data").mkdir()
    Path("data/segments").write_text("u1 rec 0.5 1.5\nu2\trec  2 -1\nu3 piped 0 1\n")
    done = run("data/wav.scp", "rec a.wav\npiped touch ran |\n", "-f", "npz")
    done.assert_fails(1, "wav.scp:2", "never run")
    assert not Path("ran").exists()
    with speechenc.load(small_gguf) as model:
        for name, first, stop in (("u1", 8000, 24000), ("u2", 32000, None)):
            found, cut = np.load(f"out/{name}.npz"), samples[first:stop]
            expected = model.encode(cut, sample_rate=16000).embeddings
            np.testing.assert_array_equal(found["embeddings"], expected)
            assert (found["id"], found["times"][0]) == (name, first / 16000)
    Path("data/segments").write_text("u1 rec 0.5 2.5\n")
    assert run("data/wav.scp", "rec a.wav", "-f", "npz").status == 0
    assert np.load("out/u1.npz")["duration"] == 2


def test_a_kaldi_segment_may_name_its_channel(run, small_gguf):
    samples = np.stack([voice_like(32000, seed) for seed in range(2)], 1)
    soundfile.write("a.wav", samples, 16000, "FLOAT")
    Path("segments").write_text("left rec 0.5 1.5 0\nright rec 0.5 1.5 1\n")
    assert run("wav.scp", "rec a.wav").status == 0
    with speechenc.load(small_gguf) as model:
        for name, channel in zip(("left", "right"), samples[8000:24000].T, strict=True):
            expected = model.encode(channel.copy(), sample_rate=16000).embeddings
            np.testing.assert_array_equal(np.load(f"out/{name}.npy"), expected)
    run("wav.scp", "rec a.wav", "--channel", "each").assert_fails(2, "leave out --channel")


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("segments", "u rec 0.5 1.5 A", "segments:1: 'A' is not a channel"),
        ("segments", "u rec 0.5 1.5 0 0", "segments:1: expected"),
        ("segments", "u other 0.5 1.5", "segments:1: the recording 'other'"),
        ("segments", "", "segments: it lists no inputs"),
        ("reco2file_and_channel", "rec call", "reco2file_and_channel:1: expected"),
    ],
)
def test_a_wrong_table_beside_a_wav_scp_is_named(run, name, text, words):
    Path("segments").write_text("u rec 0 1")
    Path(name).write_text(text)
    run("wav.scp", "rec a.wav").assert_fails(2, words)


@pytest.fixture
def ctm(cli, small_gguf):
    """Gives each file and channel of a manifest's CTM, with the whole seconds that have words."""

    def spoken(manifest, *output):
        text = cli("ctc", "--manifest", manifest, "-m", small_gguf, "-f", "ctm", *output).text
        lines = (text or b"".join(results().values()).decode()).splitlines()
        return {(file, side, int(float(start))) for file, side, start, *_ in map(str.split, lines)}

    soundfile.write("a.wav", np.stack([voice_like(64000, n) for n in range(2)], 1), 16000)
    return spoken


@pytest.mark.parametrize("output", [(), ("-o", "out/"), ("-o", "out/all.ctm")])
def test_ctm_pairs_a_recordings_times_with_its_name(ctm, output):
    Path("wav.scp").write_text("rec a.wav\n")
    Path("segments").write_text("u1 rec 0 1 0\nu2 rec 3 4 1\n")
    assert ctm("wav.scp", *output) == {("rec", "1", 0), ("rec", "2", 3)}
    Path("reco2file_and_channel").write_text("rec call A\n")
    assert ctm("wav.scp", *output) == {("call", "A", 0), ("call", "A", 3)}


def test_ctm_keeps_the_id_of_a_recording_that_a_table_does_not_cut(ctm):
    for name in ("b.wav", "c.wav", "c.WAV"):
        shutil.copy("a.wav", name)
    rows = ["u1,a.wav,0,1", "u2,a.wav,2,3", "u3,b.wav,0,1", "u4,c.wav,1,2"]
    Path("m.csv").write_text("\n".join(["id,path,start,end", *rows]))
    assert ctm("m.csv") == {("a", "1", 0), ("a", "1", 2), ("u3", "1", 0), ("c", "1", 1)}
    assert ctm("m.csv", "--shard", "0/4") == {("a", "1", 0)}
    Path("m.csv").write_text("id,path,start,end\nu1,c.wav,1,2\nu2,c.WAV,1,2")
    assert ctm("m.csv") == {("c.wav", "1", 1), ("c.WAV", "1", 1)}


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF", "NIST"])
def test_a_late_segment_is_exact_without_decoding_all_before_it(tmp_path, format):
    soundfile.write(path := tmp_path / "a", voice_like(30 * 16000), 16000, format=format)
    samples = soundfile.read(path, dtype="float32")[0]
    for first in (32001, 65536, 333333, 479000):
        offset = first / 16000
        assert offset - 1 < next(decode(path, AudioOptions(offset=offset))).start <= offset
        with open_speech(path, AudioOptions(offset=offset, duration=3)) as speech:
            np.testing.assert_array_equal(np.concatenate([*speech.pieces]), samples[first:][:48000])
            assert (speech.start, speech.length) == pytest.approx((offset, min(3, 30 - offset)))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("m.csv", "id,path\nu,a.wav\nu,b.wav", "both be called 'u'"),
        ("wav.scp", "u a.wav\nu b.wav", "wav.scp:2"),
        ("wav.scp", "a.wav", "an id and a path"),
        ("m.csv", "speaker,place\nu,a.wav", "no header"),
        ("m.csv", "path,text\na.wav,Yes, sir", "m.csv:2: more cells"),
        ("m.csv", 'path,text\na.wav,"Yes\nb.wav,No\n', "m.csv:2: a quote"),
        ("m.csv", 'path,text\na.wav,"Yes\nb.wav,No\nc.wav,Oh"', "m.csv:2: a quote"),
        ("m.csv", 'text;path\n"Yes;a.wav\nNo";b.wav', "m.csv:2: a quote"),
        ("m.csv", "path,text\n,Yes", "m.csv:2: no path"),
        ("m.csv", "path,start,end\na.wav,2,1", "end after its start"),
        ("m.csv", "path,start\na.wav,0:30", "'0:30' is not a time"),
        ("m.jsonl", '{"path": "a.wav"}\n[1]', "m.jsonl:2"),
        ("m.csv", "path,start,end\na.wav,,1", "is not a time"),
        ("m.jsonl", '{"path": "\\ud800"}', "name can hold"),
        ("m.txt", "\n", "no inputs"),
        ("m.tsv", "path\tstart\na.wav\t1,200", "'1,200' is not a time"),
        ("m.csv", "path,text\na.wav,Yes\0", "m.csv:2: it holds a NUL"),
        ("m.txt", "a.wav".encode("utf-16"), "UTF-8"),
        *(
            ("m.csv", f"id,path\n{id},a.wav", "within out")
            for id in ("../x", "a/../../x", "/x", "./x", "a//x", ".speechenc/record")
        ),
    ],
)
def test_a_wrong_manifest_is_refused_before_any_work(run, name, text, words):
    write_clip("a.wav")
    run(name, text).assert_fails(2, words)
    assert not results()
