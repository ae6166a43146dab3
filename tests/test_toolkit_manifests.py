"""The manifests of lhotse and fairseq, gzip, and the names of columns."""

import gzip
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from speechenc.corpus.job import Job
from speechenc.corpus.manifests import read_manifest
from speechenc.errors import UsageError
from tests.corpora import results
from tests.helpers import in_subprocess, write_clip


@pytest.fixture
def jobs(cli):
    def read(name, text, **options):
        Path(name).parent.mkdir(exist_ok=True)
        data = text.encode() if isinstance(text, str) else text
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return read_manifest(name, **options).jobs

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.csv", "path,text\na.wav,Yes\n"),
        ("m.jsonl", '{"audio_filepath": "a.wav", "text": "Yes"}\n'),
        ("m.json", '[\n {"audio_filepath": "a.wav",\n  "text": "Yes"}\n]'),
        ("m.txt", "a.wav\n"),
        ("wav.scp", "a a.wav\n"),
        ("m.tsv", "/data\na.wav\t16000\n"),
    ],
)
def test_any_manifest_may_be_gzipped(jobs, name, text):
    [job] = jobs(name, text)
    assert Path(job.path).name == "a.wav"
    assert jobs(f"{name}.gz", text) == [job]


def test_gzip_on_standard_input(cli, small_gguf):
    write_clip("a.wav")
    done = in_subprocess("ctc", "--manifest", "-", "-m", small_gguf, input=gzip.compress(b"a.wav"))
    assert done.text.startswith("a\t")


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:12] + data[16:]])
def test_damaged_gzip_is_refused(jobs, damage):
    with pytest.raises(UsageError, match="gzip data is damaged"):
        jobs("m.txt", damage(gzip.compress(b"a.wav\nb.wav\n" * 99)))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("start,stop", "1.5,2"),
        ("start_time,end_time", "1.5,2"),
        ("Begin Time (s),End Time (s)", "1.5,2"),
        ("startTime,endTime", "1.5,2"),
        ("start_sec,duration_sec", "1.5,0.5"),
        ("start_ms,end_ms", "1500,2000"),
        ("offset [ms],duration [ms]", "1500,500"),
        ("onset,offset", "1.5,2"),
        ("start_time,start,end", "9,1.5,2"),
        ("offset,duration,end_time", "1.5,0.5,9"),
    ],
)
def test_other_names_for_a_segment(jobs, header, cells):
    [job] = jobs("m.csv", f"path,{header}\na.wav,{cells}")
    assert (job.offset, job.duration) == (1.5, 0.5)


def test_bounds_in_samples_are_not_passed_over(jobs, caplog):
    [job] = jobs("m.csv", "path,start_sample,end_sample\na.wav,0,16000")
    assert (job.offset, "'start_sample' cuts nothing" in caplog.text) == (None, True)
    with pytest.raises(UsageError, match="'start_frame' cannot cut"):
        jobs("m.csv", "id,path,start_frame\n1,a.wav,0\n2,a.wav,100")


def test_a_kaldi_folder_names_its_speakers(jobs):
    Path("utt2spk").write_text("a s1\n")
    assert [job.columns for job in jobs("wav.scp", "a a.wav\nb b.wav")] == [{"speaker": "s1"}, None]


@pytest.mark.parametrize("options", [[], ["--channel", "each"]])
def test_a_fifo_in_a_manifest_is_not_waited_for(cli, small_gguf, options):
    write_clip("a.wav")
    os.mkfifo("b.wav")
    Path("m.txt").write_text("a.wav\nb.wav")
    done = in_subprocess("ctc", "--manifest", "m.txt", "-m", small_gguf, "-o", "out/", *options)
    assert (done.status, "b.wav: it is not a regular file" in done.err) == (1, True)
    assert len(results()) == 1


