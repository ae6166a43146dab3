"""Running graphs: reuse, interruption, threads, and giving memory back."""

import gc
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import speechenc
from reference.checkpoints import voice_like
from speechenc.engines import devices, ops
from speechenc.engines.engine import Engine
from speechenc.engines.kernels import instruction_sets
from speechenc.engines.meter import Meter
from speechenc.engines.native import ggml
from speechenc.engines.storage import Stored
from speechenc.engines.threads import contention, counts, numpy_pool
from speechenc.engines.threads.counts import default_threads
from speechenc.engines.weights import Matrix
from speechenc.system import signal_self
from tests.helpers import SAMPLE, in_subprocess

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
        threading.Timer(0.05, signal_self, [signal.SIGINT]).start()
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


def is_in_use(path):
    if sys.platform == "linux":
        return path.name in Path("/proc/self/maps").read_text()
    with suppress(PermissionError):
        path.unlink()
    return path.exists()


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="needs Linux or Windows")
def test_a_dropped_model_frees_its_threads_and_files(small_gguf, tmp_path):
    path = tmp_path / "dropped.gguf"
    path.write_bytes(small_gguf.read_bytes())
    gc.collect()
    before = threading.active_count()
    model = speechenc.load(path)
    model.encode(voice_like(4000), sample_rate=16000)
    assert is_in_use(path)
    del model
    gc.collect()
    assert not is_in_use(path)
    assert threading.active_count() <= before


def test_a_closed_model_says_so(small_gguf):
    model = speechenc.load(small_gguf)
    model.close()
    with pytest.raises(speechenc.UsageError, match="closed"):
        model.encode(voice_like(4000), sample_rate=16000)


def test_an_unknown_processor_runs_the_stock_lowering(monkeypatch):
    monkeypatch.delenv("SPEECHENC_KERNELS", raising=False)
    monkeypatch.setattr(
        instruction_sets,
        "usable_instruction_sets",
        instruction_sets.usable_instruction_sets.__wrapped__,
    )
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    with closing(Engine("cpu")) as engine:
        assert engine.path == "stock"


def test_an_absent_device_is_an_error():
    with pytest.raises(speechenc.DeviceError, match="abacus"):
        Engine("abacus")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("cuda", "GGML_CUDA=ON"),
        ("Vulkan1", "GGML_VULKAN=ON"),
        ("metal", "GGML_METAL=ON"),
        ("rpc:127.0.0.1:1", "GGML_RPC=ON"),
    ],
)
def test_a_backend_that_is_not_built_gives_the_install_command(
    cli, small_gguf, monkeypatch, name, words
):
    cpu = devices.find_device("cpu")
    monkeypatch.setattr(devices, "backends", lambda: {"cpu": 0})
    monkeypatch.setattr(devices, "devices", lambda: [cpu])
    cli("encode", SAMPLE, "-m", small_gguf, "-d", name).assert_fails(1, "pip install", words)


@pytest.mark.parametrize("name", ["rpc", "rpc:127.0.0.1", "rpc:127.0.0.1:70000", "rpc::80"])
def test_a_malformed_server_address_is_wrong_usage(name):
    with pytest.raises(speechenc.UsageError, match="rpc:HOST:PORT"):
        Engine(name)


def test_auto_prefers_a_card_to_an_integrated_gpu_and_the_cpu_to_blas(monkeypatch):
    def best(*kinds):
        monkeypatch.setattr(ggml, "ggml_backend_dev_count", lambda: len(kinds))
        monkeypatch.setattr(ggml, "ggml_backend_dev_get", lambda number: number)
        monkeypatch.setattr(devices, "_device", lambda n: devices.Device(n, "", "", kinds[n]))
        return devices.find_device("auto").kind

    assert best("accelerator", "integrated gpu", "cpu", "gpu") == "gpu"
    assert best("accelerator", "cpu", "integrated gpu") == "integrated gpu"
    assert best("accelerator", "cpu") == "cpu"


def test_threads_are_set_per_backend():
    parsed = counts.parse_threads(["8", "BLAS=2", "4"])
    assert counts.by_backend(parsed, ["cpu", "blas"]) == {"cpu": 4, "blas": 2}
    assert counts.by_backend({"blas": 7}, ["cpu", "blas"])["cpu"] == default_threads()


@pytest.mark.parametrize(
    ("option", "value", "word"),
    [
        ("-t", "abacus=2", "abacus"),
        ("-t", "cpu=0", "from 1"),
        ("-t", "two", "BACKEND=N"),
        ("--cpu-mask", "one", "0-3,8"),
        ("--cpu-mask", "9999", "choose among"),
        ("--cpu-mask", "0x0", "choose among"),
    ],
)
def test_wrong_thread_settings(cli, small_gguf, option, value, word):
    word = "Linux" if option == "--cpu-mask" and sys.platform != "linux" else word
    cli("encode", SAMPLE, "-m", small_gguf, option, value).assert_fails(2, word)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
