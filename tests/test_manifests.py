"""Manifests, as their tools and people save them."""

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
        "id\tpath\tstart\tend\ttext\t\nu\ta b.wav\t1.5\t2\tYes, sir\t\n",
        '{"audio_filepath": "a b.wav", "offset": 1.5, "duration": 0.5, "text": "Yes, sir", '
        '"id": "u"}\r\n\r\n',
    ],
)
def test_every_spelling_of_a_segment(tmp_path, text):
    (manifest := tmp_path / "manifest").write_bytes(text.encode())
    expected = Job(str(tmp_path / "a b.wav"), "u", 1.5, 0.5, reference="Yes, sir")
    assert read_manifest(str(manifest)) == [expected]


def test_an_open_quote_between_tabs_ends_with_its_line(tmp_path):
    (manifest := tmp_path / "a.tsv").write_text('path\tsentence\na\t"One\nb\ttwo"\nc\t"3\n4"\n')
    assert [Path(job.path).name for job in read_manifest(str(manifest))] == ["a", "b", "c"]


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
        ("m.csv", "path,text\n,Yes", "m.csv:2: no path"),
        ("m.csv", "path,start,end\na.wav,2,1", "end after its start"),
        ("m.csv", "path,start\na.wav,0:30", "'0:30' is not a time"),
        ("m.jsonl", '{"path": "a.wav"}\n[1]', "m.jsonl:2"),
        ("m.csv", "path,start,end\na.wav,,1", "is not a time"),
        ("m.jsonl", '{"path": "\\ud800"}', "name can hold"),
        ("m.txt", "\n", "no inputs"),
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
