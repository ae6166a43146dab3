"""`vad` and `transcribe --vad`, with a detector that calls all loud frames speech."""

import json
import threading
import tracemalloc
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors.numpy import load_file, save_file

import speechenc
from speechenc.audio.feed import LULL
from speechenc.options import Vad
from speechenc.pipeline.vad.gathering import detected_utterances
from speechenc.pipeline.vad.regions import RegionFinder
from tests.recordings import named_pipe
from tests.silero_files import write_loudness_detector

FRAME = 512
TWO_REGIONS = (10, 20, 30, 15, 5)
"""Speech from 0.32 to 0.96 s and from 1.92 to 2.4 s, of 2.56."""


def recording(*runs):
    """Runs of that many frames: faint noise, loud noise, faint noise..."""
    gains = np.repeat(np.resize([1e-4, 0.2], len(runs)), FRAME * np.array(runs))
    return (gains * np.random.RandomState(0).uniform(-2, 2, len(gains))).astype(np.float32)


def write(path, *channels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.stack(channels, 1), 16000, "FLOAT")


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return write_loudness_detector(tmp_path_factory.mktemp("vad") / "loudness.safetensors")


@pytest.fixture(scope="module")
def model(detector):
    with speechenc.load(detector, device="cpu", threads=1) as loaded:
        yield loaded


@pytest.mark.parametrize(
    ("runs", "options", "expected"),
    [
        (TWO_REGIONS, {}, [(0.29, 0.99), (1.89, 2.43)]),
        ((0, 20, 10, 10), {}, [(0, 0.67), (0.93, 1.28)]),
        ((50,), {}, []),
        ((10, 7, 10, 8, 10), {"speech_pad": 0}, [(0.864, 1.12)]),
        ((10, 10, 4, 10, 5, 10, 10), {"speech_pad": 0}, [(0.32, 1.088), (1.248, 1.568)]),
        (TWO_REGIONS, {"min_silence": 1}, [(0.29, 2.56)]),
        (TWO_REGIONS, {"min_speech": 0.5}, [(0.29, 0.99)]),
        (TWO_REGIONS, {"speech_pad": 0.6}, [(0, 1.44), (1.44, 2.56)]),
        (TWO_REGIONS, {"offset": 0.64, "duration": 1.6}, [(0.64, 0.99), (1.89, 2.24)]),
        ((0, 50), {"max_speech": 1, "speech_pad": 0}, [(0, 0.992), (0.992, 1.6)]),
        (
            (0, 10, 6, 10, 4, 30),
            {"max_speech": 1.5, "min_silence": 1, "speech_pad": 0},
            [(0, 0.32), (0.512, 1.92)],
        ),
        ((505, 20, 600), {}, [(16.13, 16.83)]),
    ],
)
def test_regions(model, runs, options, expected):
    found = model.vad(recording(*runs), sample_rate=16000, **options)
    assert [astuple(region) for region in found.regions] == expected


def test_speech_lasts_until_the_probability_is_well_below_the_threshold():
    probabilities = np.repeat([0.6, 0.7, 0.56, 0.54, 0.6], 10)
    assert RegionFinder(Vad(threshold=0.7), 512).feed(probabilities, 25600) == [(5120, 15360)]


def test_formats(cli, detector):
    write("a talk.wav", recording(*TWO_REGIONS))

    def lines(*options):
        return cli("vad", "a talk.wav", "-m", detector, *options).text.splitlines()

    assert lines("-f", "tsv") == ["start\tend", "290\t990", "1890\t2430"]
    assert lines("-f", "rttm")[1] == "SPEAKER a_talk 1 1.890 0.540 <NA> <NA> speech <NA> <NA>"
    assert lines()[0] == "a_talk-00000290-00000990 a_talk 0.290 0.990"
    (record,) = map(json.loads, lines("-f", "json"))
    assert (record["id"], record["duration"]) == ("a talk", 2.56)
    assert record["regions"] == [{"start": 0.29, "end": 0.99}, {"start": 1.89, "end": 2.43}]


