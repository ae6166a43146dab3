"""Substitutions, deletions and insertions against jiwer's."""

import random

import jiwer
import pytest

from speechenc.text.scoring import score

TOKENS = {
    "English": ["a", "the", "cat", "it's", "sat", "on", "mat", "42"],
    "Korean": ["나는", "학교에", "간다", "오늘"],
    "Japanese": [*"今日はいい天気ですねきゃっターン々"],
    "Chinese": [*"我们今天去北京𠮷"],
    "Thai": [*"สวัสดีครับน้ำทำ"],
    "Khmer": [*"សួស្តីអ្នក"],
}


def counts(found):
    return found.substitutions, found.deletions, found.insertions


def pairs(tokens, seed):
    generator = random.Random(seed)
    for _ in range(300):
        said = generator.choices(tokens, k=generator.randint(1, 90))
        edits = ([generator.choices(tokens, k=generator.randint(0, 2)), [t], [t]] for t in said)
        yield said, [token for choices in edits for token in generator.choice(choices)]


@pytest.mark.parametrize("language", TOKENS)
def test_one_script(language):
    is_spaced = language in ("English", "Korean")
    gap, process = (" ", jiwer.process_words) if is_spaced else ("", jiwer.process_characters)
    for said, heard in pairs(TOKENS[language], 0):
        found = score(gap.join(said), gap.join(heard))
        assert counts(found) == counts(process(gap.join(said), gap.join(heard)))
        assert (found.reference_length, found.unit == "word") == (len(said), is_spaced)


def test_mixed_lines():
    def written(tokens):
        return "".join(f" {each} " if each.isascii() else each for each in tokens)

    for said, heard in pairs(TOKENS["English"] + TOKENS["Chinese"], 1):
        expected = jiwer.process_words(" ".join(said), " ".join(heard))
        assert counts(score(written(said), written(heard))) == counts(expected)
