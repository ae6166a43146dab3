"""Forking, closing and dropping a model while other threads use it."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from speechenc.engines.threads import numpy_pool
from tests.helpers import SAMPLE
from tests.recordings import wav_bytes

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

CLIP = voice_like(16000)

_FORK_DURING_FIRST_USE = """
import os, signal, sys, threading, speechenc.api

def build(self, *arguments, build=speechenc.api.Engine._build):
    started.set()
    return build(self, *arguments)

signal.alarm(100)
model, started = speechenc.load(sys.argv[1], threads=1), threading.Event()
type(model.engine)._build = build
threading.Thread(target=model.encode, args=[sys.argv[2]]).start()
started.wait()
if not os.fork():
    signal.alarm(30)
    os._exit(0 if len(model.encode(sys.argv[2]).times) else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def in_child(work):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=lambda: theirs.send(work()))
    child.start()
    try:
        assert ours.poll(30), "the child hangs"
        return ours.recv()
    finally:
        child.kill()
        child.join()


@contextmanager
def repeating(work, threads=3):
    """Have threads do the work again and again. Yields their futures."""
    stop, under_way = threading.Event(), threading.Semaphore(0)

    def repeat():
        while not stop.is_set():
            work()
            under_way.release()

    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(repeat) for _ in range(threads)]
        try:
            assert all(under_way.acquire(timeout=60) for _ in range(threads))
            yield futures
        finally:
            stop.set()


@needs_fork
@pytest.mark.parametrize("name", ["wav2vec2-base", "moonshine"])
def test_a_fork_while_other_threads_use_the_model(checkpoint, name):
    with speechenc.load(checkpoint(name), threads=1) as model:

        def work():
            return model.transcribe(CLIP, sample_rate=16000).text

        expected = work()
        with repeating(work) as futures:
            assert [in_child(work) for _ in range(4)] == [expected] * 4
        assert [future.exception() for future in futures] == [None] * 3


@needs_fork
def test_a_fork_while_another_thread_compiles_kernels(small_gguf, empty_cache):
    command = [sys.executable, "-c", _FORK_DURING_FIRST_USE, small_gguf, SAMPLE]
    subprocess.run(command, check=True, capture_output=True)


@needs_fork
def test_a_fork_waits_neither_for_a_silent_pipe_nor_for_a_callback(small_gguf, tmp_path):
    os.mkfifo(fifo := tmp_path / "live.wav")
    watching, go = threading.Event(), threading.Event()

    def work():
        return len(model.encode(CLIP, sample_rate=16000).times), len(numpy_pool._users)

    with speechenc.load(small_gguf, threads=1) as model, ThreadPoolExecutor(3) as pool:
        live = pool.submit(model.encode, fifo)
        pool.submit(model.encode, SAMPLE, watch=lambda _: (watching.set(), go.wait(60)))
        with fifo.open("wb") as writer:
            try:
                assert watching.wait(60)
                assert pool.submit(in_child, work).result(40) == (49, 0)
            finally:
                go.set()
            writer.write(wav_bytes(bytes(32000)))
        assert len(live.result(60).times) == 49


def test_closing_a_model_that_is_in_use(small_gguf):
    for _ in range(10):
        model = speechenc.load(small_gguf, threads=1)
        with repeating(lambda m=model: m.encode(CLIP, sample_rate=16000), 4) as futures:
            model.close()
            wait(futures, 60)
        assert {repr(each.exception()) for each in futures} == {
            "UsageError('the model has been closed')"
        }


def test_a_closed_model_does_not_load_its_decoder(checkpoint):
    model = speechenc.load(checkpoint("moonshine"))
    model.close()
    with pytest.raises(speechenc.UsageError, match="closed"):
        model.transcribe_stream(SAMPLE)


def test_a_stream_outlives_the_name_of_its_model(small_gguf):
    pieces = speechenc.load(small_gguf).encode_stream(CLIP, sample_rate=16000)
    gc.collect()
    assert len(np.concatenate([piece.times for piece in pieces])) == 49


def test_a_thread_goes_on_after_the_main_one_has_ended(small_gguf):
    script = """
import sys, threading, speechenc
model = speechenc.load(sys.argv[1], threads=1)
model.ctc(sys.argv[2])

def later():
    threading.main_thread().join()
    print(model.encode(sys.argv[2], duration=1).times.shape)

threading.Thread(target=later).start()
"""
    line = [sys.executable, "-c", script, small_gguf, SAMPLE]
    assert subprocess.check_output(line, text=True) == "(49,)\n"
