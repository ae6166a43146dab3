"""What reaches a terminal, read from a pty."""

import json
import os
import re
import shutil
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import srt

from speechenc.cli.app import run
from speechenc.cli.screen import wrapped, write_screen
from speechenc.models.decoding.transcriber import ChunkTranscript
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from speechenc.output.sink import Sink
from speechenc.pipeline.dialogue import interleaved
from speechenc.results import Segment
from tests import stand_ins
from tests.helpers import SAMPLE
from tests.systems import skip_without_unix
from tests.test_subtitles import piece

CONTROLS = "\x1b]0;x\x07\x9b2J\x7f\u202e\x08"
NAME = f"a{CONTROLS}b"


@pytest.fixture
def on_terminal(cli, monkeypatch):
    """Call a function with both streams on a terminal of 40 columns, and return what it shows."""
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TERM", "xterm")

    def call(function, encoding="utf-8"):
        import pty
        import tty

        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        Path("terminal").unlink(missing_ok=True)
        Path("terminal").symlink_to(os.ttyname(theirs))
        shown = bytearray()

        def read():
            with os.fdopen(ours, "rb", 0) as screen, suppress(OSError):
                while data := screen.read(4096):
                    shown.extend(data)

        (reader := threading.Thread(target=read)).start()
        with os.fdopen(theirs, "w", 1, encoding) as file, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", file)
            patch.setattr(sys, "stderr", file)
            function()
        reader.join()
        # Only the colours and the movements of the bar are ours.
        return re.sub(r"\x1b\[([0-9;]*m|\?25[lh]|[012]?K|1A)|\r", "", shown.decode())

    return call


@pytest.fixture(scope="module")
def aligner(checkpoint, tmp_path_factory):
    return stand_ins.models(checkpoint, tmp_path_factory.mktemp("models"))["wav2vec2-base-960h"]


@pytest.fixture
def hostile(cli, aligner, checkpoint, small_gguf, monkeypatch):
    """Controls in the names of inputs and models, in a transcript, and in what a model writes."""
    skip_without_unix("controls in a file's name")
    shutil.copy(SAMPLE, f"{NAME}.flac")
    shutil.copy(SAMPLE, "plain.flac")
    Path(f"{NAME}.gguf").symlink_to(small_gguf)
    Path("aligner").symlink_to(aligner)
    Path("decoder").symlink_to(checkpoint("moonshine"))
    Path("text.txt").write_text(f"Good {NAME}", "utf-8")
    Path("text.srt").write_text(f"1\n00:00:01,000 --> 00:00:02,000\nGood {NAME}\n", "utf-8")
    heard = ChunkTranscript((Segment(0, 1, NAME, language=NAME),))
    monkeypatch.setattr(
        MoonshineTranscriber, "transcribe", lambda _, clips, __: [heard] * len(clips)
    )


@pytest.mark.parametrize(
    "line",
    [
        *(f"align plain.flac text.txt -m aligner -f {each}" for each in ("txt", "tsv", "json")),
        *(f"align plain.flac text.srt -m aligner -f {each}" for each in ("srt", "vtt", "ctm")),
        *(f"ctc @.flac plain.flac @.wav -m @.gguf {each}" for each in ("", "-f txt", "-f jsonl")),
        "ctc @.flac plain.flac -m @.gguf -f ctm -o terminal",
        "ctc plain.flac -m @.gguf --timing",
        "encode plain.flac -m @.gguf",
        "encode @.flac -m @.gguf --pool mean -f json",
        "transcribe plain.flac -m decoder",
        "transcribe plain.flac -m decoder -f txt",
        "info @.gguf",
        "ctc --@",
    ],
)
def test_no_control_reaches_a_terminal(hostile, on_terminal, line):
    shown = on_terminal(lambda: run([each.replace("@", NAME) for each in line.split()]))
    assert re.search(r"\\(x|u00)9b", re.sub(r"\s", "", shown)), shown
    assert not set(shown) & set(CONTROLS) - set("]0;x2J")


@pytest.mark.parametrize("line", ["models", "models --clear"])
def test_the_caches_name_is_escaped(on_terminal, monkeypatch, line):
    monkeypatch.setenv("SPEECHENC_CACHE", NAME)
    assert r"a\x1b]0;x\x07" in on_terminal(lambda: run(line.split()))


def test_another_librarys_warning_is_escaped(cli, small_gguf):
    cli("info", small_gguf)
    line = warnings.formatwarning("Glyph 27 (\x1b) missing", UserWarning, "chart.py", 1)
    assert line == "warning: Glyph 27 (\\x1b) missing\n"


def test_json_on_a_terminal_means_the_same_and_pipes_get_the_text_itself(hostile, on_terminal, cli):
    align = ["align", "plain.flac", "text.srt", "-q", "-m", "aligner", "-f"]
    record = json.loads(on_terminal(lambda: run([*align, "json"])))
    assert record == json.loads(cli(*align, "json").text)
    assert record["text"] == next(srt.parse(cli(*align, "srt").text)).content == f"Good {NAME}"
    assert cli(*align, "txt").text.endswith(f"\t{NAME}\n")


def screen(on_terminal, pieces):
    return on_terminal(lambda: write_screen(Sink(sys.stdout.buffer, "a", "a"), pieces)).splitlines()


def test_a_transcript_is_wrapped_beside_its_times_under_its_languages(on_terminal):
    segments = [
        Segment(0.9, 4, "The small boat left the harbour just before the rain.", language="en"),
        Segment(5, 6, "Yes.", language="en"),
        Segment(65, 70, "该项目于八月完工、但是直到第二年、三月才开始通车。", language="zh"),
    ]
    assert screen(on_terminal, map(piece, segments)) == [
        "       [English (en)]",
        " 0:00  The small boat left the harbour",
        "       just before the rain.",
        " 0:05  Yes.",
        "       [Chinese (zh)]",
        " 1:05  该项目于八月完工、但是直到第二",
        "       年、三月才开始通车。",
    ]


def test_what_a_terminal_cannot_encode_is_spelled_out(on_terminal):
    pieces = iter([piece(Segment(0, 1, "café"))])
    shown = on_terminal(lambda: write_screen(Sink(sys.stdout.buffer, "a", "a"), pieces), "ascii")
    assert shown == " 0:00  caf\\xe9\n"


def test_a_dialogue_names_its_channels(on_terminal):
    hello = Segment(0, 1, "Hallo.", language="de")
    channels = [iter([piece(replace(hello, start=start))]) for start in (0, 1)]
    assert screen(on_terminal, interleaved(channels)) == [
        "            [German (de)]",
        " 0:00  ch0  Hallo.",
        " 0:01  ch1  Hallo.",
    ]


def test_the_command_shows_times_unless_a_format_is_asked_for(hostile, on_terminal):
    line = ["transcribe", "plain.flac", "-q", "-m", "decoder"]
    assert "\n 0:00  a" in on_terminal(lambda: run(line))
    assert on_terminal(lambda: run([*line, "-f", "txt"])).startswith("a")


def test_a_word_wider_than_the_screen_is_kept_whole_over_lines():
    assert wrapped("a bcdefgh cafe\u0301s", 5) == ["a", "bcdef", "gh", "cafe\u0301s"]
