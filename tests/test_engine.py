"""Running graphs: reuse, interruption, threads, and giving memory back."""

import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from speechenc.engines import ops
from speechenc.engines.engine import Engine
from speechenc.engines.kernels import processors
from speechenc.engines.native import ggml
from speechenc.engines.threads import default_threads

ONES = np.ones((3, 8), np.float32)


def test_a_graph_is_built_once_per_shape():
    built = []

    def forward(x):
        built.append(x.segments)
        return [2 * x]

    with closing(Engine("cpu", 1)) as engine:
        for clip in (ONES, 5 * ONES, ONES[:2], 7 * ONES[:2]):
            np.testing.assert_array_equal(engine.run("double", forward, [clip])[0][0], 2 * clip)
    assert built == [(3,), (2,)]


@pytest.mark.parametrize("kernels", [None, "stock"])
def test_a_graph_does_not_inherit_the_memory_plan_of_one_as_large(kernels):
    def chain(x, kept):
        states = [x]
        for _ in range(6):
            states.append(ops.softmax(states[-1]) * 3.0)
        return [states[kept], states[-1]]

    clip = np.arange(24, dtype=np.float32).reshape(3, 8) / 5
    expected = [clip]
    for _ in range(5):
        expected.append(3 * np.exp(expected[-1]) / np.exp(expected[-1]).sum(1, keepdims=True))
    with closing(Engine("cpu", 1, kernels)) as engine:
        for kept in (5, 1, 3):
            result = engine.run(kept, partial(chain, kept=kept), [clip])[0][0]
            np.testing.assert_allclose(result, expected[kept], rtol=1e-4)


@pytest.mark.parametrize("kernels", [None, "stock"])
def test_ctrl_c_stops_a_graph_in_the_middle(kernels, monkeypatch):
    compute, statuses = ggml.ggml_backend_sched_graph_compute, []

    def long_graph(x):
        for _ in range(500):
            x = ops.attention(x, x, x, 128)
        return [x]

    def interrupted(*arguments):
        threading.Timer(
            0.05, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT)
        ).start()
        statuses.append(compute(*arguments))

    with closing(Engine("cpu", 2, kernels)) as engine:
        monkeypatch.setattr(ggml, "ggml_backend_sched_graph_compute", interrupted)
        with pytest.raises(KeyboardInterrupt):
            engine.run("long", long_graph, [np.ones((3000, 128), np.float32)])
        monkeypatch.undo()
        assert statuses == [ggml.GGML_STATUS_ABORTED]
        np.testing.assert_array_equal(engine.run("double", lambda x: [2 * x], [ONES])[0][0], 2)


def test_threads_can_share_a_model(small_gguf):
    clips = [voice_like(4000 + 500 * n, n) for n in range(8)]
    with speechenc.load(small_gguf) as model, ThreadPoolExecutor(4) as pool:

        def encode(clip):
            return model.encode(clip, sample_rate=16000).embeddings

        for clip, result in zip(clips, list(pool.map(encode, clips)), strict=True):
            np.testing.assert_array_equal(result, encode(clip))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_model_works_after_a_fork(small_gguf):
    context = multiprocessing.get_context("fork")
    with speechenc.load(small_gguf, threads=2) as model:

        def encode():
            return model.encode(voice_like(4000), sample_rate=16000).embeddings

        expected, results = encode(), context.Queue()
        context.Process(target=lambda: results.put(encode()), daemon=True).start()
        np.testing.assert_array_equal(results.get(timeout=60), expected)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_a_dropped_model_frees_its_threads_and_files(small_gguf, tmp_path):
    path = tmp_path / "dropped.gguf"
    path.write_bytes(small_gguf.read_bytes())
    gc.collect()
    threads = threading.active_count()
    model = speechenc.load(path)
    model.encode(voice_like(4000), sample_rate=16000)
    assert "dropped" in Path("/proc/self/maps").read_text()
    del model
    gc.collect()
    assert "dropped" not in Path("/proc/self/maps").read_text()
    assert threading.active_count() <= threads


def test_a_closed_model_says_so(small_gguf):
    model = speechenc.load(small_gguf)
    model.close()
    with pytest.raises(speechenc.UsageError, match="closed"):
        model.encode(voice_like(4000), sample_rate=16000)


def test_an_unknown_processor_runs_the_stock_form(monkeypatch):
    monkeypatch.delenv("SPEECHENC_KERNELS", raising=False)
    monkeypatch.setattr(processors, "usable_processors", processors.usable_processors.__wrapped__)
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with closing(Engine("cpu")) as engine:
        assert engine.path == "stock"


def test_an_absent_device_is_an_error():
    with pytest.raises(speechenc.DeviceError, match="abacus"):
        Engine("abacus")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 32),
        ({"cpu.max": "max 100000"}, 32),
        ({"cpu.max": "200000 100000"}, 2),
        ({"job/step/cpu.max": "765000 100000"}, 7),
        ({"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 32),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_default_threads_are_the_cores_within_any_quota(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    contents = {
        "proc/self/cgroup": "5:memory:/job\n4:cpu,cpuacct:/job\n0::/job/step\n",
        **{siblings.format(n): f"{n % 32},{n % 32 + 32}" for n in range(64)},
        **{f"sys/fs/cgroup/{name}": text + "\n" for name, text in files.items()},
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == expected
