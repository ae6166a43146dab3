"""Vocabularies small enough to work out by eye."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechenc.errors import ModelError
from speechenc.store.model_file import ModelFile
from speechenc.store.ranked_tokens import ranked_vocabulary
from speechenc.text.tokenizer import Tokenizer

BYTES = [bytes([byte]) for byte in range(256)]
# The last holds the end of 日 and the start of 本.
MERGED = [b"hi", b" hi", b"12", b"123", b"\xa5\xe6"]
HI, SPACE_HI, TWELVE, ONE_TWO_THREE, STRADDLE, END = range(256, 262)


def tokenizer(pre=None, path=Path("m.gguf"), **keys):
    metadata = {key.replace("_", "tokenizer.ggml.", 1): value for key, value in keys.items()}
    return Tokenizer(ModelFile(path, "gguf", metadata, {}), pre)


def byte_level(pre="gpt2"):
    keys = ranked_vocabulary(BYTES + MERGED, ["<|end|>"], [])
    return Tokenizer(ModelFile(Path("m.gguf"), "gguf", keys, {}), pre)


@given(st.text())
def test_any_text_comes_back_and_its_words_take_every_token(text):
    vocabulary = byte_level()
    ids = vocabulary.encode(text)
    assert vocabulary.decode(ids) == text
    words = vocabulary.words(ids)
    assert "".join(word for word, _ in words) == "".join(text.split())
    assert sum(count for _, count in words) == (len(ids) if text.strip() else 0)


@pytest.mark.parametrize(
    ("pre", "expected"),
    [
        ("gpt2", [*b"0", TWELVE, *b"4", ONE_TWO_THREE]),
        ("granite-docling", [*b"0", TWELVE, *b"4", ONE_TWO_THREE]),
        ("refact", [*b"0124123"]),
        ("granite", [*b"0", TWELVE, *b"4", TWELVE, *b"3"]),
        ("qwen2", [*b"0124123"]),
    ],
)
def test_each_pattern_groups_digits_its_own_way(pre, expected):
    assert byte_level(pre).encode("0124123") == expected


def test_only_qwen_composes_accents():
    assert byte_level("qwen2").encode("e\u0301") == [*"é".encode()]
    assert byte_level("gpt2").encode("e\u0301") == [*"e\u0301".encode()]


def test_the_spelling_of_a_special_token_stays_text():
    vocabulary = byte_level()
    assert vocabulary.number("<|end|>") == END
    assert vocabulary.encode("hi<|end|>") == [HI, *b"<|end|>"]
    assert vocabulary.decode([HI, END]) == "hi"
    assert vocabulary.decode([HI, END], special=True) == "hi<|end|>"


def test_a_lone_surrogate_and_a_number_beyond_the_vocabulary_do_no_harm():
    assert byte_level().encode("hi\udcff") == [HI, *b"?"]
    assert byte_level().decode([HI, 9999, -1]) == "hi"


def test_words_keep_their_punctuation_and_count_silent_tokens():
    ids = [END, HI, *b",", END, SPACE_HI, *b"! ", HI]
    assert byte_level().words(ids) == [("hi,", 4), ("hi!", 3), ("hi", 1)]


def test_no_word_ends_inside_a_character():
    ids = [0xE6, 0x97, STRADDLE, 0x9C, 0xAC, *"語。「あ」".encode(), 0x20, 0xE6]
    assert byte_level().words(ids) == [("日本", 5), ("語。", 6), ("「あ」", 10), ("\ufffd", 1)]


def test_byte_tokens_join_into_characters():
    vocabulary = tokenizer(_tokens=["<s>", "▁caf", "<0xC3>", "<0xA9>", "▁au", "__fra__"])
    assert vocabulary.decode([0, 5, 1, 2, 3, 4]) == "café au"
    assert vocabulary.words([0, 1, 2, 3, 4]) == [("café", 4), ("au", 1)]
    assert vocabulary.decode([1, 2, 3, 2]) == "café\ufffd"


def test_a_vocabulary_beside_the_model(tmp_path):
    with pytest.raises(ModelError, match=r"put its tokenizer\.bin beside it"):
        tokenizer(path=tmp_path / "m.gguf")
    data = b"\x03<s>\x05" + "▁hi".encode() + bytes([128 + 2, 1]) + b"a" * 130
    (tmp_path / "tokenizer.bin").write_bytes(data)
    assert tokenizer(path=tmp_path / "m.gguf").decode([0, 1, 2]) == "hi" + "a" * 130
    (tmp_path / "tokenizer.bin").write_bytes(data[:-1])
    with pytest.raises(ModelError, match="cut short"):
        tokenizer(path=tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"_tokens": "a"}, "not a list"),
        ({"_tokens": ["a"]}, "no byte-level merges"),
        ({"_tokens": ["a"], "_merges": ["a a"], "_pre": "other"}, "unknown way"),
    ],
)
def test_a_vocabulary_that_cannot_take_text_says_so(keys, cause):
    with pytest.raises(ModelError, match=cause):
        tokenizer("gpt2", **keys).encode("a")
