"""What only a second backend can show: residence, fallbacks, failures and threads."""

import json
import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from speechenc.engines import ops, scheduler
from speechenc.engines.engine import Engine
from speechenc.engines.graph import kind_of
from speechenc.engines.kv_cache import KVCache
from speechenc.engines.meter import Meter
from speechenc.engines.native import ggml
from tests.backends.servers import LOOPBACK, rpc_server
from tests.helpers import SAMPLE, in_subprocess, layer_of

ONES = np.ones((3, 8), np.float32)


def test_a_second_run_sends_only_its_input(small_gguf, remote, monkeypatch):
    sent, send = [], ggml.ggml_backend_tensor_set

    def spy(node, *rest):
        sent.append((ggml.ggml_backend_buffer_is_host(node[0].buffer), rest[-1]))
        send(node, *rest)

    monkeypatch.setattr(ggml, "ggml_backend_tensor_set", spy)
    with speechenc.load(small_gguf, device=remote) as model:
        layer_of(model, voice_like(8000), "output")
        assert len(sent) > 20 and not any(is_on_host for is_on_host, _ in sent)
        sent.clear()
        layer_of(model, voice_like(8000, 1), "output")
    assert sent == [(False, 8000 * 4)]


@pytest.mark.parametrize(("kind", "uses_flash"), [("f32", False), ("f16", True)])
def test_flash_attention_serves_all_but_f32(checkpoint, remote, kind, uses_flash):
    with speechenc.load(f"{checkpoint('moonshine')}:{kind}", device=remote) as model:
        model.engine.meter = meter = Meter(profiles=True)
        layer_of(model, voice_like(8000), "output")
    assert ("flash_attn_ext" in meter.seconds, "soft_max" in meter.seconds) == (
        uses_flash,
        not uses_flash,
    )


def test_timing_names_a_fallback_and_the_result_stands(cli, small_gguf, remote, monkeypatch):
    """An RPC server claims to run everything, so the scheduler is told otherwise here."""
    expand = scheduler.Scheduler._expand

    def without_norms(self, *arguments):
        nodes = expand(self, *arguments)
        for node in scheduler.computing_nodes(nodes):
            if kind_of(node) == "norm":
                ggml.ggml_backend_sched_set_tensor_backend(self._handle, node, self.backends[-1])
        return nodes

    command = ("encode", SAMPLE, "-m", small_gguf, "-d", remote, "--timing", "-o")
    assert "fell back" not in cli(*command, "whole.npy").err
    monkeypatch.setattr(scheduler.Scheduler, "_expand", without_norms)
    line = next(line for line in cli(*command, "split.npy").err.splitlines() if "fell back" in line)
    assert "norm" in line and "mul_mat" not in line
    np.testing.assert_allclose(np.load("split.npy"), np.load("whole.npy"), atol=1e-5)


def test_running_out_of_device_memory_is_an_error_that_the_engine_survives():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))

    def attention(x):
        return [ops.attention(x, x, x, 8)]

    with rpc_server(preexec_fn=limit) as (name, _), closing(Engine(name)) as engine:
        with pytest.raises(speechenc.DeviceError, match=f"^{name}: out of memory; .*--chunk$"):
            engine.run("scores of 10 GB", attention, [np.ones((50_000, 8), np.float32)])
        with pytest.raises(speechenc.DeviceError, match=f"^{name}: out of memory"):
            engine.allocate(KVCache(2**24, 8, 64))
        np.testing.assert_allclose(engine.run("small", attention, [ONES])[0][0], 1, rtol=1e-6)


def test_models_on_several_threads_share_one_server(small_gguf, remote):
    def encode(seed):
        with speechenc.load(small_gguf, device=remote) as model:
            return [layer_of(model, voice_like(4000 + 100 * n, seed), "output") for n in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for seed, results in enumerate(list(pool.map(encode, range(4)))):
            np.testing.assert_equal(results, encode(seed))


def test_a_port_where_nothing_listens(cli, small_gguf):
    with socket.socket() as held:
        held.bind((LOOPBACK, 0))
        name = f"rpc:{LOOPBACK}:{held.getsockname()[1]}"
        cli("encode", SAMPLE, "-m", small_gguf, "-d", name).assert_fails(1, name, "no server")


def test_a_server_that_dies_gives_one_line(small_gguf):
    with rpc_server() as (name, server):
        script = (
            f"import speechenc; model = speechenc.load({str(small_gguf)!r}, device={name!r}); "
            f"input('loaded\\n'); model.encode({str(SAMPLE)!r})"
        )
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as client:
            assert client.stdout.readline() == "loaded\n"
            server.kill()
            server.wait()
            said = client.communicate("\n", timeout=60)[1]
    assert client.returncode == 1
    assert said.startswith("error: the RPC server") and said.count("\n") == 1


def test_blas_gets_its_own_threads(small_gguf, monkeypatch):
    from threadpoolctl import threadpool_info

    threads = {"all": 1, "blas": 3}
    with speechenc.load(f"{small_gguf}:f32", device="blas", threads=threads) as model:
        compute, counts = model.engine._compute, set()

        def noting_counts(program):
            status, pools = compute(program), threadpool_info()
            counts.update(each["num_threads"] for each in pools if each["user_api"] == "blas")
            return status

        monkeypatch.setattr(model.engine, "_compute", noting_counts)
        layer_of(model, voice_like(32000), "output")
        assert model.engine.threads == 1
        assert 3 in counts


def test_devices_lists_both_and_auto_takes_neither(cli, remote):
    machine = json.loads(cli("devices", remote, "--json").text)
    assert [each["name"] for each in machine["devices"]] == ["cpu", "blas", remote]
    assert machine["build"].keys() == {"cpu", "blas", "rpc"}


def test_bench_covers_local_devices_and_a_server(checkpoint, remote):
    command = ("bench", "-m", checkpoint("moonshine"), "-r", 1, "--seconds", 2, "--format", "json")
    local = json.loads(in_subprocess(*command, "-t", 1, "-t", "blas=1,2").text)["results"]
    assert [(row["device"], row["threads"]) for row in local] == [
        ("cpu", {"cpu": 1}),
        ("blas", {"cpu": 1, "blas": 1}),
        ("blas", {"cpu": 1, "blas": 2}),
    ]
    (row,) = json.loads(in_subprocess(*command, "-d", remote).text)["results"]
    assert row["device_bytes"] > 0 and row["fallbacks"] == []
    assert 0 < row["deviation"]["decoder"] < 0.014
