"""Sources that come at their own pace. Each side waits for the other, never for the clock."""

import itertools
import threading
import time
import tracemalloc

import numpy as np
import pytest
import soxr

from speechenc.audio import feed
from speechenc.audio.feed import Pace
from speechenc.audio.speech import open_speech
from speechenc.errors import AudioError, CancelledError, UsageError
from speechenc.options import AudioOptions
from tests.recordings import heard, wav_bytes

RATE = 16000
SAMPLES = np.random.default_rng(0).uniform(-0.5, 0.5, RATE).astype(np.float32)
PCM = (SAMPLES * 32768).astype("<i2")


def is_slow(deliveries, is_sized=False):
    """Each is the seconds of waiting, and then of audio."""
    pace = Pace()
    pace.is_sized = is_sized
    for waited, audio in deliveries:
        for _ in range(round(100 * waited)):
            pace.wait(0.01)
        pace.receive(audio)
    return pace.is_slow


@pytest.mark.parametrize("is_sized", [False, True])
def test_a_recorder_is_told_from_a_program(is_sized):
    spoken = [(0.02, 0.02)] * 50
    assert is_slow(spoken, is_sized)
    assert is_slow([(0, 600), *spoken], is_sized), "after a slow start"
    assert is_slow([*spoken, (0, 600)], is_sized), "and it stays so"
    assert is_slow([(2, 2)] * 3, is_sized), "in bursts"
    assert not is_slow([(0.02, 0.5)] * 1000, is_sized)


def test_a_download_may_stall_but_a_stream_of_no_length_that_does_is_live():
    stalling = [(0, 60), (20, 60), (20, 60)]
    assert (is_slow(stalling, is_sized=True), is_slow(stalling)) == (False, True)


def test_chunks_of_any_size_and_type_are_one_recording():
    chunks = [PCM[:1], PCM[:0], list(PCM[1:700] / 32768), PCM[700:, None]]
    np.testing.assert_array_equal(heard(iter(chunks), sample_rate=RATE)[1], PCM / 32768)
    _, resampled = heard(iter(np.array_split(SAMPLES, 99)), sample_rate=44100)
    np.testing.assert_allclose(resampled, soxr.resample(SAMPLES, 44100, RATE), atol=1e-6)


def test_a_part_of_endless_chunks():
    start, samples = heard(itertools.repeat(SAMPLES), sample_rate=RATE, offset=1.5, duration=1)
    assert start == 1.5
    np.testing.assert_array_equal(samples, np.roll(SAMPLES, RATE // 2))


def test_a_recorder_may_fill_the_same_buffer_again():
    def chunks(buffer):
        for part in SAMPLES.reshape(-1, len(buffer)):
            buffer[:] = part
            yield buffer

    np.testing.assert_array_equal(heard(chunks(np.zeros(160, "f4")), sample_rate=RATE)[1], SAMPLES)


@pytest.mark.parametrize("raw", [False, True])
def test_chunks_of_bytes_may_end_anywhere(raw):
    data = PCM.tobytes() if raw else wav_bytes(PCM.tobytes())
    chunks = iter([b"", *(data[at : at + 333] for at in range(0, len(data), 333))])
    options = {"raw": "s16le", "sample_rate": RATE} if raw else {}
    np.testing.assert_array_equal(heard(chunks, **options)[1], PCM / 32768)


@pytest.mark.parametrize(
    ("chunks", "options", "words"),
    [
        ([], {"sample_rate": RATE}, "no samples"),
        ([SAMPLES], {}, "need `sample_rate`"),
        ([b"ab"], {"sample_rate": RATE}, "need `raw`"),
        (["a.wav"], {"sample_rate": RATE}, "not audio"),
        ([SAMPLES, SAMPLES * np.nan], {"sample_rate": RATE}, "NaN"),
    ],
)
def test_wrong_chunks(chunks, options, words):
    with pytest.raises((AudioError, UsageError), match=words):
        heard(iter(chunks), **options)


def test_what_came_before_a_failure_is_not_lost():
    def chunks():
        yield SAMPLES
        raise ConnectionError

    with pytest.raises(ConnectionError):  # noqa: SIM117
        with open_speech(chunks(), AudioOptions(sample_rate=RATE)) as speech:
            samples = np.concatenate(list(speech.pieces))
    np.testing.assert_array_equal(samples, SAMPLES)


@pytest.fixture
def falling_silent():
    """A second of samples, and then nothing for the rest of the test."""
    over = threading.Event()

    def chunks():
        yield SAMPLES
        over.wait()

    yield chunks()
    over.set()


def test_a_silent_source_gives_two_lulls_and_can_be_stopped(falling_silent, monkeypatch):
    monkeypatch.setattr(feed, "_STALL", 0.1)
    options = AudioOptions(sample_rate=RATE, stop=(stop := threading.Event()))
    with open_speech(falling_silent, options) as speech:
        assert [*map(len, itertools.islice(speech.pieces, 3))] == [RATE, 0, 0]
        stop.set()
        assert not list(speech.pieces)


def test_a_silent_source_can_be_cancelled(falling_silent, monkeypatch):
    monkeypatch.setattr(feed, "_STALL", 0.1)
    options = AudioOptions(sample_rate=RATE, cancel=(cancel := threading.Event()))
    with open_speech(falling_silent, options) as speech:
        next(speech.pieces)
        cancel.set()
        with pytest.raises(CancelledError):
            list(speech.pieces)


def test_a_backlog_is_told_of_and_kept_whole_but_not_in_memory(monkeypatch, caplog):
    monkeypatch.setattr(feed, "_CATCHING_UP", 1e9)
    monkeypatch.setattr(feed, "_BEHIND", 0.01)
    has_ended = threading.Event()

    def recorder():
        for second in range(600):
            time.sleep(0.02 * (second == 20))
            yield np.full(RATE, second / 1000, np.float32)
        has_ended.set()

    tracemalloc.start()
    try:
        with open_speech(recorder(), AudioOptions(sample_rate=RATE)) as speech:
            assert has_ended.wait(60), "the recorder was kept waiting"
            seconds = [value for piece in speech.pieces for value in piece[::RATE].tolist()]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [round(1000 * each) for each in seconds] == list(range(600))
    assert peak < 600 * RATE * 4 / 5
    assert 1 <= len(caplog.messages) <= 8
    assert all("s behind; nothing is dropped" in each for each in caplog.messages)


def test_what_is_not_live_is_read_only_a_little_ahead():
    counter = itertools.count()
    chunks = (SAMPLES for _ in counter)
    with open_speech(chunks, AudioOptions(sample_rate=RATE, live=False)) as speech:
        taken = [*map(len, itertools.islice(speech.pieces, 50))]
        time.sleep(0.1)
    assert all(taken)
    assert next(counter) <= sum(taken) / RATE + 17


def test_short_blocks_of_unrelated_channels_are_not_taken_for_opposite_ones(caplog):
    time = np.arange(3 * RATE) / RATE
    stereo = np.stack([np.sin(2 * np.pi * hertz * time) for hertz in (200, 208)], 1) / 2
    _, mixed = heard(iter(stereo.reshape(-1, 160, 2)), sample_rate=RATE)
    np.testing.assert_allclose(mixed, stereo.mean(1), atol=1e-6)
    _, mixed = heard(iter((stereo[:, :1] * [1, -1]).reshape(-1, 160, 2)), sample_rate=RATE)
    np.testing.assert_allclose(mixed, stereo[:, 0], atol=1e-6)
    assert len(caplog.messages) == 1
