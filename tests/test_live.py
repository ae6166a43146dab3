"""Live input from end to end: pieces, lines, files and terminals."""

import io
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import srt
import webvtt

import speechenc
from speechenc.audio import speech
from speechenc.cli.screen import write_screen
from speechenc.models.decoding.transcriber import ChunkTranscript
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from speechenc.options import Ctc, FormatOptions
from speechenc.output.destination import Destination
from speechenc.output.formats import writer_for
from speechenc.output.saving import save_result
from speechenc.output.sink import Sink
from speechenc.results import Transcript, Word
from speechenc.text.segments import segment_of
from tests.helpers import COMMAND, SAMPLE
from tests.lulls import as_spoken
from tests.recordings import named_pipe, wav_bytes
from tests.silero_files import write_loudness_detector
from tests.systems import INTERRUPTIBLE, interrupt
from tests.test_pauses import RATE, talk

SPOKEN = talk(0, 1.5, 4, 0.8, 2, 1.2)
"""Sentences that end at 5.5 and 8.3 s."""
LOUD = np.repeat([False, True, False, True, False], [24000, 64000, 12800, 32000, 19200])


@pytest.fixture
def keeping_up(monkeypatch):
    """Whatever is live comes as it would to a model that takes no time."""
    mono = speech.mono
    monkeypatch.setattr(speech, "mono", lambda *given: as_spoken(np.hstack([*mono(*given)]), 2048))


@pytest.fixture
def scripted(checkpoint, monkeypatch):
    """A decoder that writes a word for each half second that is loud."""

    def read(_, clips, options):
        texts = [" ".join(["syllables"] * round(2 * clip.seconds)) for clip in clips]
        return [ChunkTranscript((speechenc.Segment(0, 1, text),)) for text in texts]

    monkeypatch.setattr(MoonshineTranscriber, "transcribe", read)
    return checkpoint("moonshine")


@pytest.mark.usefixtures("keeping_up")
@pytest.mark.parametrize("kind", ["ctc", "decoder", "detector"])
def test_drafts_come_each_second_and_change_nothing(small_gguf, scripted, tmp_path, kind):
    options = {"sample_rate": RATE, "live": True}
    if kind == "detector":
        options["vad"] = write_loudness_detector(tmp_path / "loudness.safetensors")
    samples = SPOKEN if kind != "detector" else np.sign(SPOKEN) * np.where(LOUD, 0.2, 1e-4)
    watched = []
    with speechenc.load(small_gguf if kind == "ctc" else scripted) as model:
        pieces = [*model.transcribe_stream(samples, partial=True, watch=watched.append, **options)]
        whole = model.transcribe(samples, **options)
    finals = [each for each in pieces if each.final]
    assert Transcript.join(pieces).segments == whole.segments
    assert all(each.live for each in pieces)
    assert [each.start for each in finals] == pytest.approx(
        [0, *(each.start + each.duration for each in finals[:-1])]
    )
    assert whole.duration == pytest.approx(9.5) == sum(each.seconds for each in watched)
    ends = [each.start + each.duration for each in pieces if each.segments]
    assert max(b - a for a, b in pairwise([1.5, *(end for end in ends if end < 5.5), 5.5])) < 1
    cuts = [each.start + each.duration for each in finals if each.segments]
    assert all(any(end < cut < end + 0.5 for cut in cuts) for end in (5.5, 8.3))
    assert all(b.segments for a, b in pairwise(pieces) if a.segments and not a.final)


def test_live_frames_are_those_of_a_file(small_gguf, request):
    with speechenc.load(small_gguf) as model:
        expected = model.ctc(SPOKEN, sample_rate=RATE)
        request.getfixturevalue("keeping_up")
        found = model.ctc(SPOKEN, sample_rate=RATE, live=True, partial=True)
    np.testing.assert_array_equal(found.times, expected.times)
    assert found.log_probabilities.shape == expected.log_probabilities.shape


def test_chunks_give_text_before_they_end(scripted):
    has_text, answers = threading.Event(), []

    def microphone():
        yield from np.array_split(SPOKEN[: 6 * RATE], 60)
        answers.append(has_text.wait(60))

    with speechenc.load(scripted) as model:
        for piece in model.transcribe_stream(microphone(), sample_rate=RATE):
            if piece.segments:
                has_text.set()
    assert answers == [True]