@pytest.mark.parametrize(("suffix", "text"), [("wrd", "IT'S A\n\n"), ("ltr", "I T ' S | A |\n\n")])
@pytest.mark.parametrize("root", ["/data", "audio"])
def test_fairseqs_list_for_wav2vec(jobs, suffix, text, root):
    Path("lists").mkdir()
    Path(f"lists/dev.other.{suffix}").write_text(text)
    assert jobs("lists/dev.other.tsv", f"{root}\nx/a b.flac\t16000\nc.flac\t8\n") == [
        Job(f"{root}{os.sep}x/a b.flac", reference="IT'S A"),
        Job(f"{root}{os.sep}c.flac", reference=""),
    ]


def test_a_list_for_wav2vec_that_went_through_a_spreadsheet(jobs):
    assert jobs("m.tsv", '"/data"\t\r\n"a.wav"\t"1.6E+04"\r\n') == [Job(f"/data{os.sep}a.wav")]
    assert jobs("m.tsv", "Title\npath\tage\na.wav\t31") == [Job("a.wav", columns={"age": "31"})]


def test_an_infinite_time_is_refused(jobs):
    with pytest.raises(UsageError, match="'Infinity' is not a time"):
        jobs("m.jsonl", '{"path": "a.wav", "offset": Infinity, "duration": 1}')


def test_labels_that_do_not_match_are_refused(jobs):
    Path("m.wrd").write_text("one\n")
    with pytest.raises(UsageError, match=r"m\.wrd: it has 1 lines for 2"):
        jobs("m.tsv", "/data\na.wav\t1\nb.wav\t2\n")
    with pytest.raises(UsageError, match=r"n\.tsv:3: expected a path"):
        jobs("n.tsv", "/data\na.wav\t1\nb.wav\n")


def test_fairseqs_table_for_speech_to_text(jobs):
    text = 'id\taudio\tn_frames\ttgt_text\tspeaker\tsrc_text\nu\t/a.wav\t9\t"Ja," rief er\ts\t"Yes'
    columns = {"n_frames": "9", "speaker": "s"}
    [job] = jobs("m.tsv", text)
    assert job == Job(
        "/a.wav", "u", reference='"Yes', columns=columns | {"tgt_text": '"Ja," rief er'}
    )
    [job] = jobs("m.tsv", text, translates=True)
    assert (job.reference, job.columns["src_text"]) == ('"Ja," rief er', '"Yes')


def test_recordings_within_a_zip(cli, small_gguf):
    def encode(*slices):
        lines = [
            f"{id}\taudio.zip:{start}:{size}"
            for id, (start, size) in zip("ab", slices, strict=True)
        ]
        Path("m.tsv").write_text("\n".join(["id\taudio", *lines]))
        return cli("encode", "--manifest", "m.tsv", "-m", small_gguf, "-o", "out/")

    np.save("c.npy", np.zeros(9))
    with zipfile.ZipFile("audio.zip", "w") as archive:
        for seed, name in enumerate(["a.wav", "b.wav"]):
            write_clip(f"in/{name}", 1 + seed, seed)
            archive.write(f"in/{name}", name)
        archive.write("c.npy")
        a, b, c = [
            (x.header_offset + 30 + len(x.filename), x.file_size) for x in archive.infolist()
        ]
    cli("encode", "in", "-m", small_gguf, "-o", "plain/")
    expected = results("plain")
    assert (encode(a, b).status, results()) == (0, expected)
    assert encode(a, a).err.startswith("1 done, 1 skipped")
    assert results()["b.npy"] == expected["a.npy"]
    errors = encode(c, (0, 10**15)).err
    assert "it holds features" in errors
    assert "the file ends before" in errors


def recording(*files, **more):
    listed = [{"type": "file", "channels": own, "source": path} for path, own in files]
    lengths = {"sampling_rate": 16000, "num_samples": 160000, "duration": 10.0}
    return {"id": "rec", "sources": listed, **lengths, **more}


def supervision(start, duration, text, **more):
    span = {"start": start, "duration": duration, "channel": 0}
    return {"id": text, "recording_id": "rec", **span, "text": text, **more}


def cut(*supervisions, **more):
    span = {"id": "c", "start": 2.0, "duration": 3.0, "channel": 0, "type": "MonoCut"}
    whole = {"supervisions": supervisions, "recording": recording(("a.wav", [0]))}
    return json.dumps(span | whole | more)


