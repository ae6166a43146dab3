"""`--channel each` into one text or subtitle file."""

import io
import json
from functools import partial
from itertools import count, islice, pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
import srt
import webvtt
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import speechenc
from reference.checkpoints import voice_like
from speechenc.options import Ctc, FormatOptions, Transcribe
from speechenc.output.sink import Sink
from speechenc.output.subtitles.writers import write_srt
from speechenc.output.text_formats import write_txt
from speechenc.pipeline.dialogue import dialogue, interleaved
from speechenc.results import Progress, Segment
from tests.test_subtitles import piece, said, transcripts

SRT = partial(write_srt, options=FormatOptions())


def written(writer, *channels):
    turns = interleaved([iter([piece(), *map(piece, segments)]) for segments in channels])
    writer(sink := Sink(io.BytesIO(), "call", "call.wav"), turns)
    return sink.file.getvalue().decode()


def turns(*channels):
    return written(write_txt, *channels).replace("call.ch", "").replace("\t", " ").splitlines()


def cues(*channels):
    parsed = srt.parse(written(SRT, *channels))
    return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in parsed]


def test_an_answer_within_the_other_sides_segment_is_in_its_place():
    asking = [said("is that you _ _ good then listen"), said("it rains", 4)]
    assert turns(asking, [said("yes", 1.1)]) == [
        "0 is that you",
        "1 yes",
        "0 good then listen it rains",
    ]


def test_an_interjection_waits_for_the_end_of_the_sentence():
    assert turns([said("The boat has left the harbour. It rains.")], [said("Oh.", 0.8)]) == [
        "0 The boat has left the harbour.",
        "1 Oh.",
        "0 It rains.",
    ]


def test_a_turn_without_a_breath_does_not_swallow_an_interruption():
    before, answer, _ = turns([said("on " * 90)], [said("stop", 10)])
    assert answer == "1 stop"
    assert 10 <= before.count("on") / 3 <= 17


def test_a_silent_channel_has_no_line_and_text_keeps_its_spacing():
    assert turns([], [Segment(0, 1, "你好。"), Segment(2, 3, "再见")]) == ["1 你好。再见"]
    assert turns([], []) == []


def test_cues_overlap_only_where_the_speech_does():
    assert cues([said("Is that you?")], [said("Yes, it is.", 0.9)]) == [
        (0, 0.9, "[ch0] Is that you?"),
        (0.9, 1.9, "[ch1] Yes, it is."),
    ]
    assert cues([said("The boat has left the harbour.")], [said("Oh.", 0.5)]) == [
        (0, 1.967, "[ch0] The boat has left the harbour."),
        (0.5, 1.5, "[ch1] Oh."),
    ]
    assert cues([said("Bye.")], [said("Bye.", 0.05)]) == [
        (0, 1, "[ch0] Bye."),
        (0.05, 1.05, "[ch1] Bye."),
    ]


@settings(phases=[Phase.generate])  # Shrinking a failure would take minutes.
@given(st.lists(transcripts(), min_size=2, max_size=3))
def test_any_dialogue_keeps_each_channels_text_in_order(channels):
    def letters(texts):
        return "".join("".join(texts).replace("\0", "").replace("\u2060", "").split())

    lines = [line.split("\t") for line in written(write_txt, *channels).split("\n")[:-1]]
    shown = cues(*channels)
    assert [cue[0] for cue in shown] == sorted(cue[0] for cue in shown)
    for number, segments in enumerate(channels):
        own = [cue for cue in shown if cue[2].startswith(f"[ch{number}] ")]
        expected = letters(segment.text for segment in segments)
        assert letters(text for id, text in lines if id == f"call.ch{number}") == expected
        assert letters(text[6:] for *_, text in own) == expected
        assert all(a[0] < a[1] <= b[0] for a, b in pairwise(own))


@pytest.mark.parametrize("writer", [write_txt, SRT])
@pytest.mark.parametrize("second_speaks", [True, False])
def test_a_long_call_is_written_as_it_is_read(writer, second_speaks):
    sink = Sink(io.BytesIO(), "call", "call.wav")

    def channel(offset, speaks):
        for number in islice(count(), 60):
            assert not speaks or sink.file.getvalue().count(b"again") >= second_speaks * number - 9
            assert offset or sink.file.getvalue().count(b"again") >= number - 9
            yield piece(*[said("Here I am again.", 4 * number + offset)] * speaks)

    writer(sink, interleaved([channel(0, True), channel(2, second_speaks)]))
    assert sink.file.getvalue().count(b"again") == 60 + 60 * second_speaks


def test_words_are_timed_and_progress_is_the_recordings():
    told = []

    def run(task):
        assert task.words
        for is_last in (False, True):
            task.watch(Progress(30, 60, is_last, None))
            yield piece()

    list(dialogue(run, Transcribe(watch=told.append), 2))
    assert [(each.seconds, each.is_last) for each in told] == [(15, False)] * 3 + [(15, True)]


@pytest.fixture
def run(cli, small_gguf):
    soundfile.write("call.wav", np.stack([voice_like(64000, seed) for seed in (1, 2)], 1), 16000)
    return lambda line: cli(*f"ctc call.wav --channel each {line}".split(), "-m", small_gguf)


def test_every_format_holds_the_words_of_each_channel(run, small_gguf):
    with speechenc.load(small_gguf) as model:
        words = [next(model.run("call.wav", Ctc(channel=number))).words for number in (0, 1)]
    for format in ("txt", "tsv", "srt", "vtt"):
        assert run(f"-o call.{format} --max-line-width 200").text == ""
    speechenc.run_corpus("ctc", "call.wav", output="api.txt", model=small_gguf, channel="each")
    assert Path("api.txt").read_text() == Path("call.txt").read_text() == run("").text
    lines = [line.split("\t") for line in Path("call.txt").read_text().splitlines()]
    _, *rows = [line.split("\t") for line in Path("call.tsv").read_text().splitlines()]
    timed = [line.split("\t") for line in run("--words").text.splitlines()]
    shown = [cue.content for cue in srt.parse(Path("call.srt").read_text())]
    assert shown == [cue.text for cue in webvtt.read("call.vtt")]
    for n, own in enumerate(words):
        for texts in (
            [text for id, text in lines if id == f"call.ch{n}"],
            [text for id, _, _, text in timed if id == f"call.ch{n}"],
            [text for _, _, text, channel in rows if channel == str(n)],
            [text[6:] for text in shown if text.startswith(f"[ch{n}] ")],
        ):
            assert " ".join(texts).split() == [word.word for word in own] != []


def test_folders_and_records_keep_a_result_per_channel(run):
    assert run("-o out/ -f srt").status == 0
    assert sorted(path.name for path in Path("out").glob("*.srt")) == [
        "call.ch0.srt",
        "call.ch1.srt",
    ]
    ids = ["call.ch0", "call.ch1"]
    assert [json.loads(line)["id"] for line in run("-f jsonl").text.splitlines()] == ids
    assert sorted({line.split()[0] for line in run("-f ctm").text.splitlines()}) == ids
    run("--plot call.png").assert_fails(2, "one channel")