@pytest.mark.parametrize(("wait", "spins"), [(None, 2000), ("sleep", 0), ("spin", 30 * 10**9)])
def test_the_mask_and_the_way_of_waiting_reach_openmp(small_gguf, wait, spins):
    if "OPENMP" not in devices.build_features("cpu"):
        pytest.skip("this ggml has no OpenMP")
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    options = ["--cpu-mask", hex(1 << max(os.sched_getaffinity(0))), *["--wait", wait] * bool(wait)]
    outcome = in_subprocess(
        *("encode", SAMPLE, "-m", small_gguf, "-d", "cpu", "--timing", *options),
        env=environment | {"OMP_DISPLAY_ENV": "verbose"},
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in outcome.err
    assert "cpu, 1 thread" in outcome.err


def test_numpy_has_one_thread_while_a_model_works_and_its_own_afterwards(small_gguf, monkeypatch):
    def counts():
        return {each["num_threads"] for each in numpy_pool._libraries().info()}

    if not counts():
        pytest.skip("this NumPy has no BLAS threads to set")
    monkeypatch.setattr(numpy_pool, "_HAS_POOL", True)
    with threadpool_limits(3, "blas"), speechenc.load(small_gguf, device="cpu", threads=1) as model:
        during = []
        pieces = model.encode_stream(SAMPLE, chunk=1.1, watch=lambda _: during.append(counts()))
        between = [counts() for _ in pieces]
        assert during == [{1}] * len(between) and between == [{3}] * len(during) != []


def test_a_graph_too_large_for_memory_is_an_error():
    with closing(Engine("cpu", 1, "stock")) as engine:
        huge = [np.ones((2**24, 1), np.float32)]
        with pytest.raises(speechenc.DeviceError, match="out of memory"):
            engine.run("a petabyte of scores", lambda x: [ops.attention(x, x, x, 1)], huge)
        np.testing.assert_array_equal(engine.run("double", lambda x: [2 * x], [ONES])[0][0], 2)


@pytest.mark.parametrize(
    ("kernels", "kinds"), [(None, {"multiply", "attend"}), ("stock", {"mul_mat", "soft_max"})]
)
def test_a_meter_counts_arithmetic_and_names_operations(kernels, kinds):
    matrix = Matrix((Stored.of(np.ones((16, 8), np.float32)),))

    def forward(x):
        x = ops.linear(x, matrix)
        return [ops.attention(x, x, x, 4)]

    with closing(Engine("cpu", 1, kernels)) as engine:
        engine.prepare([matrix])
        engine.meter = Meter(profiles=True)
        np.testing.assert_allclose(engine.run("test", forward, [ONES, ONES[:2]])[1][0], 8, 1e-6)
        assert engine.meter.operations == 2 * 5 * 8 * 16 + 2 * 2 * (3 * 3 + 2 * 2) * 16
        assert kinds <= engine.meter.seconds.keys()


def test_default_threads_give_way_to_other_processes_and_come_back(monkeypatch):
    monkeypatch.setattr(contention.time, "monotonic", itertools.count().__next__)
    ran = waited = 0
    team = contention.Contention(16, lambda: (ran, waited))

    def after(running, waiting):
        nonlocal ran, waited
        ran, waited = ran + running * 10**6, waited + waiting * 10**6
        return team.threads()

    assert [after(0, 0), after(1, 9), after(100, 0), after(80, 20)] == [16] * 4
    assert [after(25, 75), after(80, 20), after(10, 90)] == [4, 4, 1]
    assert [after(100, 0) for _ in range(8)] == [1, 1, 1, 2, 4, 8, 16, 16]


def test_a_result_stays_the_same_as_the_team_changes(small_gguf, monkeypatch):
    monkeypatch.setattr(counts, "usable_cores", lambda: 3)
    sizes = iter([3, 1, 2, 3])
    monkeypatch.setattr(contention.Contention, "threads", lambda _: next(sizes))
    with speechenc.load(f"{small_gguf}:q8_0", device="cpu") as model:
        first, *others = (model.encode(SAMPLE).embeddings for _ in range(4))
    assert next(sizes, None) is None
    np.testing.assert_equal(others, [first] * 3)


def test_kernels_link_in_an_address_space_that_large_files_have_spread_out():
    script = """
import mmap, numpy as np
from speechenc.engines import ops
from speechenc.engines.engine import Engine

def mapped(size):
    held.append(np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_READ), np.uint8))
    return held[-1].ctypes.data

def forward(x):
    for _ in range(depth):
        x = ops.tanh(x)
    return [x]

engine, held = Engine("cpu", 1), []
for depth in range(20, 24):
    engine.run(depth, forward, [np.ones((2, 8), np.float32)])
    first, _, far = len(held), [mapped(4096) for _ in range(9)], mapped(2**32)
    while mapped(4096) > far and len(held) < 30000:
        pass
    del held[first + 1 : first + 8 : 2]  # Gaps that hold a kernel's constants, but not its code.
"""
    subprocess.run([sys.executable, "-c", script], check=True)
