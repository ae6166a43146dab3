"""Windows over long audio give the frames, times and words of one pass."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import speechenc
from reference.checkpoints import voice_like
from speechenc.audio.windows import Windowing, windows
from speechenc.models.decoding.ctc import GreedyDecoder
from speechenc.pipeline import capacity
from speechenc.results import Word
from speechenc.text.alphabet import Alphabet
from tests.helpers import SMALL_MODELS
from tests.recordings import fifo_with, wav_bytes

VOICE = voice_like(30 * 48000)


@pytest.fixture(scope="module", params=SMALL_MODELS)
def any_model(request, checkpoint):
    with speechenc.load(checkpoint(request.param)) as model:
        yield model


@pytest.fixture
def model(small_gguf):
    with speechenc.load(small_gguf) as model:
        yield model


@settings(max_examples=300)
@given(
    count=st.integers(0, 90000),
    piece=st.integers(500, 40000),
    alignment=st.sampled_from([1, 320, 384, 12800]),
    length=st.floats(0.5, 3),
    context=st.sampled_from([0, 0.01, 0.3, 2]),
    shortest=st.integers(1, 300),
)
def test_windows_cover_every_sample_once(count, piece, alignment, length, context, shortest):
    plan = Windowing(alignment, max(length, 3 * context), context, one_pass=3.5)
    samples, (size, margin) = np.arange(count, dtype=np.float32), plan.sizes()
    cut = list(windows(np.split(samples, range(piece, count, piece)), plan, shortest))
    np.testing.assert_array_equal(np.concatenate([each.kept for each in cut]), samples)
    assert [each.is_last for each in cut] == [False] * (len(cut) - 1) + [True]
    assert (len(cut) == 1) == (count <= max(56000, size))
    for each in cut if len(cut) > 1 else []:
        assert shortest <= len(each.samples) <= size
        assert each.start % alignment == each.keep_from % alignment == 0
        assert each.keep_from == 0 or each.keep_from - each.start >= margin
        assert each.is_last or each.start + len(each.samples) - each.keep_to == margin


def test_the_last_window_reaches_back_until_it_is_long_enough():
    *_, last = windows([np.zeros(32001, np.float32)], Windowing(320, 1, 0, 1), shortest=400)
    assert (last.start, last.keep_from, len(last.samples)) == (32000 - 640, 32000, 641)


@settings(max_examples=12)
@given(data=st.data(), rate=st.sampled_from([16000, 8000, 22050, 44100, 48000]))
def test_frame_count_and_times_equal_those_of_one_pass(any_model, data, rate):
    encoder = any_model.network.encoder
    own = encoder.windowing
    least = max(2, 3 * own.alignment / 16000)
    chunk = data.draw(st.floats(least, least + 3), label="chunk")
    size, context = own.resized(chunk).sizes()
    # Lengths just past where a window ends are the ones that go wrong.
    border = size + data.draw(st.integers(1, 3), label="windows") * (size - 2 * context)
    count = border + data.draw(st.integers(-2, 500) | st.integers(0, size), label="beyond")
    count = min(count, int(16000 * own.one_pass) - 4) if encoder.longest < np.inf else count
    samples = np.resize(VOICE, count * rate // 16000)
    layers = ["output", "encoder", "features", 0, f"0,{min(encoder.depth, 1)}"]
    layer = data.draw(st.sampled_from(layers), label="layer")
    whole = any_model.encode(samples, sample_rate=rate, layer=layer, chunk=0)
    cut = any_model.encode(samples, sample_rate=rate, layer=layer, chunk=chunk)
    assert cut.embeddings.shape == whole.embeddings.shape
    np.testing.assert_array_equal(cut.times, whole.times)
    assert cut.duration == pytest.approx(whole.duration)
    assert whole.window is None
    assert (cut.window is not None) == (round(16000 * whole.duration) > round(16000 * chunk))


def test_default_windows_begin_after_the_longest_single_pass(any_model):
    encoder = any_model.network.encoder
    count = int(16000 * encoder.windowing.one_pass)
    whole, cut = (
        any_model.encode(np.resize(VOICE, n), sample_rate=16000) for n in (count, count + 1)
    )
    assert whole.window is None
    assert cut.window <= encoder.windowing.length
    assert len(cut.times) - len(whole.times) in range(encoder.grid("output").count + 1)
    np.testing.assert_array_equal(cut.times[: len(whole.times)], whole.times)


def test_each_frame_comes_from_its_place_in_a_window(model):
    samples = VOICE[: 22 * 16000]
    parts = [model.encode(samples[16000 * s :][:160000], sample_rate=16000) for s in (0, 6, 12)]
    first, middle, last = (part.embeddings for part in parts)
    expected = np.concatenate([first[:400], middle[100:400], last[100:]])
    result = model.encode(samples, sample_rate=16000, chunk=10)
    np.testing.assert_array_equal(result.embeddings, expected)
    assert result.window == 10


@pytest.mark.parametrize("count", [399, 400, 401, 719, 720, 721, 160000])
def test_frame_counts_around_each_stride(model, count):
    if count < 400:
        with pytest.raises(speechenc.AudioError, match="needs 25 ms"):
            model.encode(VOICE[:count], sample_rate=16000)
    else:
        result = model.encode(VOICE[:count], sample_rate=16000)
        assert (len(result.times), result.duration) == ((count - 400) // 320 + 1, count / 16000)


@pytest.mark.parametrize("layer", ["output", "all"])
def test_pooling_over_windows(model, layer):
    def encoded(**options):
        return model.encode(
            VOICE[:100000], sample_rate=16000, chunk=2, layer=layer, **options
        ).embeddings

    frames = encoded().astype(np.float64)
    both = np.concatenate([frames.mean(-2), frames.std(-2)], -1)
    for pool, expected in {"mean": frames.mean(-2), "max": frames.max(-2), "meanstd": both}.items():
        np.testing.assert_allclose(encoded(pool=pool), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("cut", range(16))
def test_a_border_neither_doubles_nor_loses_a_word(cut):
    symbols, frames = "_|ALO", "_AALL_L||_OO_|A"
    chances = np.where([[each == s for s in symbols] for each in frames], 0.8, 0.05)
    logs, times = np.log(chances), np.arange(len(frames)) / 10
    decoder = GreedyDecoder(Alphabet(tuple(symbols), 0), 0.1)
    words = decoder.feed(logs[:cut], times[:cut]) + decoder.feed(logs[cut:], times[cut:])
    expected = [Word("ALL", 0.1, 0.7, 0.8), Word("O", 1.0, 1.2, 0.8), Word("A", 1.4, 1.5, 0.8)]
    assert words + decoder.finish() == expected


def test_too_long_a_pass_is_refused_before_the_model_runs(model, monkeypatch, tmp_path):
    monkeypatch.setattr(capacity, "memory_budget", lambda: 1e6)
    data = wav_bytes(bytes(2 * 16000 * 100), size=0)
    (tmp_path / "a.wav").write_bytes(data)
    for path in (tmp_path / "a.wav", fifo_with(tmp_path / "fifo", data)):
        with pytest.raises(speechenc.AudioError, match="at most 40 s in one pass in this machine"):
            model.encode(path, chunk=0)
    assert "encoder" not in model.stopwatch.seconds
    for chunk in (60, 0.5, -1, np.nan):
        with pytest.raises(speechenc.UsageError, match="--chunk"):
            model.encode_stream(tmp_path / "a.wav", chunk=chunk)


def test_a_model_that_pads_never_takes_more_than_its_window(model):
    encoder = model.network.encoder
    encoder.longest = 3
    encoder.windowing = replace(encoder.windowing, length=3, context=0.5, one_pass=3)
    with pytest.raises(speechenc.AudioError, match="at most 3 s in one pass;"):
        model.encode(VOICE[:48001], sample_rate=16000, chunk=0)
    with pytest.raises(speechenc.UsageError, match="at most 3 s"):
        model.encode(VOICE[:16000], sample_rate=16000, chunk=4)


@pytest.mark.parametrize(
    "options", ["-o a.npy", "-o a.npz --layer 0,1", "-o a.json --pool meanstd"]
)
def test_memory_does_not_grow_with_the_recording(cli, small_gguf, tmp_path, options):
    def peak(minutes):
        data = wav_bytes(bytes(2 * 16000 * 60 * minutes), size=0)
        fifo = fifo_with(tmp_path / str(minutes), data)
        tracemalloc.start()
        try:
            assert cli("encode", fifo, "-m", small_gguf, *options.split()).status == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # Imports and kernels.
    # Ten more minutes are 38 MB of samples.
    assert peak(12) - peak(2) < 4e6


def test_a_choice_of_layers_does_not_depend_on_the_one_before(model):
    first = model.encode(VOICE[:16000], sample_rate=16000, layer=0).embeddings
    model.encode(VOICE[:16000], sample_rate=16000)
    both = model.encode(VOICE[:16000], sample_rate=16000, layer="0,2").embeddings
    np.testing.assert_array_equal(both[0], first)