def test_a_backlog_is_read_in_batches_of_whole_windows(scripted, monkeypatch):
    sizes, read = [], MoonshineTranscriber.transcribe
    backlog = np.tile(SPOKEN[RATE:-RATE], 12)
    monkeypatch.setattr(speech, "mono", lambda *_: as_spoken(backlog, len(backlog)))

    def counted(self, clips, options):
        sizes.append(len(clips))
        return read(self, clips, options)

    monkeypatch.setattr(MoonshineTranscriber, "transcribe", counted)
    with speechenc.load(scripted) as model:
        model.transcribe(backlog, sample_rate=RATE, live=True)
    assert 3 <= sizes[0] <= 6
    assert sum(sizes[1:]) <= 1


def said(*texts, start=0, final=True, live=True):
    """A segment for each text, a second apart."""
    words = [Word(text, at, at + 0.5, 1) for at, text in enumerate(texts, start)]
    segments = tuple(segment_of([word]) for word in words)
    span = {"start": start, "duration": len(texts), "window": 30, "live": live, "final": final}
    return Transcript(model="m", segments=segments, **span)


def growing(format, pieces):
    """What has been flushed when each piece after the first is asked for, and at the end."""
    flushed, file = [], io.BufferedWriter(raw := io.BytesIO())

    def watched():
        for piece in pieces:
            yield piece
            flushed.append(raw.getvalue().decode())

    writer_for(Ctc(), format, FormatOptions())(Sink(file, "id", "-"), watched())
    file.flush()
    return [*flushed, raw.getvalue().decode()]


@pytest.mark.parametrize("format", ["txt", "jsonl", "tsv", "ctm", "srt", "vtt"])
@pytest.mark.parametrize("is_late", [False, True])
def test_each_line_is_whole_at_once(format, is_late):
    first = said("zero", live=not is_late)
    _, one, two, end = growing(format, [first, said("one", start=1), said("two", start=2)])
    assert [text.endswith("\n") for text in (one, two)] == [True, True]
    assert ("zero" in one, "one" in one, "two" in one, "two" in two) == (True, True, False, True)
    assert end == two


@pytest.mark.parametrize("format", ["txt", "json", "tsv", "ctm", "srt", "vtt"])
def test_only_jsonl_has_drafts(format):
    drafted = growing(format, [said("won", final=False), said("one")])
    assert drafted[-1] == growing(format, [said("one")])[-1]


def test_jsonl_replaces_each_draft_or_takes_it_back():
    draft, rest = said("a", "b", final=False), said("d", start=3, final=False)
    text = growing("jsonl", [said(), draft, said("a", "c"), said(), rest, said(), said()])[-1]
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(each["text"], each["final"]) for each in lines] == [
        *(("a b", False), ("a", True), ("c", True), ("d", False), ("", True))
    ]
    assert (lines[2]["start"], lines[2]["duration"], lines[2]["segments"][0]["id"]) == (1, 0.5, 1)
    usual = json.loads(growing("jsonl", [said("a", live=False)])[-1])
    assert [*lines[1]] == [*usual, "final"]


def test_live_cues_never_overlap():
    pieces = [said("A very long line to read in a second.", start=n) for n in range(4)]
    cues = list(srt.parse(growing("srt", pieces)[-1]))
    assert [(cue.index, cue.start.seconds) for cue in cues] == [(1, 0), (2, 1), (3, 2), (4, 3)]
    assert all(a.end <= b.start for a, b in pairwise(cues))


@pytest.mark.parametrize("live", [False, True])
def test_a_failure_keeps_live_lines_or_else_the_earlier_file(tmp_path, live):
    pipe, _ = named_pipe(tmp_path / "pipe")
    (path := tmp_path / "live.txt").write_text("earlier\n")

    def pieces():
        yield from (said("one", live=False), said("two", live=live))
        raise speechenc.AudioError

    write = writer_for(Ctc(), "txt", FormatOptions())
    with path.open() as followed:
        with pytest.raises(speechenc.AudioError):
            save_result(Destination("txt", path), write, "id", str(pipe), pieces())
        assert followed.read() == path.read_text() == ("one\ntwo\n" if live else "earlier\n")
    assert set(tmp_path.iterdir()) - {pipe} == {path}


def test_a_terminal_erases_each_draft(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: True, raising=False)
    pieces = [said("dra\x1b[2Jft", final=False), said("done"), said("lost", final=False)]
    write_screen(Sink(io.BytesIO(), "id", "-"), iter(pieces))
    _, between, after = screen.getvalue().replace("done", "\0").rpartition("\0")
    assert between and "dra\\u001b[2Jft" in screen.getvalue()
    assert "\x1b[2K" in screen.getvalue().partition("done")[0].rpartition("ft")[2]
    assert "\x1b[2K" in after.rpartition("lost")[2]


