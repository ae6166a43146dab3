"""Forced alignment, against brute force and on frames that spell a known text."""

import random
from itertools import groupby, pairwise, product
from string import ascii_uppercase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechenc.align import viterbi
from speechenc.align.forced import align_words, segments_of, timed_segments
from speechenc.align.transcripts import read_transcript
from speechenc.align.viterbi import Chain, best_path
from speechenc.errors import AudioError
from speechenc.pipeline.recognizer import greedy_text
from speechenc.results import Embeddings, Progress, Segment, Word
from speechenc.text.alphabet import Alphabet

ALPHABET = Alphabet(("<pad>", "|", "'", *ascii_uppercase), 0)


def ctc_chain(labels, exits=()):
    """The textbook's: a blank, which is symbol 0, before and after every label."""
    columns = np.zeros(2 * len(labels) + 1, np.int32)
    columns[1::2] = labels
    leaps = np.zeros_like(columns)
    leaps[3::2] = 2 * (np.diff(labels) != 0)
    costs = np.zeros(len(columns), np.float32)
    return Chain(columns, leaps, costs, 1, np.array(exits, np.int32), 1, 0.25)


@pytest.mark.parametrize("block", [2, 256])
@pytest.mark.parametrize("labels", [[1], [1, 2], [1, 1], [2, 1, 2], [1, 2, 2, 1]])
def test_the_path_is_the_best_of_all_that_spell_the_labels(labels, block, monkeypatch):
    monkeypatch.setattr(viterbi, "_BLOCK", block)
    chain, frames = ctc_chain(labels), np.arange(7)
    paths = [p for p in product(range(3), repeat=7) if [s for s, _ in groupby(p) if s] == labels]
    for scores in np.random.default_rng(0).normal(size=(20, 7, 3)).astype(np.float32):
        expected = paths[scores[frames, paths].sum(1).argmax()]
        states, along = best_path([scores[:3], scores[3:]], chain)
        assert tuple(chain.columns[states]) == expected
        np.testing.assert_allclose(along, scores[frames, expected], rtol=1e-3)


def test_a_path_leaves_out_labels_only_where_that_pays():
    chain = ctc_chain([1, 2, 3], exits=[2, 4])
    scores = -9 * (1 - np.eye(4, dtype=np.float32)[[1, 0, 0, 0, 3]])
    for cost, expected in [(1.4, [1, 2, 3]), (1.6, [1, 3])]:  # Leaving out costs 1 + 2 * 0.25.
        scores[2, 2] = -cost
        assert [s for s in chain.columns[best_path([scores], chain)[0]] if s] == expected


def heard(speech):
    """A model that is sure of each letter for a frame, with a blank after. `_` is silence."""
    symbols = [0 if c == "_" else ALPHABET.symbols.index(c) for c in speech.replace(" ", "|")]
    logits = 12 * np.eye(len(ALPHABET.symbols), dtype=np.float32)[[[s, 0] for s in symbols]]
    logits, steps = logits.reshape(2 * len(symbols), -1), []
    for start in range(0, len(logits), 700):
        part = logits[start : start + 700]
        times = (start + np.arange(len(part))) / 50
        shared = dict(model="m", window=None, layers=("ctc",), frame_rate=50)
        frames = Embeddings(embeddings=part, times=times, duration=len(part) / 50, **shared)
        steps.append((frames, Progress(0, None, start + 700 >= len(logits), None)))
    return (piece for piece, _ in greedy_text(steps, ALPHABET))


def spans(words):
    """In characters of the speech."""
    return [(round(word.start * 25), round(word.end * 25 + 0.5)) for word in words]


def places(speech):
    edges = np.cumsum([0, *(len(word) + 1 for word in speech.split())])
    return [(start, stop - 1) for start, stop in pairwise(edges)]


def babble(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(ascii_uppercase, k=rng.randint(2, 6))) for _ in range(count)]


def test_words_keep_their_case_and_punctuation():
    text = "“Well-known,” said\nZoë; it\u2019s 42."
    words = align_words(heard("WELL KNOWN SAID ZOE IT'S FORTY TWO"), text)
    assert [word.word for word in words] == text.split()
    assert spans(words) == [(0, 10), (11, 15), (16, 19), (20, 24), (25, 34)]
    assert [round(word.probability) for word in words] == [1, 1, 1, 1, 0]


def test_colour_codes_are_kept_but_not_read_out():
    text = "\x1b[32mSmall boat\x1b[0m left"
    words = align_words(heard("SMALL BOAT LEFT"), text)
    assert [(each.word, round(each.probability)) for each in words] == [
        (w, 1) for w in text.split()
    ]


def test_segments_of_a_decoder_keep_their_languages():
    read = [Segment(0, 1, "so it is", language="en"), Segment(1, 2, "ja gut", language="de")]
    timed = timed_segments(heard("SO IT IS JA GUT"), read)
    assert [(each.text, each.language) for each in timed] == [("so it is", "en"), ("ja gut", "de")]


def test_an_abbreviation_takes_its_whole_word():
    words = align_words(heard("WE ASKED DOCTOR SMITH ABOUT IT"), "We asked Dr. Smith about it")
    assert spans(words) == places("WE ASKED DOCTOR SMITH ABOUT IT")


def test_speech_that_is_not_written_is_passed_over():
    before, text = " ".join(babble(60, 1)) + " THE      ", "THE SMALL BOAT"
    words = align_words(heard(f"{before}{text} {before}"), text)
    assert spans(words) == [(len(before) + a, len(before) + b) for a, b in places(text)]


