"""Requests from several threads in one call."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from speechenc.pipeline.batching import Batcher


def ask_during_a_pass(requests):
    """Each is a key, items and a share. Returns their futures, and the calls that answered."""
    batcher, calls, go = Batcher(), [], threading.Event()

    def inverses(items):
        calls.append(items)
        return [1 / item for item in items]

    with ThreadPoolExecutor(len(requests) + 1) as pool:
        futures = []
        for key, items, share in [("first", [1], 1), *requests]:
            function = inverses if futures else lambda _: [go.wait(60)]
            futures.append(pool.submit(batcher, key, function, items, share))
            while len(batcher._queue) < len(futures):
                time.sleep(0.001)
        go.set()
    return futures[1:], calls


def test_those_who_wait_with_one_key_share_a_pass_as_far_as_it_has_room():
    requests = [("a", [1, 2], 0.5), ("b", [4], 0.1), ("a", [5], 0.75), ("a", [8], 0.5)]
    futures, calls = ask_during_a_pass(requests)
    assert calls == [[1, 2, 8], [4], [5]]
    assert [future.result() for future in futures] == [[1, 0.5], [0.25], [0.2], [0.125]]


def test_only_the_request_at_fault_fails():
    (good, bad, other), _ = ask_during_a_pass([("a", [item], 0.1) for item in (2, 0, 4)])
    assert (good.result(), other.result()) == ([0.5], [0.25])
    with pytest.raises(ZeroDivisionError):
        bad.result()
