"""`align` on SRT and WebVTT, with frames that spell a known text at 25 characters a second."""

import io
import json
from pathlib import Path

import pytest
import srt
import webvtt

from speechenc.align.transcripts import read_transcript
from speechenc.errors import AudioError
from speechenc.options import FormatOptions
from speechenc.output.sink import Sink
from speechenc.output.subtitles.writers import write_srt, write_vtt
from speechenc.pipeline.alignment import aligned
from speechenc.text.markup import spoken_words
from tests import stand_ins
from tests.helpers import SAMPLE
from tests.test_alignment import heard

SPEECH = {2: "THE SMALL BOAT LEFT THE HARBOUR", 10: "WHERE TO AND WHY", 14: "JUST BEFORE THE RAIN"}
"""By the second at which each begins."""
CUES = [
    "<i>The small boat</i>\nleft the harbour.",
    "[gulls cry]",
    "- ANNA: Where to?\n- (sighs) And why?",
    "{\\an8}Just before the rain…",
]
OLD_TIMES = [(32, 34), (35, 37), (40, 42), (44, 46)]


def as_srt(cues=CUES, times=OLD_TIMES):
    return "".join(
        f"{number}\n00:00:{start:02},000 --> 00:00:{end:02},000\n{text}\n\n"
        for number, (text, (start, end)) in enumerate(zip(cues, times, strict=True), 1)
    )


def result(text):
    speech = ""
    for second, words in SPEECH.items():
        speech = f"{speech:_<{25 * second}}{words} "
    return next(aligned(heard(f"{speech:_<500}"), text, "talk"))


def written(writer, text):
    writer(sink := Sink(io.BytesIO(), "id", "path"), iter([result(text)]), FormatOptions())
    return sink.file.getvalue().decode()


def retimed(text):
    cues = srt.parse(written(write_srt, text))
    return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in cues]


def test_cues_keep_their_text_and_start_with_their_speech():
    cues = retimed(as_srt())
    assert [(start, text) for start, _, text in cues] == [*zip([2, 5, 10, 14], CUES, strict=True)]
    assert cues[1][1] == 7
    assert all(1 <= end - start < 3 for start, end, _ in cues)


def test_only_what_is_said_is_timed_as_words():
    whole = result(as_srt())
    said = [word.word.strip(".?…").upper() for word in whole.words]
    assert said == " ".join(SPEECH.values()).split()
    assert min(word.probability for word in whole.words) > 0.9
    assert [each.text for each in whole.segments][:2] == [
        "The small boat left the harbour.",
        "[gulls cry]",
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r\r\n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("\n", " \n"),
        lambda text: text.replace("\n\n", "\n"),
        lambda text: text.replace(",000", ".0").replace("00:00:", "0:00:"),
        lambda text: text.replace(",000", ":000").replace(" --> ", "->"),
        lambda text: text.replace("\n3\n", "\n\ufeff1\n"),
        lambda text: "".join(line for line in text.splitlines(True) if not line.strip().isdigit()),
        lambda text: f"A title\n\n{text}5\n00:00:50,000 --> 00:00:51,000\n",
    ],
)
def test_untidy_files_read_the_same(change):
    assert retimed(change(as_srt())) == retimed(as_srt())


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([(4, 7), (10, 14), (20, 24), (28, 30)], (5, 9)),  # The old clock ran twice as fast.
        ([(1, 3), (3, 50), (50, 52), (54, 56)], (3.2, 10)),  # Most of the music was cut.
        ([(32, 34), (33, 37), (40, 42), (44, 46)], (3, 7)),  # It was shown with the speech.
        ([(0, 0)] * 4, (3.2, 4.2)),
    ],
)
def test_a_sound_keeps_its_place_between_its_neighbours(times, expected):
    cues = retimed(as_srt(times=times))
    assert cues[1][:2] == pytest.approx(expected, abs=0.05)
    assert [cues[number][0] for number in (0, 2, 3)] == [2, 10, 14]


def test_cues_that_nobody_says_move_with_the_others():
    cues = ["♪ Row, row, row ♪", CUES[0], "Subtitles by Kim", *CUES[2:], "1984"]
    found = retimed(as_srt(cues, [(3, 4), *OLD_TIMES, (47, 49)]))
    assert [(start, text) for start, _, text in found] == [
        *zip([0, 2, 5, 10, 14, 17], cues, strict=True)
    ]


