"""The batcher: who shares a pass, who goes first, and who leaves. Passes here only take notes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from speechenc import CancelledError
from speechenc.engines import ops
from speechenc.engines.batching import queue
from speechenc.engines.batching.calls import calling, current_call
from speechenc.engines.batching.jobs import Request
from speechenc.engines.engine import Engine
from speechenc.pipeline.stopwatch import Stopwatch


class Bench:
    """Callers on threads of their own. Every pass waits for `allow`, and notes its items."""

    def __init__(self, engine, threads):
        self.engine, self.batcher, self._threads = engine, engine.batcher, threads
        self.passes, self._allowed = [], threading.Semaphore(0)

    def note(self, items):
        self.passes.append(items)
        assert self._allowed.acquire(timeout=60)
        return [1 / item if isinstance(item, int) else item for item in items]

    def allow(self, count=None):
        """Let so many passes end and the next begin, or else all of them."""
        wanted = len(self.passes) + (count or 0)
        self._allowed.release(count or 10**4)
        until(lambda: len(self.passes) >= wanted)

    def call(self, run, seconds=1, cancel=None):
        """The future of a call on that much audio, once it is in the queue."""
        calls = []

        def work():
            with calling(cancel):
                current_call().length = seconds
                calls.append(current_call())
                return run()

        future = self._threads.submit(work)
        until(lambda: any(job.call in calls for job in self.batcher._queue.jobs) and self.passes)
        return future

    def ask(self, *items, key="pass", share=1, **call):
        return self.call(partial(self.batcher, key, self.note, items, share), **call)

    def decode(self, *names, steps=3, holds=1 / 8, closed=None, **call):
        def work(name):
            try:
                for _ in range(steps):
                    yield Request("step", self.note, name)
                return name
            finally:
                closed is None or closed.append(name)

        return self.call(partial(self.batcher.streams, [*map(work, names)], holds), **call)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(queue, "_PATIENCE", 1000)
    with closing(Engine("cpu", 1)) as engine, ThreadPoolExecutor(32) as threads:
        yield (made := Bench(engine, threads))
        made.allow()


def test_those_who_wait_with_one_key_share_a_pass_as_far_as_it_has_room(bench):
    bench.ask("first")
    asked = [("a", [1, 2], 0.25), ("b", [4], 0.1), ("a", [5], 0.75), ("a", [8], 0.5)]
    futures = [bench.ask(*items, key=key, share=share) for key, items, share in asked]
    bench.allow()
    assert [future.result() for future in futures] == [[1, 0.5], [0.25], [0.2], [0.125]]
    assert bench.passes[1:] == [[1, 2, 8], [4], [5]]


def test_only_the_request_at_fault_fails(bench):
    bench.ask("first")
    good, bad, other = (bench.ask(item, share=0.1) for item in (2, 0, 4))
    bench.allow()
    assert (good.result(), other.result()) == ([0.5], [0.25])
    assert isinstance(bad.exception(), ZeroDivisionError)


def test_streams_join_a_batch_that_is_running_and_leave_when_they_end(bench):
    long = bench.decode("long", steps=5)
    bench.allow(1)
    short = bench.decode("short", steps=2)
    bench.allow(3)
    assert short.result(60) == ["short"] and not long.done()
    assert [*map(sorted, bench.passes)] == [["long"]] * 2 + [["long", "short"]] * 2 + [["long"]]


def test_a_stream_waits_for_room_and_takes_the_first_that_is_free(bench):
    bench.decode("a", steps=2, holds=0.5)
    bench.decode("b", steps=4, holds=0.5)
    last = bench.decode("c", steps=1, holds=0.5)
    bench.allow()
    last.result()
    assert ["".join(sorted(each)) for each in bench.passes[:3]] == ["a", "ab", "bc"]


def test_shorter_calls_go_first_and_the_like_in_turn(bench):
    bench.ask("first")
    lengths = {"hour": 3600, "minute": 60, "20 s": 20, "10 s": 10, "word": 1}
    futures = [bench.ask(name, seconds=seconds) for name, seconds in lengths.items()]
    bench.allow()
    futures[0].result()
    assert bench.passes[1:] == [["word"], ["20 s"], ["10 s"], ["minute"], ["hour"]]


def test_a_call_that_reads_its_audio_again_and_again_counts_as_long(bench):
    def again():
        current_call().encoded += 40
        return bench.batcher("pass", bench.note, ["retry"], 1)

    bench.ask("first")
    retry, _ = bench.call(again, seconds=2), bench.ask("fresh", seconds=20)
    bench.allow()
    retry.result()
    assert bench.passes[1:] == [["fresh"], ["retry"]]


def test_a_short_call_joins_a_full_batch_ahead_of_all_the_long_ones(bench):
    longs = [bench.decode(*[f"long {n}"] * 8, steps=20, seconds=600) for n in range(10)]
    short = bench.decode("short", steps=2)
    bench.allow(3)
    assert short.result(60) == ["short"] and not any(each.done() for each in longs)
    assert sorted(bench.passes[1]) == ["long 0"] * 8 + ["short"]


def test_encoders_go_before_a_batch_of_streams_only_while_it_has_room(bench):
    bench.decode("a", holds=0.5, steps=3)
    bench.ask("early")
    bench.allow(1)
    bench.decode("b", "c", holds=0.5, steps=1)
    late = bench.ask("late")
    bench.allow()
    late.result()
    assert [*map(sorted, bench.passes[:3])] == [["a"], ["early"], ["a", "b"]]


def test_a_long_call_is_not_starved(bench, monkeypatch):
    monkeypatch.setattr(queue, "_PATIENCE", 0.01)
    bench.batcher._queue = queue.Queue()
    bench.ask("first")
    long, _ = bench.ask("long", seconds=3600), bench.ask(*["short"] * 100)
    while ["long"] not in bench.passes:
        time.sleep(0.005)
        bench.allow(1)
    bench.allow()
    assert long.result() == ["long"] and 1 < bench.passes.index(["long"]) < 20


def test_a_cancelled_stream_leaves_at_once_and_the_others_go_on(bench):
    cancel, closed = threading.Event(), []
    kept, gone = bench.decode("kept", steps=4), bench.decode("gone", cancel=cancel, closed=closed)
    bench.allow(1)
    cancel.set()
    assert isinstance(gone.exception(60), CancelledError)  # Its pass has not ended yet.
    bench.allow()
    assert kept.result() == ["kept"] and closed == ["gone"]
    assert [*map(sorted, bench.passes)] == [["kept"], ["gone", "kept"], ["kept"], ["kept"]]


def test_a_cancelled_call_leaves_the_queue(bench):
    cancel = threading.Event()
    bench.ask("first")
    gone, last = bench.ask("gone", cancel=cancel), bench.ask("last")
    cancel.set()
    assert isinstance(gone.exception(60), CancelledError)
    bench.allow()
    last.result()
    assert bench.passes == [["first"], ["last"]]


def test_a_graph_that_nobody_wants_is_stopped_and_the_next_is_not(bench):
    def run(clips):
        bench.note(["graph"])
        outputs = bench.engine.run("", lambda x: [ops.attention(x, x, x, 8)], clips)
        finished.append(outputs[0][0])
        return outputs

    cancel, finished = threading.Event(), []
    ask = partial(bench.batcher, "graph", run, [np.ones((4, 8), np.float32)], 1)
    gone, kept = bench.call(ask, cancel=cancel), bench.call(ask)
    cancel.set()
    assert isinstance(gone.exception(60), CancelledError)
    bench.allow()
    np.testing.assert_allclose(kept.result()[0][0], 1, rtol=1e-6)
    assert len(finished) == 1


def test_an_error_ends_the_other_streams_of_its_call_only(bench):
    closed = []
    kept = bench.decode("kept", steps=2)
    failed = bench.decode("sibling", 0, steps=10**6, closed=closed)
    bench.allow()
    assert isinstance(failed.exception(), ZeroDivisionError) and kept.result() == ["kept"]
    until(lambda: closed == [0, "sibling"])


def test_a_wait_for_others_is_not_counted_as_a_stage(bench):
    def timed():
        with stopwatch.stage("encoder"):
            bench.batcher("quick", list, [0], 1)

    stopwatch = Stopwatch()
    bench.ask("first")
    future = bench.call(timed)
    began = time.perf_counter()
    time.sleep(0.5)
    bench.allow()
    future.result()
    assert 0 < stopwatch.seconds["encoder"] < time.perf_counter() - began - 0.4