def test_each_channel_is_a_side_of_one_recording(cli, detector):
    write("call.wav", recording(10, 20, 50), recording(60, 15, 5))
    command = ("vad", "call.wav", "-m", detector, "--channel", "each")
    assert [line.split()[1:4] for line in cli(*command, "-f", "rttm").text.splitlines()] == [
        ["call", "1", "0.290"],
        ["call", "2", "1.890"],
    ]
    assert cli(*command).text.splitlines()[1] == "call.ch1-00001890-00002430 call 1.890 2.430 1"


def test_a_manifest_reads_its_segments_back(cli, detector, small_gguf):
    write("a.wav", recording(*TWO_REGIONS))
    write("b.wav", recording(40))
    Path("wav.scp").write_text("first a.wav\nsecond b.wav\n")
    made = cli("vad", "--manifest", "wav.scp", "-m", detector, "-f", "segments", "-o", "segments")
    assert "2 done" in made.err
    lines = cli("ctc", "--manifest", "wav.scp", "-m", small_gguf, "-f", "jsonl").text.splitlines()
    assert [(each["id"], each["start"], each["duration"]) for each in map(json.loads, lines)] == [
        ("first-00000290-00000990", 0.29, 0.7),
        ("first-00001890-00002430", 1.89, 0.54),
    ]


def test_regions_of_a_segment_and_a_channel_belong_to_its_recording(cli, detector):
    write("a.wav", recording(80), recording(*TWO_REGIONS))
    Path("wav.scp").write_text("call a.wav\n")
    Path("segments").write_text("late call 1.28 2.56 1\n")
    found = cli("vad", "--manifest", "wav.scp", "-m", detector).text
    assert found == "late-00001890-00002430 call 1.890 2.430 1\n"
    Path("segments").write_text(found)
    record = json.loads(cli("vad", "--manifest", "wav.scp", "-m", detector, "-f", "jsonl").text)
    assert (record["start"], record["duration"], record["channel"]) == (1.89, 0.54, 1)


def test_a_corpus_resumes_only_with_the_same_settings(cli, detector):
    for name in "ab":
        write(f"in/{name}.wav", recording(*TWO_REGIONS))
    command = ("vad", "in", "-m", detector, "-o", "out/")
    assert "2 done" in cli(*command).err
    assert Path("out/b.tsv").read_text() == "start\tend\n290\t990\n1890\t2430\n"
    assert "2 skipped" in cli(*command).err
    assert "other settings" in cli(*command, "--speech-pad", 0).err
    assert speechenc.run_corpus("vad", "in", output="all.jsonl", model=detector).done == 2


def test_a_live_pipe_gets_each_region_before_it_ends(model, tmp_path):
    pipe, opened = named_pipe(tmp_path / "pipe")
    samples, has_region, waits = recording(10, 20, 450), threading.Event(), []  # Not a full pass.

    def speak():
        with opened(0) as file:
            for frames in samples.reshape(-1, 5 * FRAME):
                file.write(frames.tobytes())
                has_region.wait(0.06)
            waits.append(has_region.wait(60))

    (speaker := threading.Thread(target=speak)).start()
    regions = []
    for piece in model.vad_stream(pipe, raw="f32le", sample_rate=16000):
        if regions := regions + list(piece.regions):
            has_region.set()
    speaker.join()
    assert (waits, regions) == ([True], [speechenc.Region(0.29, 0.99)])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--threshold", 1], "between 0 and 1"),
        (["--threshold", "nan"], "between 0 and 1"),
        (["--min-silence", -1], "--min-silence"),
        (["--speech-pad", "inf"], "--speech-pad"),
        (["--max-speech", 0.2], "0.41 s or more"),
        (["-f", "srt"], "rttm"),
    ],
)
def test_wrong_options(cli, detector, options, words):
    cli("vad", "a.wav", "-m", detector, *options).assert_fails(2, words)


def test_models_of_the_wrong_kind(cli, detector, small_gguf, checkpoint):
    write("a.wav", recording(*TWO_REGIONS))
    transcribe = ("transcribe", "a.wav", "-q", "-m")
    cli("vad", "a.wav", "-m", small_gguf).assert_fails(2, "cannot run `vad`", "silero-vad")
    cli(*transcribe, checkpoint("moonshine"), "--vad", small_gguf).assert_fails(2, "silero-vad")
    cli(*transcribe, small_gguf, "--vad", detector).assert_fails(2, "text decoder")
    cli(*transcribe, small_gguf, "--vad", detector, "--chunk", 0).assert_fails(2, "--chunk 0")


