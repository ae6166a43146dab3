"""Where live speech is cut, and what a decoder is given of it, on sounds at known places."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechenc.audio.endpoints import endpointed_utterances
from speechenc.audio.feed import LULL
from speechenc.audio.pauses import runs
from speechenc.audio.windows import Windowing, windows
from speechenc.models.decoding.transcriber import Recording
from speechenc.models.family import Grid
from speechenc.options import DecodeOptions
from speechenc.pipeline.chunks import Chunk, ChunkResult
from speechenc.pipeline.lead_in import LeadIn
from speechenc.results import Segment, Word
from speechenc.text.segments import segment_of
from tests.lulls import as_spoken
from tests.test_pauses import RATE, noise, talk

LENGTHS = st.lists(st.sampled_from([0.001, 0.1, 0.6, 1.5, 4]), min_size=1, max_size=5)


def cuts(pieces):
    """For each closed utterance before the end, where it ends and how much had come by then."""
    heard = 0

    def counted():
        nonlocal heard
        for piece in pieces:
            heard += len(piece)
            yield piece

    found = endpointed_utterances(counted(), 30)
    return [(each.end / RATE, heard / RATE) for each in found if not (each.is_open or each.is_last)]


@pytest.mark.parametrize(("gain", "hiss"), [(1, 0), (0.02, 0), (1, 0.02)])
def test_each_sentence_ends_within_half_a_second(gain, hiss):
    samples = gain * talk(0, 1, 2, 0.5, 3, 0.15, 2, 2, 0.25, 1) + noise(11.9, hiss)
    found = cuts(as_spoken(samples))
    for end, (cut, heard) in zip((3, 8.65, 10.9), found, strict=True):
        assert end < cut <= heard < end + 0.55


@pytest.mark.parametrize(
    ("seconds", "gain", "count"), [(0.4, 0.06, 1), (0.1, 0.06, 0), (0.4, 0.2, 0)]
)
def test_a_breath_is_a_pause_but_a_consonant_is_none(seconds, gain, count):
    spectrum = np.fft.rfft(noise(seconds, gain))
    spectrum[: len(spectrum) // 6] /= 30  # Under 1.3 kHz.
    hiss = 3 * np.fft.irfft(spectrum).astype(np.float32)
    assert len(cuts(as_spoken(np.concatenate([talk(3, 0.05), hiss, talk(2)])))) == count


def test_a_soft_speaker_after_a_loud_one_is_not_taken_for_a_pause():
    samples = np.concatenate([talk(2, 0.6), talk(3, 0.6) / 20 + noise(3.6, 0.001)])
    assert [round(cut) for cut, _ in cuts(as_spoken(samples))] == [2, 6]


def test_long_speech_ends_at_a_shorter_pause_or_else_at_none():
    [(cut, _)] = cuts(as_spoken(talk(3, 0.2, 9, 0.2, 1), 4000))
    assert 12.2 < cut < 12.4
    assert 13 < cuts(as_spoken(talk(17), 4000))[0][0] <= 15.5


def test_a_backlog_is_cut_once_at_its_last_pause():
    [(cut, _)] = cuts([talk(4, 0.6, 4, 0.6, 4, 0.6, 2, 0.2, 1), LULL])
    assert 13.2 < cut < 13.8


def test_a_source_that_stalls_ends_an_utterance_but_not_in_a_word():
    assert cuts([talk(2, 0.2), LULL]) == cuts([talk(2.1), LULL, LULL]) == []
    assert cuts([talk(2, 0.2), LULL, LULL]) == [(2.2, 2.2)]


def test_silence_is_not_held():
    found = list(endpointed_utterances(as_spoken(noise(8, 0.01), 4000), 30))
    assert max(len(each.samples) for each in found) <= 0.75 * RATE


@settings(max_examples=20)
@given(LENGTHS, st.sampled_from([1, 2.5, 30]), st.sampled_from([1500, 9000, 50_000]))
def test_utterances_hold_all_speech_once(lengths, longest, size):
    samples = talk(*lengths)
    found = endpointed_utterances(as_spoken(samples, size), longest)
    parts, left_out = [each for each in found if not each.is_open], samples.copy()
    assert [each.is_last for each in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1].end == len(samples)
    assert all(before.end <= after.start for before, after in pairwise(parts))
    for each in parts:
        assert len(each.samples) <= longest * RATE
        np.testing.assert_array_equal(each.samples, samples[each.start : each.end])
        left_out[each.start : each.end] = 0
    assert abs(left_out).max() < 0.1


@settings(max_examples=20)
@given(LENGTHS, st.sampled_from([1.5, 5, 20]), st.sampled_from([1500, 9000, 50_000]))
def test_live_windows_keep_every_sample_once_on_the_grid(lengths, seconds, size):
    samples, plan = talk(*lengths), Windowing(320).resized(seconds)
    found = list(windows(as_spoken(samples, size), plan, 400, partial=True))
    np.testing.assert_array_equal(np.hstack([w.kept for w in found if w.final]), samples)
    for each in found:
        assert each.start % 320 == 0
        assert len(each.samples) <= seconds * RATE
        assert each.keep_from - each.start >= min(plan.sizes()[1], each.keep_from)


class Reader:
    """Each run of samples of one value is a word, which says that value."""

    def __init__(self, times_words, spelling=str):
        self._times_words, self._spelling, self.seconds = times_words, spelling, []

    def transcribe(self, chunks, options):
        [chunk], samples = chunks, chunks[0].samples
        self.seconds.append(chunk.seconds)
        words = [
            Word(self._spelling(round(100 * samples[a:b].max())), a / RATE, b / RATE, 1)
            for a, b in runs(samples != 0)
        ]
        segment = segment_of(words).later_by(chunk.start)
        if not self._times_words:
            segment = Segment(chunk.start, chunk.start + chunk.seconds, segment.text)
        segment = replace(segment, words=segment.words * options.words)
        return [ChunkResult((segment,), np.zeros((len(samples) // 320, 1), np.float32))]


def read_in_turn(reader, times_words, utterances, gap=0, **options):
    lead_in, start, found = LeadIn(reader, times_words, Grid(320)), 0, []
    syllable = np.pad(np.sign(noise(0.3)), RATE // 10)
    for values in utterances:
        samples = np.hstack([syllable * value / 100 for value in values])
        chunk = Chunk("test", start, samples, Recording())
        [result] = lead_in.transcribe([chunk], DecodeOptions(**options))
        [segment] = result.segments
        assert start <= segment.start < segment.end <= start + chunk.seconds
        assert len(result.frames) == pytest.approx(len(samples) / 320, abs=1)
        start += chunk.seconds + gap
        found.append(segment)
    return found


@pytest.mark.parametrize("times_words", [False, True])
def test_a_lead_in_is_read_again_but_not_written_again(times_words):
    said = [[11, 12, 13], [13, 13], [13, 13], range(20, 44), [50], [51, 52]]
    found = read_in_turn(reader := Reader(times_words), times_words, said)
    assert [each.text for each in found] == [" ".join(map(str, each)) for each in said]
    assert not any(each.words for each in found)
    assert reader.seconds[:4] == [1.5, 2.5, 3.5, 12]
    assert 5 < reader.seconds[4] < (9 if times_words else 13)


def test_the_words_after_a_lead_in_keep_their_times():
    _, second = read_in_turn(Reader(True), True, [[11], [12, 13]], gap=1, words=True)
    assert [(each.word, each.start) for each in second.words] == [("12", 1.6), ("13", 2.1)]


@pytest.mark.parametrize(("gap", "options"), [(4, {}), (0, {"translate": True})])
def test_there_is_no_lead_in_after_a_long_silence_or_for_a_translation(gap, options):
    read_in_turn(reader := Reader(True), True, [[11], [12]], gap, **options)
    assert reader.seconds == [0.5, 0.5]


@pytest.mark.parametrize(
    ("first", "again", "expected"),
    [
        ("The night came.", "the knight came on", "on"),
        ("Any more?", "Anymore, he said.", "he said."),
        ("你好。", "你好，再见。", "再见。"),  # noqa: RUF001
        ("The night came.", "Up.", "alone"),
        ("The night came.", "The night came.", "alone"),
    ],
)
def test_a_lead_in_is_found_though_it_is_heard_differently(first, again, expected):
    texts = iter([first, "", again, "alone"])
    found = read_in_turn(Reader(False, lambda _: next(texts)), False, [[11], [12]])
    assert found[1].text == expected
