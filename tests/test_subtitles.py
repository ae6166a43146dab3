"""Subtitles, as two independent parsers read them."""

import io
import json
import re
import unicodedata
from itertools import accumulate, pairwise, product

import pytest
import srt
import webvtt
from hypothesis import given, settings
from hypothesis import strategies as st

import speechenc
from speechenc.errors import UsageError
from speechenc.options import FormatOptions
from speechenc.output.sink import Sink
from speechenc.output.subtitles.writers import write_srt, write_vtt
from speechenc.output.text_formats import write_json, write_txt
from speechenc.results import Segment, Transcript, Word
from speechenc.text.boundaries import ends_sentence
from speechenc.text.segments import segment_of
from tests.helpers import write_clip

JOINER = "\u2060"


def piece(*segments):
    return Transcript(model="m", duration=0, window=None, segments=segments)


def written(writer, segments, *limits):
    sink = Sink(io.BytesIO(), "id", "path")
    options = dict(zip(("max_line_width", "max_line_count"), limits, strict=False))
    writer(sink, map(piece, segments), FormatOptions(**options))
    return sink.file.getvalue().decode()


def parsed(segments, *limits):
    """The start, end and lines of each cue, on which both formats must agree."""
    subtitles = list(srt.parse(written(write_srt, segments, *limits)))
    captions = webvtt.from_string(written(write_vtt, segments, *limits)).captions
    assert [each.index for each in subtitles] == list(range(1, len(captions) + 1))
    cues = []
    for subtitle, caption in zip(subtitles, captions, strict=True):
        times = [subtitle.start, subtitle.end]
        assert times == [srt.srt_timestamp_to_timedelta(t) for t in (caption.start, caption.end)]
        assert subtitle.content.replace(JOINER, "") == caption.text
        cues.append((*(t.total_seconds() for t in times), caption.text.split("\n")))
    return cues


def lines(segments, *limits):
    return [cue[2] for cue in parsed(segments, *limits)]


def said(text, start=0.0):
    """At three words a second. Each `_` is a pause of that length."""
    times = [(word, start + n / 3) for n, word in enumerate(text.split()) if word != "_"]
    return segment_of([Word(word, time, time + 0.3, 1) for word, time in times])


def test_the_two_formats_to_the_byte():
    segments = [Segment(3599.9996, 3602.5, "Good morning, all.")]
    block = "01:00:00{0}000 --> 01:00:02{0}500\nGood morning, all.\n\n"
    assert written(write_srt, segments) == "1\n" + block.format(",")
    assert written(write_vtt, segments) == "WEBVTT\n\n" + block.format(".")
    assert written(write_srt, [Segment(0, 1, " ")]) == ""
    assert written(write_vtt, []) == "WEBVTT\n\n"


def test_cues_break_at_sentences_and_pauses_but_not_at_titles():
    speech = said("We met Dr. Lee there. Then we went _ _ _ _ home to bed.")
    assert lines([speech]) == [["We met Dr. Lee there."], ["Then we went"], ["home to bed."]]


def test_a_sentence_that_would_flash_by_joins_the_next():
    assert lines([said("No. That is not it.")]) == [["No. That is not it."]]


def test_a_long_sentence_breaks_at_a_comma_or_a_breath():
    first, second = "when the rain had stopped at last", "the small boat left the harbour"
    assert lines([said(f"{first}, {second}")]) == [[f"{first},", second]]
    assert lines([said(f"{first}, {second}")], 42, 1) == [[f"{first},"], [second]]
    assert lines([said("when the rain had stopped _ _ at last the small boat left")], 42, 1) == [
        ["when the rain had stopped"],
        ["at last the small boat left"],
    ]


def test_a_cue_is_not_filled_at_the_price_of_a_bad_line_break():
    text = "I shall be punished for it now, I suppose, by being drowned in all my own tears!"
    assert all(line[-1] in ",!" for cue in lines([said(text)]) for line in cue)


