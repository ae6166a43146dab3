"""What is believed of a decoder, and what is read again, with stand-in decoders that have faults.

The audio is bursts of syllables at known places. A stand-in writes one word for each syllable.
"""

import logging
import math
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechenc.align.forced import segments_of
from speechenc.audio.pauses import runs
from speechenc.audio.phrases import Loudness
from speechenc.models.decoding.transcriber import ChunkTranscript, Recording, Voice
from speechenc.options import DecodeOptions
from speechenc.pipeline.chunks import Chunk, ChunkTranscriber
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.pipeline.verdict import is_speech
from speechenc.results import Segment, Word
from tests.test_pauses import RATE, talk

START = 100.0
SYLLABLES_PER_SECOND = 4


def syllables(clip, depth=12):
    """A word at each peak that is at most so many decibels below the highest."""
    frames = clip.frames[: len(clip.frames) // 800 * 800].reshape(-1, 800)
    level = 20 * np.log10(frames.std(1))
    peaks = [(a + b) / 40 for a, b in runs(level > level.max() - depth)]
    return [Word("syllable", time - 0.1, time + 0.1, 0.9) for time in peaks]


def written(words, **evidence):
    return ChunkTranscript(tuple(segments_of(words)), **evidence)


def heard(decoder, samples, least_score=None, **options):
    frames = SimpleNamespace(
        encoder=SimpleNamespace(shortest=1),
        stopwatch=Stopwatch(),
        layers_of_each=lambda clips, _: [[samples] for samples in clips],
        check_finite=lambda *_: None,
    )
    transcriber = SimpleNamespace(
        file=SimpleNamespace(mapping=None),
        least_score=least_score,
        transcribe=lambda clips, options: [decoder(clip, options) for clip in clips],
    )
    chunk = Chunk("talk.wav", START, samples, Recording())
    options = DecodeOptions(words=True, **options)
    return ChunkTranscriber(frames, transcriber).transcribe([chunk], options)[0].segments


def assert_each_once(segments, seconds):
    starts = [word.start for segment in segments for word in segment.words]
    assert len(starts) == seconds * SYLLABLES_PER_SECOND
    assert all(later - earlier > 0.1 for earlier, later in pairwise(starts))


@pytest.fixture(autouse=True)
def _logging(monkeypatch):
    monkeypatch.setattr(logging.getLogger("speechenc"), "level", logging.INFO)


def test_a_reading_that_accounts_for_its_audio_is_the_only_one(caplog):
    samples, clips = talk(3, 1, 4, 0.5, 3), []

    def decoder(clip, _):
        clips.append(clip)
        return written(syllables(clip))

    assert_each_once(heard(decoder, samples), 10)
    assert len(clips) == 1
    np.testing.assert_array_equal(clips[0].frames, samples)
    assert not caplog.records


@pytest.mark.parametrize("decibels", [15, 22, 30])
def test_a_softer_speaker_is_not_lost(decibels):
    turn = talk(0, 0.25, 3, 0.25)
    samples = np.concatenate([turn, turn * np.float32(10 ** (-decibels / 20))] * 2)
    assert_each_once(heard(lambda clip, _: written(syllables(clip)), samples), 12)


def test_reading_goes_on_where_the_decoder_stopped():
    def first_sentence(clip, _):
        return ChunkTranscript(tuple(segments_of(syllables(clip))[:1]))

    assert_each_once(heard(first_sentence, talk(3, 1, 0.5, 1, 4, 1, 2)), 9.5)


def test_a_sentence_that_was_skipped_is_read_by_itself():
    def skipping(clip, _):
        return ChunkTranscript(tuple(segments_of(syllables(clip))[::2]))

    assert_each_once(heard(skipping, talk(3, 1, 2, 1, 3)), 8)


def test_a_text_without_times_that_is_too_short_is_read_in_halves():
    def twelve_words(clip, _):
        text = " ".join(word.word for word in syllables(clip)[:12])
        return ChunkTranscript((Segment(0, clip.seconds, text),))

    segments = heard(twelve_words, talk(3, 1, 3, 1, 3, 1, 3))
    assert sum(len(each.text.split()) for each in segments) >= 24


def test_speech_that_cannot_be_read_is_named_by_its_time(caplog):
    def only_long_ones(clip, _):
        return ChunkTranscript(tuple(segments_of(syllables(clip))[:1]) * (clip.seconds > 5))

    assert_each_once(heard(only_long_ones, talk(4, 0.8, 1.25, 0.2)), 4)
    (record,) = caplog.records
    assert "talk.wav: what sounds like speech from 10" in record.message
    assert record.levelno == logging.WARNING


def test_a_part_that_loops_is_read_again_in_smaller_ones(caplog):
    def looping(clip, _):
        return written(syllables(clip), is_reliable=clip.seconds < 6)

    assert_each_once(heard(looping, talk(4, 0.5, 5, 0.5, 4, 0.5, 5)), 18)
    assert not caplog.records


def test_a_decoder_that_never_ends_is_reported(caplog):
    segments = heard(lambda clip, _: written(syllables(clip), is_reliable=False), talk(1.5))
    assert_each_once(segments, 1.5)
    assert "talk.wav: the decoder loops from 100.0 to 101.5 s" in caplog.text


def test_each_language_is_read_by_itself():
    """Here a German speaker is a little louder, and the decoder writes one language a clip."""

    def decoder(clip, _):
        def language(start, end):
            return "de" if clip.frames[int(start * RATE) : int(end * RATE)].max() > 1.2 else "en"

        own = language(0, 2)
        voices = [Voice(0.95, 0.95 if language(*each) == own else 0.01) for each in clip.phrases]
        text = " ".join(word.word for word in syllables(clip))
        segment = Segment(0, clip.seconds, text, tuple(syllables(clip)), own)
        return ChunkTranscript((segment,), voice=Voice(0.9, 0.9), voices=voices)

    turn = talk(0, 0.25, 3, 0.25)
    segments = heard(decoder, np.concatenate([turn, 2.5 * turn, turn]))
    assert [(each.language, len(each.words)) for each in segments] == [
        ("en", 12),
        ("de", 12),
        ("en", 12),
    ]


@pytest.mark.parametrize("note", ["[♪ OUTRO MUSIC PLAYING [♪", "[applause]", "♪ Tell me ♪"])
def test_a_note_on_a_sound_is_not_text(note):
    def subtitling(clip, _):
        noted = Segment(2.5, 3, note, (Word(note, 2.5, 3, 0.9),))
        return ChunkTranscript((*segments_of(syllables(clip)), noted))

    assert_each_once(heard(subtitling, talk(2, 1)), 2)


@pytest.mark.parametrize(("opening", "is_kept"), [(-0.1, True), (-2.5, False)])
def test_a_prompt_is_no_evidence_of_speech(opening, is_kept):
    def reciting(clip, options):
        scores = [-0.01 if options.prompt else opening, -0.1]
        return written(syllables(clip), log_probabilities=scores, voice=Voice(0.5, 0.5))

    assert bool(heard(reciting, talk(1), -1.5, prompt="Ngozi")) == is_kept


@pytest.mark.parametrize(
    ("text", "speech", "opening", "rest", "seconds", "expected"),
    [
        ("Yes.", 0.6, -0.1, [-0.2], 1, True),
        ("Thank you.", 0.6, -2.1, [-0.1, -0.1], 4, False),
        ("Thank you.", 0.17, -0.5, [0, 0], 4, False),
        ("you", None, -0.1, [], 1, False),
        ("♪", 0.9, -0.1, [], 5, False),
        ("a language that it knows badly", 0.4, -2.5, [-1.2] * 30, 8, True),
        ("two languages, clearly spoken", 0.03, -0.3, [-0.2] * 60, 25, True),
        ("I'm going to go to the beach", 0.3, -3.2, [-1.7] * 12, 6, False),
        ("To the bath. To the bath. To the bath.", None, -2.3, [-0.3] * 12, 4, False),
        ("a few fluent words in long music", 0.4, -2.7, [-0.4] * 12, 20, False),
    ],
)
def test_what_counts_as_speech(text, speech, opening, rest, seconds, expected):
    transcript = ChunkTranscript(
        (Segment(0, seconds, text),), True, [opening, *rest], voice=speech and Voice(speech, 1)
    )
    loudness = Loudness(talk(seconds))
    assert is_speech(transcript, loudness, -1.5) == expected
    assert is_speech(transcript, loudness, least_score=None)


@given(st.lists(st.sampled_from([0.001, 0.02, 0.1, 0.6, 1.5, 9]), min_size=1, max_size=5))
def test_phrases_cover_the_audio(lengths):
    loudness = Loudness(talk(*lengths)).levelled()
    phrases = loudness.phrases()
    assert [each.start for each in phrases] + [loudness.seconds] == [0] + [p.end for p in phrases]
    assert all(0 < each.end - each.start <= 4 + 1e-9 for each in phrases)
    assert np.isfinite(loudness.samples).all()


def test_phrases_end_in_pauses():
    first, second, pause, last = Loudness(talk(2, 0.5, 1, 2, 3)).phrases()
    assert 2 < first.end < 2.5
    assert 3.5 < second.end < 4 < 5 < pause.end < 5.5
    assert last.end == 8.5


def test_a_faint_recording_is_raised_and_a_pause_is_not():
    samples = talk(3, 4, 3)
    gains = Loudness(samples / 30).levelled().samples / samples
    assert np.ptp(gains) < 1e-3
    assert abs(20 * math.log10(gains[0])) < 12


@pytest.mark.parametrize(("start", "end"), [(0, 2.2), (1.6, 1.9)])
def test_no_word_starts_in_a_pause(start, end):
    def early(clip, _):
        first, *others = syllables(clip)
        return written([Word(first.word, start, end, 0.9), *others])

    words = heard(early, talk(0, 2, 2))[0].words
    times = [time for word in words for time in (word.start, word.end)]
    assert times[0] == pytest.approx(START + 2, abs=0.06)
    assert times == sorted(times)
