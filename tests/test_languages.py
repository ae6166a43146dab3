"""One language under its many codes and names."""

import pytest

from speechenc import UsageError
from speechenc.iso639 import LANGUAGES
from speechenc.text.languages import choose_language, usual_code


@pytest.mark.parametrize(
    "spellings",
    [
        "cs ces cze Czech cs-CZ",
        "zh zho chi cmn Chinese Mandarin zh-Hant-TW",
        "pt por pt-BR pt_BR",
        "sk slk slo Slovak",
        "sl slv Slovenian",
        "lv lav lvs Latvian",
        "no nor nob nb Norwegian",
        "he heb iw",
    ],
)
def test_every_spelling_gives_the_usual_code(spellings):
    assert set(map(usual_code, spellings.split())) == {spellings.split()[0]}


def test_no_spelling_has_two_meanings():
    spellings = [spelling for each in LANGUAGES for spelling in set(each.spellings)]
    assert len(spellings) == len(set(spellings))


def test_a_model_keeps_its_own_spelling():
    assert choose_language("Javanese", ["en", "jw"]) == "jw"
    assert choose_language("fil", ["en", "tl"]) == "tl"
    assert choose_language("zh", ["cmn_Hant", "cmn"]) == "cmn"
    assert choose_language("cmn_hant", ["cmn", "cmn_Hant"]) == usual_code("cmn_Hant") == "cmn_Hant"
    with pytest.raises(UsageError, match=r"choose from: de en$"):
        choose_language("Welsh", ["eng", "deu"])
