"""The vocabularies of real files, against transformers' tokenizers."""

from functools import cache

import numpy as np
import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from reference.corpus import data_folder, trained
from speechenc.loading.sources import open_gguf
from speechenc.store.readers import read_model
from speechenc.text.tokenizer import Tokenizer

JAPANESE = "復興努力に対するリベラル派からの批判では、ワシントンの内部関係者に焦点を当てています。"
MANDARIN = "桥下垂直净空 15 米。该项目于 2011 年 8 月完工。"
TEXTS = [
    JAPANESE,
    MANDARIN,
    "And so, my fellow Americans: I'M sure they've paid $1234567.89!\r\n\n  Twice\t ",
    " Für die Straße, e\u0301te\u0301 « déjà » 🙂👍🏽 привет नमस्ते สวัสดี 한국어",
]
CHECKPOINTS = {"moonshine": "hf", "granite-speech": "hf", "qwen3-asr": "hf-transformers"}
SPLITS = {"granite-speech": "granite", "qwen3-asr": "qwen2"}
FIXTURES = [
    "moonshine/transcribe-cpp-F32.gguf",
    "moonshine/crispasr-F32.gguf",
    "granite-speech/transcribe-cpp-BF16.gguf",
    "granite-speech/crispasr-F16.gguf",
    "qwen3-asr/transcribe-cpp-BF16.gguf",
    "qwen3-asr/crispasr-F16.gguf",
    "qwen3-asr/qwenasr-BF16.gguf",
]
EVERY = ["whisper-base", "moonshine-tiny", *FIXTURES]


@cache
def both(name):
    """Ours and the reference."""
    if name not in FIXTURES:
        file, _ = open_gguf(trained(name), "f16", None)
        return Tokenizer(file), AutoTokenizer.from_pretrained(trained(name))
    path = data_folder() / "fixtures" / name
    source = path.parent / CHECKPOINTS[path.parent.name] / "tokenizer.json"
    ours = Tokenizer(read_model(path), SPLITS.get(path.parent.name))
    return ours, PreTrainedTokenizerFast(tokenizer_file=str(source))


def decoded(reference, ids):
    return reference.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("name", EVERY)
def test_decoding(name):
    ours, reference = both(name)
    for text in TEXTS:
        ids = reference.encode(text)
        assert ours.decode(ids) == decoded(reference, ids)
        assert "\ufffd" not in ours.decode(ids)


@pytest.mark.parametrize("name", EVERY)
def test_every_token_alone(name):
    ours, reference = both(name)
    added = reference.added_tokens_decoder
    for number in range(len(reference)):
        expected = "" if number in added else reference.backend_tokenizer.decode([number])
        assert ours.decode([number]) == expected, number


@pytest.mark.parametrize("name", FIXTURES)
def test_the_stored_transcript(name):
    stored = np.load((data_folder() / "fixtures" / name).with_name("expected.npz"))
    assert both(name)[0].decode(stored["greedy_ids"].tolist()) == str(stored["text"])


@pytest.mark.parametrize("name", [name for name in EVERY if "moonshine" not in name])
def test_encoding(name):
    ours, reference = both(name)
    for text in TEXTS:
        assert ours.encode(text) == reference.encode(text, add_special_tokens=False)
    added = reference.added_tokens_decoder
    spelled = " ".join(token.content for token in added.values())
    assert not set(ours.encode(spelled)) & set(added)
    assert ours.decode(ours.encode(spelled)) == spelled


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("text", [JAPANESE, MANDARIN], ids=["Japanese", "Mandarin"])
def test_words_of_scripts_without_spaces(name, text):
    ours, reference = both(name)
    ids = reference.encode(text)
    words = ours.words(ids)
    assert "".join(word for word, _ in words) == text.replace(" ", "")
    for word, count in words:
        assert decoded(reference, ids[:count]).strip() == word
        assert len(word) <= 6
        assert word[0] not in "、。ョ"
        ids = ids[count:]
    assert not ids