def utterances_of(model, samples, longest, live=False, size=32000):
    pieces = [samples[first : first + size] for first in range(0, len(samples), size)]
    pieces = [each for piece in pieces for each in [piece, LULL][: 1 + live]]
    found = detected_utterances(model._detection(), "test", pieces, longest)
    return [each for each in found if not each.is_open]


def places(utterances):
    return [(each.start / 16000, each.end / 16000, each.is_last) for each in utterances]


def test_neighbours_are_gathered_and_what_lies_between_them_is_muted(model):
    samples = recording(100, 25, 50, 25, 100, 25, 100)
    first, *_ = found = utterances_of(model, samples, 30)
    assert places(found) == [(2.8, 6.8, False), (9.2, 10.8, False), (13.6, 13.6, True)]
    whole = np.pad(first.samples, (first.start, 0))
    for start, end in ((44_800, 70_400), (83_200, 108_800)):
        np.testing.assert_array_equal(whole[start:end], samples[start:end])
    assert not whole[70_560:83_040].any()
    live = utterances_of(model, samples, 30, live=True, size=512)
    assert places(live)[:2] == [
        (2.8, pytest.approx(4.2, abs=0.05), False),
        (5.2, pytest.approx(6.6, abs=0.05), False),
    ]


def test_a_long_stretch_is_cut_at_a_long_pause_late_in_it(model):
    samples = recording(0, 30, 20, 150, 20, 50, 6, 100)
    assert places(utterances_of(model, samples, 10)) == [(0, 6.72, False), (6.72, 12.032, True)]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("longest", [1, 4, 30])
def test_utterances_hold_all_speech_once_however_the_samples_come(model, longest, live):
    runs = np.random.RandomState(longest).choice([9, 12, 20, 40, 110, 200], 30)
    samples, counts = recording(*runs), np.zeros(FRAME * runs.sum())
    found = utterances_of(model, samples, longest, live)
    for each in found:
        assert len(each.samples) <= 16000 * longest
        counts[each.start : each.end] += 1
    assert counts.max() == counts[abs(samples) > 1e-3].min() == 1
    assert (found[-1].end, found[-1].is_last) == (len(samples), True)
    assert live or places(utterances_of(model, samples, longest, size=3001)) == places(found)


@pytest.mark.parametrize("runs", [(500,), (0, 500), (50, 450)])
def test_memory_does_not_grow(model, runs):
    piece, peaks = recording(*runs), []
    for count in (6, 18):
        tracemalloc.start()
        for _ in detected_utterances(model._detection(), "test", [piece] * count, 30):
            pass
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * piece.nbytes


def test_transcribe_gives_the_decoder_only_the_regions(detector, checkpoint):
    seen, samples = [], recording(200, 30, 200)
    with speechenc.load(checkpoint("moonshine"), threads=1) as model:
        options = dict(sample_rate=16000, offset=1.6, watch=lambda each: seen.append(each.excerpt))
        found = model.transcribe(samples, vad=detector, **options)
    assert [(each.start, len(each.samples)) for each in seen] == [(6, 28160), (13.76, 0)]
    assert (found.start, found.duration) == pytest.approx((1.6, 12.16))
    assert all(6 <= segment.start <= segment.end <= 7.76 for segment in found.segments)


def test_a_corpus_of_transcripts_belongs_to_its_detector(cli, detector, checkpoint):
    write("in/a.wav", recording(40))
    Path("own.safetensors").write_bytes(detector.read_bytes())
    command = ("transcribe", "in", "-m", checkpoint("moonshine"), "-o", "out/")
    assert "1 done" in cli(*command, "--vad", "own.safetensors").err
    assert "1 skipped" in cli(*command, "--vad", "own.safetensors").err
    assert "other settings" in cli(*command).err
    save_file(load_file(detector) | {"final_conv.bias": np.float32([-9])}, "own.safetensors")
    assert "another model" in cli(*command, "--vad", "own.safetensors").err