def test_lines_are_balanced():
    assert lines([said("word " * 10)]) == [["word word word word word"] * 2]


def test_scripts_without_spaces_break_at_their_own_punctuation():
    segments = [Segment(0, 5, "该项目于八月完工，但直到三月才开始通车。"), Segment(5, 7, "很好。")]  # noqa: RUF001
    assert ["".join(cue)[-3:] for cue in lines(segments, 24, 1)] == [
        "完工\uff0c",
        "通车。",
        "很好。",
    ]


def test_no_line_begins_with_a_closing_mark_or_a_small_kana():
    text = "「ちょっと」、" * 8
    for width in range(10, 20):
        firsts = {line[0] for cue in lines([Segment(0, 12, text)], width, 2) for line in cue}
        assert firsts <= set("「ちと")


def test_durations():
    assert parsed([said("Yes.", 2)]) == [(2, 3, ["Yes."])]
    assert parsed([Segment(0, 30, "Thank you.")])[0][1] < 4
    long = parsed([Segment(0, 20, "word " * 20)])
    assert (long[0][0], long[-1][1]) == (0, 20)
    near = parsed([Segment(0, 2, "The first one."), Segment(2.2, 4, "The second one.")])
    assert [cue[:2] for cue in near] == [(0, 2.2), (2.2, 4)]


def test_markup_and_arrows_stay_text():
    text = r"<i>a</i> {\an8} &amp; 00:00:01,000 --> 00:00:02,000 \N"
    segments = [Segment(0, 5, text.replace(" ", "\n\n"))]
    assert lines(segments, 80, 1) == [[text]]
    (subtitle,) = srt.parse(written(write_srt, segments, 80, 1))
    assert not re.search(r"</?i>|\{\\|&amp;|-->|\\N", subtitle.content)


def test_cues_are_written_before_the_stream_ends():
    sink = Sink(io.BytesIO(), "id", "path")

    def pieces():
        yield from (piece(said("One more short sentence.", 3 * n)) for n in range(3))
        assert b"sentence" in sink.file.getvalue()

    write_srt(sink, pieces(), FormatOptions())


@pytest.mark.parametrize("limit", ["max_line_width", "max_line_count"])
def test_limits_below_one_are_refused_before_any_work(limit, tmp_path):
    with pytest.raises(UsageError, match="at least 1"):
        speechenc.run_corpus("ctc", "absent.wav", output=tmp_path / "a.vtt", **{limit: 0})


def test_the_command_keeps_to_its_limits(cli, small_gguf):
    write_clip("a.wav", 3)
    limits = "--max-line-width", 3, "--max-line-count", 1
    usual, narrow = (
        [
            each.content
            for each in srt.parse(cli("ctc", "a.wav", "-m", small_gguf, "-f", "srt", *more).text)
        ]
        for more in ((), limits)
    )
    assert max(map(len, narrow)) == 3 < max(map(len, usual))


@pytest.mark.parametrize(
    ("word", "following", "expected"),
    [
        ("done.", "Then", True),
        ("done?”", "Then", True),
        ("done!”", "said", False),
        ("U.S.", "Army", False),
        ("J.", "Smith", False),
        ("I.", "Then", True),
        ("完。", "很", True),
    ],
)
def test_where_sentences_end(word, following, expected):
    assert ends_sentence(word, following) == expected


WORDS = st.sampled_from(
    ["a", "the", "harbour,", "End.", "Mr.", "«", "»", "?", "-->", "<b>", "&lt;", "12", "x" * 50]
) | st.text("日本語のっ。「」กำเe\u0301🙂.,- \n\t\0", min_size=1, max_size=12)
SECONDS = st.sampled_from([0, 0.01, 0.2, 0.3, 0.5, 1.5, 9])


