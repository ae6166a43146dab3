"""Plans: one lowering serves every length, and gives what a lowering for that length would."""

import weakref
from contextlib import closing
from functools import partial

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from speechenc.engines import ops, tuned
from speechenc.engines.engine import Engine
from speechenc.engines.kernels.instruction_sets import usable_instruction_sets
from speechenc.engines.kv_cache import CacheIndex, KVCache
from speechenc.engines.storage import Stored
from speechenc.engines.tuned.tracing import Trace, length, traced
from speechenc.engines.weights import Matrix
from speechenc.models.decoding.search import Search
from tests.helpers import SMALL_MODELS, layer_of

pytestmark = pytest.mark.skipif(not usable_instruction_sets(), reason="needs the tuned kernels")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.fixture
def lowered(monkeypatch):
    """An entry for each time that the tuned lowering has run."""
    monkeypatch.delenv("SPEECHENC_KERNELS", raising=False)
    times, lower = [], tuned.GraphBuilder.lower
    monkeypatch.setattr(tuned.GraphBuilder, "lower", lambda *a: times.append(1) or lower(*a))
    return times


@pytest.fixture
def engine(lowered):
    with closing(Engine("cpu", 1)) as engine:
        yield engine


def test_lengths_and_batches_take_turns_on_a_few_plans(engine, lowered):
    weights = noise(16, 8, 3)
    matrix = Matrix((Stored.of(weights),))
    engine.prepare([matrix])

    def forward(x):
        x = ops.convolve(x, matrix, padding=(1, 1)) + ops.constant(noise(x.rows, 16))
        return [ops.attention(x, x, x, 16, scale=0.01)]

    def expected(clip, constant):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(clip, ((1, 1), (0, 0))), 3, 0)
        x = np.einsum("rit,oit->ro", windows, weights, dtype=np.float64) + constant
        scores = np.exp(0.01 * x @ x.T)
        return scores / scores.sum(1, keepdims=True) @ x

    batches = [(20,), (1,), (300,), (4,), (2,), (9, 130, 1), (3,), (11,), (70, 70), (1,), (8,)]
    for lengths in batches:
        clips = [noise(rows, 8, seed=rows) for rows in lengths]
        constants = np.split(noise(sum(lengths), 16), np.cumsum(lengths)[:-1])
        results = engine.run("test", forward, clips)
        for (result,), clip, constant in zip(results, clips, constants, strict=True):
            np.testing.assert_allclose(result, expected(clip, constant), atol=1e-4)
    # One for each height of a tile, and one for batches, whose constant has other segments.
    assert len(lowered) <= 5


def test_passes_that_differ_in_a_weight_a_number_or_a_source_share_no_plan(engine):
    clip, (first, second) = noise(3, 8), noise(2, 8, seed=1)
    forwards = [
        lambda x: x + first,
        lambda x: x + second,
        lambda x: x * second,
        lambda x: x * 2.0,
        lambda x: x * 3.0,
        lambda x: (y := x * 3.0) * y,
        lambda x: (x * 3.0) * x,
    ]
    for forward in forwards * 2:
        [[result]] = engine.run(forward, lambda x, forward=forward: [forward(x)], [clip])
        np.testing.assert_array_equal(result, forward(clip))


def test_only_the_plans_that_were_used_last_are_kept(engine, lowered, monkeypatch):
    monkeypatch.setattr(tuned, "_MOST_PLANS", 2)
    counts = []
    for rows, factor in enumerate((2.0, 3.0, 2.0, 4.0, 2.0, 3.0), 1):
        forward = partial(lambda x, factor: [x * factor], factor=factor)
        [[result]] = engine.run(factor, forward, [noise(rows, 8)])
        np.testing.assert_array_equal(result, noise(rows, 8) * factor)
        counts.append(len(lowered))
    assert counts == [1, 2, 2, 3, 3, 4]


def test_a_plan_keeps_no_cache_or_constant_alive(engine):
    cache, values, zeros = KVCache(4, 1, 8), [noise(1, 8)], np.zeros(1, np.int32)
    index = CacheIndex(zeros[:, None], zeros, zeros, zeros, 4)

    def forward(x):
        return [ops.cache_write(x, ops.constant(values[0]), cache, index)]

    engine.allocate(cache)
    engine.run("write", forward, [noise(1, 8)], (index,))
    arrays = [weakref.ref(engine._lowering._pools[cache]), weakref.ref(values.pop())]
    engine.release(cache)
    assert [array() for array in arrays] == [None, None]


def test_a_variable_is_only_read_through_a_traced_function():
    trace = Trace([(3, 4)])
    [segments] = trace.parameters
    rows = traced(sum)(segments)
    size = 2 * rows + length(segments)
    assert (trace.values[size], trace.evaluate([(1, 1, 8)])[size]) == (16, 23)
    for read in (bool, len, list, int, np.cumsum, lambda x: x == 7, lambda x: x > 7):
        with pytest.raises(TypeError):
            read(rows)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_a_new_length_needs_no_lowering_and_gives_the_same_bits(checkpoint, lowered, name):
    load = partial(speechenc.load, f"{checkpoint(name)}:f32", device="cpu", threads=1)
    with load() as model, load() as fresh:
        layer_of(model, voice_like(70000), "output")
        lowered.clear()
        result = layer_of(model, voice_like(90000, 1), "output")
        assert not lowered
        np.testing.assert_array_equal(result, layer_of(fresh, voice_like(90000, 1), "output"))


@pytest.mark.parametrize("name", ["moonshine", "whisper"])
def test_streams_that_end_in_turn_reuse_plans_and_change_no_bit(checkpoint, lowered, name):
    with speechenc.load(f"{checkpoint(name)}:f32", device="cpu", threads=1) as model:
        transcriber = model.recognizer.transcriber
        width = transcriber.network.embed([1]).shape[1]

        def work(rows):
            return transcriber.continued(
                noise(rows, width, seed=rows), [1, 2], Search(rows // 10, ())
            )

        def decode(*lengths):
            found = transcriber.together([*map(work, lengths)], 1)
            return [(each.tokens, each.log_probabilities) for each in found]

        alone = [decode(rows)[0] for rows in (55, 25, 35, 45)]
        decode(20, 30, 40, 50)
        lowered.clear()
        assert decode(55, 25, 35, 45) == alone
        assert not lowered