VTT = """WEBVTT - a film
Language: en

STYLE
::cue(.red) { color: red }

first
00:32.000 --> 00:34.000 line:0 align:start
<v Anna><i.red>The small boat</i> left
the <ruby>harbour<rt>port</rt></ruby> &amp;

NOTE Not to be read out.

00:40.000 --> 00:42.000
Where <00:40.900>to, and why? &lt;b&gt;

7
00:44.000 --> 00:46.000
Just before the rain

"""


def test_webvtt_keeps_all_but_its_times():
    ours = written(write_vtt, VTT)
    assert [each.start[6:] for each in webvtt.from_string(ours)] == ["02.000", "10.000", "14.000"]
    for old, new in zip(VTT.splitlines(), ours.splitlines(), strict=True):
        if "-->" in old:
            assert old.split()[3:] == new.split()[3:]
        else:
            assert new == old.replace("00:40.900", "00:00:10.240")


def test_markup_is_carried_as_far_as_the_other_format_has_it():
    assert [text for *_, text in retimed(VTT)][:2] == [
        "{\\an8}<i>The small boat</i> left\nthe harbour &",
        "Where to, and why? <\u2060b>",
    ]
    cues = ['<font color="red"><B>The small boat</B></font> left the harbour <3 &', *CUES[1:]]
    ours = written(write_vtt, as_srt(cues))
    assert "\n<b>The small boat</b> left the harbour &lt;3 &amp;\n" in ours
    assert " line:0\nJust before the rain…\n" in ours


def test_captions_that_roll_up_are_said_once():
    first, second, third = (each.lower() for each in SPEECH.values())
    blocks = [
        f"00:01.000 --> 00:04.990\n \n{first}",
        f"00:04.990 --> 00:05.000\n{first}\n ",
        f"00:05.000 --> 00:09.000\n{first}\n{second}",
        f"00:09.000 --> 00:12.000\n{second}\n{third}",
    ]
    whole = result("\n\n".join(["WEBVTT", *blocks]))
    assert [word.word for word in whole.words] == f"{first} {second} {third}".split()
    assert [whole.segments[number].start for number in (0, 2, 3)] == [2, 10, 14]


def test_what_whisper_prints_is_read_as_cues():
    lines = [f"[00:0{n}.000 --> 00:0{n + 1}.000]  {text}" for n, text in enumerate(SPEECH.values())]
    assert {start: text for start, _, text in retimed("\n".join(lines))} == SPEECH


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (">> DR. LEE: Note: go (twice) [door]", "Note: go (twice)"),
        ("(Applause)\nAt 10:30 (LAUGHS), yes.", "At 10:30 yes."),
        ("* Musik *\n# la la\n♪ la ♪ Hush!", "Hush!"),
    ],
)
def test_spoken_words(text, words):
    assert spoken_words(text) == words.split()


def test_an_arrow_or_a_time_in_plain_text_is_text():
    text = "The small boat --> left the harbour --> 9:30\n10:30\nwhere to and why"
    assert [word.word for word in result(text).words] == text.split()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.srt", as_srt().replace("00:00:37,000", "soon"), "line 7: cannot read the times"),
        ("a.srt", as_srt().replace("35,000 --> ", "35,000 "), "line 7: cannot read the times"),
        ("a.txt", "Said.\n" * 9 + as_srt(), "line 11 .* text comes before it"),
        ("a.srt", "Only text.", "no cue"),
        ("a.vtt", "WEBVTT\n\n", "empty"),
        ("a.ass", "[Script Info]", "only SRT and WebVTT"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text, "utf-8")
    with pytest.raises(AudioError, match=f"{name}: .*{cause}"):
        read_transcript(tmp_path / name)


def test_the_command(cli, checkpoint):
    model = stand_ins.models(checkpoint, Path.cwd())["wav2vec2-base-960h"]
    Path("in.srt").write_text(as_srt(["<i>Good</i>\nmorning."], [(30, 32)]))
    (cue,) = srt.parse(cli("align", SAMPLE, "in.srt", "-m", model, "-f", "srt").text)
    assert cue.content == "<i>Good</i>\nmorning."
    record = json.loads(cli("align", SAMPLE, "in.srt", "-m", model, "-f", "json").text)
    assert [word["word"] for word in record["segments"][0]["words"]] == ["Good", "morning."]