@st.composite
def transcripts(draw):
    """Some segments have no word times, and some begin before the last has ended."""
    segments, time = [], 0.0
    for spoken in draw(st.lists(st.lists(WORDS, min_size=1, max_size=25), max_size=4)):
        words, time = [], max(0, time - draw(SECONDS))
        for word in spoken:
            start = time + draw(SECONDS)
            words.append(Word(word, start, time := start + draw(SECONDS), 1))
        timed = segment_of(words)
        segments.append(timed if draw(st.booleans()) else Segment(timed.start, time, timed.text))
    return segments


@settings(max_examples=150)
@given(transcripts(), st.integers(2, 50), st.integers(1, 3))
def test_any_transcript_keeps_its_text_and_the_limits(segments, width, count):
    cues = parsed(segments, width, count)
    shown = [line for cue in cues for line in cue[2]]
    assert "".join(shown).replace(" ", "") == re.sub(
        r"[\s\0]", "", "".join(s.text for s in segments)
    )
    for line in shown:
        assert line == line.strip()
        assert 0 < len(line) + sum(unicodedata.east_asian_width(c) in "WF" for c in line) <= width
    for start, end, text in cues:
        assert 0 < end - start <= 7.001
        assert len(text) <= count
    assert all(before[1] <= after[0] for before, after in pairwise(cues))


@pytest.mark.parametrize(
    "text",
    [
        "the chain has_lost several of_the_links of_the_clue that_we_had_followed with_our_dogs",
        "am_Morgen fuhren wir mit_dem_Boot über_den_See und_zu_einer_Insel in_der_Mitte des_Tals",
        "por_la_mañana salimos con_el_barco hacia_una_isla en_el_centro del_lago y_sus_playas",
        "le_matin nous_sommes_partis avec_le_bateau vers_une_île au_milieu du_lac et_ses_plages",
        "pela_manhã saímos com_o_barco para_uma_ilha no_centro do_lago e_das_suas_praias",
        "la_mattina siamo partiti con_la_barca verso_una_baia nel_centro del_lago e_delle_isole",
        "in_de_ochtend voeren wij met_de_boot naar_een_eiland in_het_midden van_het_meer",
    ],
    ids=lambda text: text[:12],
)
def test_no_line_ends_with_a_word_that_belongs_with_the_next(text):
    """`_` binds two words. It holds where the model has ended a segment between them, too."""
    words = said(text.replace("_", " ")).words
    is_bound = [gap == "_" for gap in re.findall("[ _]", text)] + [False]
    for width, cut in product((30, 36, 42), range(1, len(words))):
        shown = lines([segment_of(words[:cut]), segment_of(words[cut:])], width, 2)
        ends = accumulate(len(line.split()) for cue in shown for line in cue)
        assert not any(is_bound[end - 1] for end in ends), shown


@pytest.mark.parametrize(
    "parts",
    [
        "该项目于|2011|年|8|月完工,|但直到|三月",
        "他说\uff1a“好。”|“你呢\uff1f”|OK",
        "復興努力に|対する|リベラル派",
        "使用 |iPhone |手机",
        "于15 |20年",
        "안녕하세요。 |반갑습니다 |여러분",
        "สวัสดีครับ |ขอบคุณครับ",
        "Well, |42 |- |да",
    ],
    ids=range(8),
)
def test_every_format_joins_segments_as_their_script_does(parts):
    texts, expected = [each.strip() for each in parts.split("|")], parts.replace("|", "")
    segments = [Segment(n / 10, (n + 1) / 10, text) for n, text in enumerate(texts)]
    assert piece(*segments).text == expected
    assert segment_of([Word(text, 0, 1, 1) for text in texts]).text == expected
    assert lines(segments, 80, 1) == [[expected]]
    for writer in (write_txt, write_json):
        writer(sink := Sink(io.BytesIO(), "id", "path"), map(piece, segments))
        text = sink.file.getvalue().decode()
        assert (json.loads(text)["text"] if writer is write_json else text[:-1]) == expected
