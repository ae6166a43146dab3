"""Recordings with music, soft speakers and several languages, against their known transcripts."""

import pytest

from reference.corpus import data_folder, read, word_error_rate
from reference.programmes import RATE, faults, programme, sounds
from tests.reference.test_transcription import model_of

HARD = data_folder() / "hard-audio"


def said(name):
    """The start, end and text of each utterance."""
    rows = (line.split("\t") for line in (HARD / f"{name}.tsv").read_text().splitlines())
    return [(float(start), float(end), text) for start, end, text in rows]


def words_in(transcript, start, end):
    return [word for word in transcript.words if start <= (word.start + word.end) / 2 < end]


@pytest.mark.parametrize(
    ("name", "languages"),
    [
        ("quiet-speaker", "en " * 8),
        ("distant-second-speaker", "en " * 3),
        ("said-eight-times", "en " * 8),
        ("strings-then-german", "de de"),
        ("ringing-then-spanish", "es es"),
        ("german-then-english", "de en en en en"),
        ("english-spanish-turns", "en es en es en"),
        ("jazz-then-english", "en " * 3),
        ("speech-over-music", "en " * 3),
    ],
)
def test_every_utterance_is_written_as_spoken_and_nothing_else(name, languages):
    result = model_of("whisper-base").transcribe(HARD / f"{name}.flac", words=True)
    utterances = said(name)
    found = [words_in(result, start, end) for start, end, _ in utterances]
    assert sum(map(len, found)) == len(result.words)
    for (start, _, text), words, language in zip(utterances, found, languages.split(), strict=True):
        assert len(words) >= len(text.split()) / 2, text
        assert words[0].start >= start - 0.1, text  # It is spoken 0.2 s after its start, or later.
        assert {each.language for each in result.segments if words[0] in each.words} == {language}
    texts = [" ".join(word.word for word in words) for words in found]
    assert word_error_rate([text for *_, text in utterances], texts) < 25


@pytest.mark.parametrize(
    ("model", "prompt"),
    [("whisper-tiny", None), ("whisper-tiny", "Names: Ngozi, Siobhan"), ("moonshine-tiny", None)],
)
def test_other_sounds_give_no_text(model, prompt):
    texts = {
        name: model_of(model).transcribe(samples, sample_rate=RATE, prompt=prompt).text
        for name, samples in sounds().items()
    }
    assert texts == dict.fromkeys(texts, "")


@pytest.mark.parametrize("model", ["whisper-tiny", "moonshine-tiny"])
def test_two_words_alone_are_speech(model):
    path = next(data_folder().glob("speech/260-123440-0001.flac"))
    assert "alice" in model_of(model).transcribe(read(path), sample_rate=RATE).text.lower()


def test_a_programme_has_no_lost_invented_or_early_word():
    mixed = programme(seed=21, seconds=120)
    words = model_of("whisper-base").transcribe(mixed.samples, sample_rate=RATE, words=True).words
    assert faults(mixed, [(each.word, each.start, each.end) for each in words]) == ([], [], [])


def test_the_faults_of_a_programme_are_counted():
    mixed = programme(seed=21, seconds=120)
    _, second, *others = mixed.utterances
    words = [("music", 0, 1), (second.text, second.onset - 0.4, second.end)]
    words += [(each.text, each.onset, each.end) for each in others]
    assert list(map(len, faults(mixed, words))) == [1, 1, 1]
