"""Threads with different options on one model: shared passes, the same results, and cancelling."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from speechenc.audio.phrases import Phrase
from speechenc.engines.engine import Engine
from speechenc.models.decoding import row_pool
from speechenc.models.decoding.search import Search
from speechenc.models.decoding.streams import SharedDecoder
from speechenc.models.decoding.transcriber import Clip, Recording
from speechenc.options import DecodeOptions
from tests.helpers import SAMPLE, SMALL_MODELS
from tests.test_batching import until

OPTIONS = {
    "whisper-v3": [{}, {"language": "zh"}, {"translate": True}, {"prompt": "a b", "beam": 3}],
    "moonshine": [{}, {"beam": 2}, {"beam": 4}, {}],
    "seamless": [{"language": "eng"}, {"translate": True, "beam": 3}, {"language": "eng"}],
    "qwen3-asr": [{}, {"language": "German"}, {"prompt": "names", "beam": 2}],
    "granite": [{}, {"translate": True}, {"prompt": "say it", "beam": 2}],
}


def all_at_once(model, calls):
    """Their futures. The engine is kept busy until each has joined the queue."""
    batcher, go = model.engine.batcher, threading.Event()
    with ThreadPoolExecutor(len(calls) + 1) as pool:
        pool.submit(batcher, "hold", lambda _: [go.wait(60)], [0], 1)
        until(lambda: batcher._running)
        futures = [pool.submit(call) for call in calls]
        until(lambda: len(batcher._queue.jobs) > len(calls))
        go.set()
    return futures


@contextmanager
def at_each_step(function):
    """Call it with the number of clips, before every step of a decoder."""
    step = SharedDecoder.step
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SharedDecoder, "step", lambda s, f: [function(len(f)), step(s, f)][1])
        yield


def readings(model, name):
    """A call for each set of options, which reads a clip of its own once."""
    transcriber = model.recognizer.transcriber

    def read(frames, options):
        return transcriber.transcribe([Clip(frames, 0.1, Recording(), [Phrase(0, 0.1)])], options)

    return [
        partial(
            read,
            model.frames.layers_of(voice_like(9000 + 3000 * n, n), ("output",))[0],
            transcriber.validate(DecodeOptions(**options)),
        )
        for n, options in enumerate(OPTIONS[name])
    ]


@pytest.mark.parametrize("name", OPTIONS)
def test_any_options_share_steps_and_change_no_bit(checkpoint, name):
    with speechenc.load(f"{checkpoint(name)}:q8_0", device="cpu", threads=1) as model:
        calls, sizes = readings(model, name), []
        alone = [call() for call in calls]
        with at_each_step(sizes.append):
            assert [future.result() for future in all_at_once(model, calls)] == alone
    assert max(sizes) == len(calls) == len({repr(each) for each in alone})


@pytest.mark.parametrize("kernels", ["", "stock"])
def test_a_stream_keeps_its_past_when_a_newcomer_makes_the_caches_grow(
    checkpoint, monkeypatch, kernels
):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    monkeypatch.setattr(row_pool, "_UNIT", 8)
    with speechenc.load(f"{checkpoint('moonshine')}:f32", device="cpu", threads=1) as model:
        transcriber, joined = model.recognizer.transcriber, []
        frames = [model.frames.layers_of(voice_like(n), ("output",))[0] for n in (9000, 40000)]

        def scores(number):
            work = transcriber.continued(frames[number], [1, 2], Search(12, ()))
            return transcriber.together([work], 1)[0].log_probabilities

        def join_at_the_fifth(_):
            rows.append(transcriber.decoder.sources.caches[0].rows)
            if len(rows) == 5:
                joined.append(pool.submit(scores, 1))
                until(lambda: len(model.engine.batcher._queue.jobs) == 2)

        rows, first = [], scores(0)
        with ThreadPoolExecutor(1) as pool, at_each_step(join_at_the_fifth):
            assert scores(0) == pytest.approx(first, abs=1e-4)
            second = joined[0].result()
        assert second == pytest.approx(scores(1), abs=1e-4)
    assert rows[4] < rows[5] and len(rows) == 5 + 12


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_any_layers_share_a_pass_and_change_no_bit(checkpoint, monkeypatch, name):
    with speechenc.load(f"{checkpoint(name)}:q8_0", device="cpu", threads=1) as model:
        calls = [
            partial(model.encode, voice_like(9000 + 999 * n, n), sample_rate=16000, layer=layer)
            for n, layer in enumerate(["output", 0, "all", "encoder"])
        ]
        alone, passes, run = [call().embeddings for call in calls], [], Engine.run
        monkeypatch.setattr(Engine, "run", lambda *each: passes.append(0) or run(*each))
        for future, expected in zip(all_at_once(model, calls), alone, strict=True):
            np.testing.assert_array_equal(future.result().embeddings, expected)
    assert len(passes) == (4 if name.startswith("whisper") else 1)  # Its padding fills a pass.


def test_cancelling_in_the_middle_of_a_decode_spares_the_others_and_frees_its_rows(checkpoint):
    with speechenc.load(f"{checkpoint('moonshine')}:q8_0", device="cpu", threads=1) as model:
        cancel, sizes = threading.Event(), []
        call = partial(model.transcribe, voice_like(16000), sample_rate=16000)
        expected = call()

        def cancel_at_the_third_shared(size):
            sizes.append(size)
            if sizes.count(2) == 3:
                cancel.set()

        with at_each_step(cancel_at_the_third_shared):
            kept, gone = all_at_once(model, [call, partial(call, cancel=cancel)])
        assert isinstance(gone.exception(), speechenc.CancelledError)
        assert kept.result() == expected == call()
        assert sizes.count(2) == 3 and sizes[-1] == 1
        decoder = model.recognizer.transcriber.decoder
        assert [pool.take(1).tolist() for pool in (decoder.tokens, decoder.sources)] == [[0], [0]]


@pytest.mark.parametrize("method", ["encode", "ctc", "transcribe"])
def test_a_stream_is_cancelled_between_its_pieces(small_gguf, method):
    with speechenc.load(small_gguf, threads=1) as model:
        cancel = threading.Event()
        stream = getattr(model, f"{method}_stream")
        pieces = stream(voice_like(160000), sample_rate=16000, chunk=2, cancel=cancel)
        next(pieces)
        cancel.set()
        with pytest.raises(speechenc.CancelledError):
            next(pieces)
        with pytest.raises(speechenc.CancelledError):
            getattr(model, method)(SAMPLE, cancel=cancel)