@contextmanager
def listening(tmp_path, *arguments):
    """The command, which has been sent a sentence and half a second of silence."""
    pipe, pcm = subprocess.PIPE, (SPOKEN[: 6 * RATE + 999] * 20000).astype("<i2").tobytes()
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [*COMMAND, *map(str, arguments)]
    options = {"stdin": pipe, "stdout": pipe, "stderr": pipe} | INTERRUPTIBLE
    with subprocess.Popen(command, 0, cwd=tmp_path, env=environment, **options) as process:
        try:
            process.stdin.write(pcm if "--raw" in command else wav_bytes(pcm, size=0x7FFFFFFF))
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("raw", [[], ["--raw", "s16le", "--rate", RATE]])
def test_a_pipe_that_began_with_a_backlog_can_be_followed_until_ctrl_c(small_gguf, tmp_path, raw):
    path, deadline = tmp_path / "live.jsonl", time.monotonic() + 100
    with listening(tmp_path, "ctc", "-", "-m", small_gguf, "-o", path, *raw) as process:
        while not (path.exists() and path.read_bytes().endswith(b"\n")):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        interrupt(process)
        assert process.wait(60) == 130
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert all(line["final"] for line in lines)
    assert lines[-1]["start"] + lines[-1]["duration"] > 5


def test_the_flags_override_the_guess(cli, small_gguf, tmp_path):
    detector = write_loudness_detector(tmp_path / "loudness.safetensors")
    for command, model in ("ctc", small_gguf), ("vad", detector):
        line = (command, SAMPLE, "-m", model, "-f", "jsonl")
        assert all(json.loads(each)["final"] for each in cli(*line, "--live").text.splitlines())
        assert "final" in cli(*line, "--live").text
        assert "final" not in json.loads(cli(*line).text)
    with speechenc.load(small_gguf) as model:
        chunks = iter(np.array_split(SPOKEN, 50))
        found = model.ctc(chunks, sample_rate=RATE, live=False)
        assert (found.live, found.text) == (False, model.ctc(SPOKEN, sample_rate=RATE).text)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--partial", "jsonl"),
        ("--partial -f jsonl -o out/", "folder"),
        ("--partial --no-live -f jsonl", "--no-live"),
        ("--live --chunk 0", "--chunk 0"),
    ],
)
def test_wrong_usage(cli, small_gguf, line, words):
    cli("ctc", SAMPLE, "-m", small_gguf, *line.split()).assert_fails(2, words)


def tagged(words, **limits):
    piece = Transcript(model="m", duration=9, window=None, segments=(segment_of(words),))
    write = writer_for(Ctc(), "vtt", FormatOptions(words=True, **limits))
    write(sink := Sink(io.BytesIO(), "id", "path"), iter([piece]))
    [cue] = webvtt.from_string(sink.file.getvalue().decode()).captions
    return cue.raw_text


def test_webvtt_tags_each_word_after_the_first():
    words = [
        Word(text, 1 + n / 2, 1.4 + n / 2, 1) for n, text in enumerate(["a", "<b>", "a", "R&D"])
    ]
    assert tagged(words, max_line_width=6) == (
        "a <00:00:01.500>&lt;b&gt;\n<00:00:02.000>a <00:00:02.500>R&amp;D"
    )
    assert tagged([Word("你", 0, 1, 1), Word("好", 1, 2, 1)]) == "你<00:00:01.000>好"


def test_webvtt_tags_rise_and_lie_within_their_cue():
    starts = {"a": 1, "b": 1.0002, "c": 1.5, "d": 1.5, "e": 2.2}
    words = [Word(text, start, start, 1) for text, start in starts.items()]
    assert tagged(words) == "a b c <00:00:01.500>d e"


def test_only_words_asks_for_tags(cli, scripted, small_gguf, monkeypatch):
    text = ChunkTranscript((speechenc.Segment(0, 3, "a cab " * 7),))
    monkeypatch.setattr(MoonshineTranscriber, "transcribe", lambda *_: [text])
    line = ("transcribe", SAMPLE, "-m", scripted, "--aligner", small_gguf, "-f", "vtt")
    assert "<00:" in cli(*line, "--words").text
    assert "<00:" not in cli(*line).text + cli(*line[:-1], "srt", "--words").text