def test_a_text_longer_than_the_band():
    speech = " ".join(babble(900, 0))
    assert spans(align_words(heard(speech), speech)) == places(speech)


@pytest.mark.parametrize("count", [5, 170, 300])
def test_words_after_an_unspoken_passage_keep_their_places(count):
    said = babble(330, 0)
    words = align_words(heard(" ".join(said)), " ".join(said[:80] + babble(count, 1) + said[80:]))
    assert spans(words[:80] + words[80 + count :]) == places(" ".join(said))
    assert np.median([word.probability for word in words[80 : 80 + count]]) == 0


@pytest.mark.parametrize("unspoken", ["A", "THE", "TALL", "OUR", "SO IT IS"])
@pytest.mark.parametrize("place", range(1, 8))
def test_a_word_that_is_not_said_takes_no_time_from_those_that_are(unspoken, place):
    speech, count = "WE TELL A LONG TALE TO THEM ALL", len(unspoken.split())
    said = speech.split()
    words = align_words(heard(speech), " ".join([*said[:place], unspoken, *said[place:]]))
    sure = [word for word in words if word.probability > 0.9]
    assert (len(words), spans(sure)) == (len(said) + count, places(speech))


def test_no_word_is_pushed_onto_the_sound_of_a_numeral():
    speech = "WHITE GLOVES IN ONE HAND AND A FAN"
    words = align_words(heard(speech), "white gloves mark in 1 hand and a fan")
    assert spans(words[:2] + words[3:]) == places(speech)


@pytest.mark.parametrize(("unspoken", "after"), [(500, 200), (700, 5), (60, 0)])
def test_text_that_parts_from_the_audio_is_refused_with_the_place(unspoken, after):
    said = babble(700, 0)
    text = said[:500] + babble(unspoken, 1) + said[500 : 500 + after]
    with pytest.raises(AudioError, match="not what is said from about") as error:
        align_words(heard(" ".join(said)), " ".join(text))
    assert any(f"{a} {b}" in str(error.value) for a, b in pairwise(text[500:510]))


FAULTS = [
    ("THE SMALL BOAT LEFT", "Quick brown fox", "not what is said"),
    ("ONE WHERE THE WAGES WERE PAID " + " ".join(babble(40, 0)), "where no waves", "not what is"),
    ("YES", "Yes and a great many more words", "7 words cannot be said in 0.1 s"),
    ("YES SIR", "да сэр", "alphabet cannot spell"),
    ("YES", "... !", "no words"),
    ("YES", "", "no words"),
    ("______", "1984", "no speech is heard"),
]


@pytest.mark.parametrize(("speech", "text", "cause"), FAULTS, ids=range(len(FAULTS)))
def test_faults_are_refused_unless_a_decoder_heard_the_text(speech, text, cause):
    with pytest.raises(AudioError, match=f"^talk: .*{cause}"):
        align_words(heard(speech), text, name="talk")
    assert [word.word for word in align_words(heard(speech), text, was_heard=True)] == text.split()


@given(
    st.text("AB _", min_size=1, max_size=60),
    st.lists(st.sampled_from(["a", "Ab,", "b-a", "baa.", "7", "—", "日本", "«", "Z"]), max_size=20),
)
def test_a_decoders_words_are_all_there_in_order_and_within_the_audio(speech, written):
    words = align_words(heard(speech), " ".join(written), was_heard=True)
    assert [word.word for word in words] == written
    times = [0, *(time for word in words for time in (word.start, word.end)), len(speech) / 25]
    assert times == sorted(times)
    assert [word for segment in segments_of(words) for word in segment.words] == words


@pytest.mark.parametrize(
    ("speech", "text", "words", "segments"),
    [
        ("DA OH EM NET", "Да, нет.", {"Да,": 0, "нет.": 3}, ["Да, нет."]),
        ("NI HAO OH OK", "你好。OK", {"你": 0, "好。": 1, "OK": 3}, ["你好。", "OK"]),
    ],
)
def test_a_decoders_text_is_timed_in_any_script(speech, text, words, segments):
    timed = list(timed_segments(heard(speech), [Segment(0, 1, text)]))
    found = [word for segment in timed for word in segment.words]
    assert [word.word for word in found] == list(words)
    assert spans(found) == [places(speech)[number] for number in words.values()]
    assert [segment.text for segment in timed] == segments


def test_segments_end_at_sentences_and_pauses_and_before_they_grow_long():
    text = "Ask Dr. Lee. « Oui. » Then _ on"
    words = [Word(word, n, n + 0.9, 1) for n, word in enumerate(text.split()) if word != "_"]
    assert [each.text for each in segments_of(words)] == ["Ask Dr. Lee.", "« Oui. »", "Then", "on"]
    endless = segments_of([Word("on", n, n + 1, 1) for n in range(70)])
    assert [(each.start, each.end) for each in endless] == [(0, 30), (30, 60), (60, 70)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_transcript_from_windows(tmp_path, encoding):
    (tmp_path / "t.txt").write_bytes("\ufeffCafé au\r\nlait\r\n".encode(encoding))
    assert read_transcript(tmp_path / "t.txt").split() == ["Café", "au", "lait"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read"),
        (b" \n", "empty"),
        ("café".encode("cp1252"), "as UTF-8"),
        (b"yes, or \0no", "as UTF-8"),
    ],
)
def test_an_unreadable_transcript_is_a_failed_input(tmp_path, content, cause):
    if content:
        (tmp_path / "t.txt").write_bytes(content)
    with pytest.raises(AudioError, match=rf"t\.txt: .*{cause}"):
        read_transcript(tmp_path / "t.txt")