def test_a_cut(jobs):
    said = [
        supervision(1.5, 1, "two", speaker="b", language="en", custom={"age": 3}),
        supervision(0, 1, "one", speaker="a", language="en", custom={"age": 3}),
        supervision(0, 1, "other side", channel=1),
    ]
    columns = {"recording_id": "rec", "language": "en", "age": 3, "snr": 9.5}
    expected = Job("a.wav", "c", 2, 3, reference="one two", recording="rec", columns=columns)
    assert jobs("lists/cuts.jsonl.gz", cut(*said, custom={"snr": 9.5})) == [expected]


@pytest.mark.parametrize(
    ("sources", "channel", "expected"),
    [
        ([("a.wav", [0, 1])], 0, ("a.wav", 0, None)),
        ([("a.wav", [0, 1])], 1, ("a.wav", 1, "2")),
        ([("a.wav", [0, 1])], [0, 1], ("a.wav", None, None)),
        ([("a.wav", [0]), ("b.wav", [1])], 1, ("b.wav", None, "2")),
        ([("a.wav", [0]), ("b.wav", [1, 2])], [2], ("b.wav", 1, "3")),
    ],
)
def test_a_cuts_channel(jobs, sources, channel, expected):
    [job] = jobs("m.jsonl", cut(channel=channel, recording=recording(*sources)))
    assert (job.path, job.channel, job.side) == expected


def test_a_supervision_that_reaches_out_of_its_cut(jobs, caplog):
    overlap = supervision(-1, 2, "before")
    assert jobs("m.jsonl", cut(overlap, supervision(0, 3, "own")))[0].reference == "own"
    assert jobs("m.jsonl", cut(overlap, supervision(1, 1, "own")))[0].reference is None
    assert "not scored" in caplog.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"recording": None, "tracks": []}, "mixed or padded"),
        ({"recording": None}, "no recording"),
        ({"recording": recording(("a", [0]), transforms=[{"name": "Speed"}])}, "by Speed"),
        ({"recording": recording(("a", [0]), ("b", [1])), "channel": [0, 1]}, "not in one file"),
        ({"recording": recording(("a", [0, 1, 2])), "channel": [0, 1]}, "but not all"),
        *(
            (
                {"recording": recording(sources=[{"type": kind, "channels": [0], "source": "x"}])},
                words,
            )
            for kind, words in [("command", "never run"), ("url", "never fetched")]
        ),
    ],
)
def test_a_cut_whose_audio_is_not_in_a_file_fails_alone(jobs, change, words):
    refused, plain = jobs("m.jsonl", f"{cut(**change)}\n{cut(id='d')}")
    assert (words in refused.refusal, plain.refusal) == (True, None)


@pytest.mark.parametrize(
    "change",
    [
        {"start": "soon"},
        {"duration": 0},
        {"recording": {"id": "rec"}},
        {"recording": "a.wav"},
        {"recording": recording((7, [0]))},
        {"supervisions": [3]},
        {"channel": {}},
        {"custom": [1]},
    ],
)
def test_a_faulty_cut_is_named(jobs, change):
    with pytest.raises(UsageError, match=r"m\.jsonl:2: "):
        jobs("m.jsonl", f"{cut()}\n{cut(**change)}")


def test_supervisions_find_their_recordings(jobs):
    said = json.dumps(supervision(2, 3, "one"))
    with pytest.raises(UsageError, match="need their recordings"):
        jobs("x_supervisions_dev.jsonl.gz", said)
    [whole] = jobs("x_recordings_dev.jsonl.gz", json.dumps(recording(("a.wav", [0]))))
    assert (whole.path, whole.id, whole.offset, whole.duration) == ("a.wav", "rec", None, None)
    [job] = jobs("x_supervisions_dev.jsonl.gz", said)
    assert (job.path, job.offset, job.duration, job.reference) == ("a.wav", 2, 3, "one")
    with pytest.raises(UsageError, match="lacks the recording 'other'"):
        jobs("x_supervisions_dev.jsonl.gz", said.replace('"rec"', '"other"'))
