"""A joined chapter, against its text with case, punctuation and numerals."""

import re
from itertools import pairwise

import numpy as np
import pytest

import speechenc
from reference.chapters import CHAPTERS, chapters
from reference.corpus import transcripts
from speechenc.align.forced import align_words, segments_of
from speechenc.errors import AudioError
from speechenc.output.subtitles.cues import cues

SPOKEN = [text for path, text in sorted(transcripts().items()) if CHAPTERS[0] in path.name]
TEXT = "\n".join(f"\u201c{text.capitalize()}!\u201d" for text in SPOKEN).replace("'", "\u2019")
TEXT = TEXT.replace(" one hand", " 1 hand").replace(" twenty ", " 20 ")


@pytest.fixture(scope="module")
def pieces():
    with speechenc.load("wav2vec2-base-960h:q8_0") as model:
        return list(model.ctc_stream(np.concatenate(chapters()[0][0]), sample_rate=16000))


@pytest.fixture(scope="module")
def words(pieces):
    return align_words(pieces, TEXT)


def other_texts():
    return [text for path, text in transcripts().items() if not path.name.startswith(CHAPTERS[0])]


def test_each_word_lies_in_the_utterance_that_the_corpus_gives_it(words):
    assert [word.word for word in words] == TEXT.split()
    edges = np.cumsum([0, *map(len, chapters()[0][0])]) / 16000
    spans = [span for span, text in zip(pairwise(edges), SPOKEN, strict=True) for _ in text.split()]
    for word, (start, end) in zip(words, spans, strict=True):
        assert start <= word.start < word.end <= end, word


def test_words_and_numerals_have_the_times_of_the_greedy_reading(pieces, words):
    heard = {(word.word, word.start, word.end) for piece in pieces for word in piece.words}
    plain = [(re.sub("[^A-Z']", "", w.word.upper().replace("\u2019", "'")), w) for w in words]
    assert np.mean([(name, word.start, word.end) in heard for name, word in plain]) > 0.97
    numerals = zip(["ONE", "TWENTY"], [word for name, word in plain if not name], strict=True)
    assert all((name, word.start, word.end) in heard for name, word in numerals)


@pytest.mark.parametrize("count", [170, 300])
def test_an_unspoken_passage_moves_no_other_word(pieces, words, count):
    written, passage = TEXT.split(), " ".join(other_texts()).split()[:count]
    result = align_words(pieces, " ".join(written[:100] + passage + written[100:]))
    assert result[:100] + result[100 + count :] == words


@pytest.mark.parametrize("passage", ["since the period of our tale", "mark"])
def test_unspoken_words_take_no_time_from_a_neighbour(pieces, words, passage):
    said = [word for word in words if word.end < pieces[0].duration]
    written, count = [word.word for word in said], len(passage.split())
    for place in range(1, len(said)):
        if "1" in written[place - 1 : place + 1]:
            continue  # A numeral has no letters to tell it from the passage.
        result = align_words(pieces[:1], " ".join([*written[:place], passage, *written[place:]]))
        kept = result[:place] + result[place + count :]
        assert [(w.start, w.end) for w in kept] == [(w.start, w.end) for w in said], place


def test_a_passage_too_long_to_pass_over_is_refused(pieces):
    written, passage = TEXT.split(), " ".join(other_texts()).split()[:700]
    with pytest.raises(AudioError, match="not what is said from about"):
        align_words(pieces, " ".join(written[:100] + passage + written[100:]))


def test_three_right_words_are_found_and_three_wrong_ones_refused(pieces, words):
    for start in range(0, 60, 5):
        result = align_words(pieces[:2], " ".join(TEXT.split()[start : start + 3]))
        # The first word may reach into the unwritten one before it, if their letters are alike.
        assert [word.end for word in result] == [word.end for word in words[start : start + 3]]
    for text in other_texts():
        with pytest.raises(AudioError, match="not what is said"):
            align_words(pieces[:1], " ".join(text.split()[:3]))


def test_cues_keep_every_word_for_a_readable_time(words):
    shown = list(cues(segments_of(words), 42, 2))
    assert " ".join(line for cue in shown for line in cue.lines).split() == TEXT.split()
    assert all(0.99 < cue.end - cue.start <= 7 for cue in shown)
