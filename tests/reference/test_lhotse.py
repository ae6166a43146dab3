"""Manifests that lhotse writes, against the audio that lhotse loads for them."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.audio import AudioSource

import speechenc
from reference.checkpoints import voice_like

SPANS = [("mono", 0, 0.5, 1.0), ("mono", 0, 1.25, 1.5), ("call", 0, 0.25, 2), ("call", 1, 1, 2.5)]
SPANS += [("apart", 0, 0, 1.0), ("apart", 1, 1.5, 1.0), ("narrow", 0, 0, 4.0)]


@pytest.fixture
def cuts(tmp_path, monkeypatch):
    """A cut for each recording: mono, stereo, a file per channel, and 8 kHz."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "torchaudio", None)  # lhotse then reads with soundfile.
    Path("manifests").mkdir()
    for seed, name in enumerate(["mono", "left", "right"]):
        soundfile.write(f"{name}.flac", voice_like(64000, seed), 16000)
    soundfile.write("call.wav", np.stack([voice_like(64000, n) for n in (3, 4)], 1), 16000)
    soundfile.write("narrow.wav", voice_like(32000, 5), 8000)
    sources = [AudioSource("file", [n], f"{x}.flac") for n, x in enumerate(["left", "right"])]
    recordings = RecordingSet.from_recordings(
        [
            *map(Recording.from_file, ["mono.flac", "call.wav"]),
            Recording("apart", sources, 16000, 64000, 4.0),
            Recording.from_file("narrow.wav").resample(16000),
        ]
    )
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(
            f"s{n}", name, start, length, channel, f"text {n}", "en", f"p{n}", custom={"age": n}
        )
        for n, (name, channel, start, length) in enumerate(SPANS)
    )
    recordings.to_file("manifests/a_recordings_dev.jsonl.gz")
    supervisions.to_file("manifests/a_supervisions_dev.jsonl.gz")
    return CutSet.from_manifests(recordings, supervisions).to_eager()


def rows_of(cli, model, name):
    done = cli("encode", "--manifest", f"manifests/{name}", "-m", model, "--layer", "features")
    return {row["id"]: row for row in map(json.loads, done.out.splitlines())}


def assert_same_audio(row, cut, model):
    samples = cut.load_audio().mean(0)
    expected = model.encode(samples, sample_rate=16000, layer="features").embeddings
    assert (row["start"], row["duration"]) == pytest.approx((cut.start, cut.duration))
    is_resampled = cut.recording_id == "narrow"  # By two different filters.
    assert np.corrcoef(np.ravel(row["embeddings"]), expected.ravel())[0, 1] > (
        0.99 if is_resampled else 0.999999
    )


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts.jsonl", "cuts.json", "cuts.json.gz"])
def test_cuts_trimmed_to_supervisions(cli, small_gguf, cuts, name):
    trimmed = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    trimmed.to_file(f"manifests/{name}")
    rows = rows_of(cli, small_gguf, name)
    assert [*rows] == [cut.id for cut in trimmed]
    with speechenc.load(small_gguf) as model:
        for number, cut in enumerate(trimmed):
            assert_same_audio(row := rows[cut.id], cut, model)
            said = row["reference"], row["speaker"], row["age"], row["language"]
            assert said == (f"text {number}", f"p{number}", number, "en")


def test_supervisions_with_their_recordings(cli, small_gguf, cuts):
    rows = rows_of(cli, small_gguf, "a_supervisions_dev.jsonl.gz")
    with speechenc.load(small_gguf) as model:
        for number, cut in enumerate(cuts.trim_to_supervisions(keep_overlapping=False)):
            assert_same_audio(rows[f"s{number}"], cut, model)
            assert rows[f"s{number}"]["reference"] == f"text {number}"


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "a_recordings_dev.jsonl.gz"])
def test_whole_recordings(cli, small_gguf, cuts, name):
    cuts.to_file("manifests/cuts.jsonl.gz")
    mono, call, apart, narrow = rows_of(cli, small_gguf, name).values()
    with speechenc.load(small_gguf) as model:
        for row, number in ((mono, 0), (call, 1), (narrow, 3)):
            assert_same_audio(row, cuts[number], model)
    assert "not in one file" in apart["error"]
    assert mono.get("reference") == ("text 0 text 1" if "cuts" in name else None)


def test_cuts_that_only_lhotse_can_compute_fail(cli, small_gguf, cuts):
    cut = cuts[0]
    changed = [cut.perturb_speed(1.1), cut.pad(5), cut.perturb_volume(2), cut.mix(cut, 1)]
    CutSet.from_cuts([each.with_id(str(n)) for n, each in enumerate(changed)]).to_file(
        "manifests/cuts.jsonl"
    )
    rows = rows_of(cli, small_gguf, "cuts.jsonl")
    assert ["save_audios" in row["error"] for row in rows.values()] == [True] * 4


def test_windows_that_split_a_supervision_have_no_reference(cli, small_gguf, cuts):
    windows = cuts.subset(first=1).cut_into_windows(2).to_eager()
    windows.to_file("manifests/cuts.jsonl")
    rows = rows_of(cli, small_gguf, "cuts.jsonl")
    assert [row.get("reference") for row in rows.values()] == [None, None]
    with speechenc.load(small_gguf) as model:
        for cut in windows:
            assert_same_audio(rows[cut.id], cut, model)


def test_a_trimmed_cut_that_keeps_an_overlap_has_its_own_text(cli, small_gguf, cuts):
    trimmed = cuts.subset(first=1).trim_to_supervisions().to_eager()
    assert [len(cut.supervisions) for cut in trimmed] == [2, 2]
    trimmed.to_file("manifests/cuts.jsonl")
    rows = rows_of(cli, small_gguf, "cuts.jsonl")
    assert [row["reference"] for row in rows.values()] == ["text 0", "text 1"]
