"""Cuts in real speech, against the word times of a CTC model."""

import numpy as np
import pytest

import speechenc
from reference.chapters import chapters
from reference.corpus import read, transcripts
from speechenc.audio.endpoints import endpointed_utterances
from speechenc.audio.pauses import halves, holds_speech
from tests.lulls import as_spoken


@pytest.fixture(scope="module")
def chapter():
    """Its samples, and the first and last sample of each word."""
    samples = np.concatenate(chapters()[1][0])
    with speechenc.load("wav2vec2-base-960h:q8_0") as model:
        words = model.ctc(samples, sample_rate=16000).words
    return samples, 16000 * np.array([(word.start, word.end) for word in words])


@pytest.mark.parametrize(("longest", "live"), [(30, False), (15, False), (30, True)])
@pytest.mark.parametrize(("gain", "noise"), [(1, 0), (0.01, 0), (1, 0.3)])
def test_no_word_is_cut_or_left_out(chapter, longest, live, gain, noise):
    samples, words = chapter
    hiss = np.random.default_rng(0).standard_normal(len(samples), np.float32)
    noisy = gain * samples + noise * samples.std() * hiss
    pieces = as_spoken(noisy) if live else [noisy]
    parts = [each for each in endpointed_utterances(pieces, longest) if not each.is_open]
    assert max(len(each.samples) for each in parts) <= 16000 * longest
    assert live or len(parts) < 2 * len(samples) / 16000 / longest
    for start, end in words:
        assert any(each.start <= start and end <= each.end for each in parts), start / 16000


def test_halves_part_between_words(chapter):
    samples, words = chapter
    for start in range(0, len(samples) - 240_000, 80_000):
        cut = start + halves(samples[start : start + 240_000])
        assert not ((words[:, 0] < cut) & (cut < words[:, 1])).any(), cut / 16000


def test_every_utterance_is_speech_even_40_db_down_in_16_bits():
    for path in transcripts():
        assert holds_speech(np.round(read(path) * 327.68) / 32768), path.name
