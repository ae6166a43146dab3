"""Cutting at pauses, on bursts of sound whose places are known."""

from itertools import cycle, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechenc.audio.pauses import halves, holds_speech, percentile, utterances

RATE = 16000


def noise(seconds, level=1.0):
    return level * np.random.default_rng(0).standard_normal(round(seconds * RATE), np.float32)


def talk(*lengths):
    """Seconds of syllables and of quiet, in turn."""
    gains = []
    for seconds, is_spoken in zip(lengths, cycle([True, False])):
        time = np.arange(round(seconds * RATE)) / RATE
        gains.append(0.001 + is_spoken * (0.01 + 0.2 * np.sin(4 * np.pi * time) ** 2))
    return np.concatenate(gains, dtype=np.float32) * noise(sum(map(len, gains)) / RATE)


def spans(samples, longest):
    return [(each.start / RATE, each.end / RATE) for each in utterances([samples], longest)]


def test_silence_and_steady_sound_hold_no_speech():
    time = np.arange(5 * RATE, dtype=np.float32) / RATE
    hum = sum(0.1 / n * np.sin(2 * np.pi * 50 * n * time) for n in range(1, 8))
    for samples in (time[:0], 0 * time, 0 * time + 0.5, hum, noise(5, 1e-4), noise(5, 0.3)):
        assert not holds_speech(samples)


def test_quiet_brief_and_noisy_speech_is_speech():
    for samples in (
        talk(3),
        talk(3) / 100,
        talk(0.2),
        talk(0, 9, 0.3, 9),
        talk(3) + noise(3, 0.05),
    ):
        assert holds_speech(samples)


def test_a_recording_that_fits_stays_whole():
    assert spans(talk(0, 4, 2, 4), 10) == [(0, 10)]


@pytest.mark.parametrize("gain", [1, 0.05])
def test_cuts_fall_in_the_longest_pauses(gain):
    first, second, third = spans(gain * talk(5, 0.3, 1.7, 0.8, 7, 0.5, 6), 10)
    assert 7 < first[1] == second[0] < 7.8
    assert 14.8 < second[1] == third[0] < 15.3
    assert (first[0], third[1]) == (0, 21.3)


def test_sound_with_no_pause_is_cut_all_the_same():
    parts = spans(talk(35), 10)
    assert all(5 <= end - start <= 10 for start, end in parts[:-1])
    assert [start for start, _ in parts] + [35] == [0] + [end for _, end in parts]


def test_long_silences_are_left_out():
    first, second, last = spans(talk(0, 25, 3, 25, 3, 25), 10)
    assert 24 < first[0] < 25 and 28 < first[1] < 29
    assert 52 < second[0] < 53 and 56 < second[1] < 57
    assert last == (81, 81)


def test_soft_speech_beside_loud_sound_is_not_left_out():
    samples = np.concatenate([talk(4) / 30, noise(10, 0.1), talk(46) + noise(46, 0.1)])
    assert spans(samples, 50)[0][0] == 0


@given(
    st.lists(st.sampled_from([0.001, 0.1, 0.6, 1.5, 4]), min_size=1, max_size=5),
    st.sampled_from([0.3, 1, 2.5, 6]),
    st.integers(1, 30),
)
def test_parts_keep_all_speech_however_the_samples_arrive(lengths, longest, count):
    samples = talk(*lengths)
    parts = list(utterances(np.array_split(samples, count), longest))
    assert [(each.start / RATE, each.end / RATE) for each in parts] == spans(samples, longest)
    assert [each.is_last for each in parts] == [False] * (len(parts) - 1) + [True]
    assert parts[-1].end == len(samples)
    assert all(before.end <= after.start for before, after in pairwise(parts))
    left_out = samples.copy()
    for each in parts:
        assert len(each.samples) <= longest * RATE
        np.testing.assert_array_equal(each.samples, samples[each.start : each.end])
        left_out[each.start : each.end] = 0
    assert np.abs(left_out).max() < 0.1


def test_halves_part_at_a_pause_in_the_middle_half():
    assert 6 < halves(talk(1, 1, 4, 0.4, 3.6)) / RATE < 6.4


@pytest.mark.parametrize("count", [2, 639, 640, 800, 1121, 5000, 48000])
def test_halves_of_anything_are_near_the_middle(count):
    for samples in (talk(3)[:count], np.zeros(count, np.float32)):
        assert count // 4 <= halves(samples) <= 3 * count // 4
        assert 0 < halves(samples) < count


@pytest.mark.parametrize("shape", [(1,), (2,), (51,), (34, 5)])
@pytest.mark.parametrize("percent", [10, 50, 95])
def test_percentiles_are_those_of_numpy(shape, percent):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert percentile(values, percent) == pytest.approx(np.percentile(values, percent, 0), abs=1e-6)
