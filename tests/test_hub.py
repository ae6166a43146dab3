"""Downloads, by the hub's real client from a stand-in on this machine."""

import json
import os
import shutil
import socket

import pytest

from tests.foreign_files import shard
from tests.helpers import in_subprocess
from tests.mock_hub import serving


@pytest.fixture
def hub(tmp_path, monkeypatch, empty_cache):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    with serving() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def info(name):
    return in_subprocess("info", "-q", "--json", name)


def test_a_checkpoint_is_downloaded_once(hub, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("moonshine"), tmp_path / "model")
    shard(folder)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.files["pytorch_model.bin"] = b"the same weights again"
    first = info("org/repo").text
    assert json.loads(first)["family"] == "moonshine"
    assert not any("pytorch_model" in path for path in hub.requests)
    hub.requests.clear()
    assert info("org/repo").text == first
    assert "q8_0" in json.loads(info("org/repo:q8_0").text)["types"]
    shutil.rmtree(tmp_path / "hub")
    assert info("org/repo").text == first
    assert hub.requests == []


def test_an_interrupted_download_is_completed(hub, checkpoint, tmp_path):
    hub.files = {path.name: path.read_bytes() for path in checkpoint("moonshine").iterdir()}
    first = info("org/repo:f32")
    next((tmp_path / "hub").glob("**/snapshots/*/model.safetensors")).unlink()
    assert (first.status, info("org/repo").status) == (0, 0)


def test_a_file_is_downloaded_once(hub, small_gguf):
    hub.files = {"small.gguf": small_gguf.read_bytes()}
    first = info("org/repo/small.gguf").text
    assert json.loads(first)["file_bytes"] == small_gguf.stat().st_size
    hub.requests.clear()
    assert info("org/repo/small.gguf").text == first
    assert hub.requests == []


def test_an_unknown_architecture_is_found_before_its_weights_are_fetched(hub):
    hub.files = {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"large"}
    info("org/repo").assert_fails(1, "unknown architecture 'bert'")
    assert not any("safetensors" in path for path in hub.requests)


@pytest.mark.parametrize(
    ("name", "refusal", "words"),
    [
        ("org/other", None, ["no such model on the hub", "check the name"]),
        ("org/repo/other.gguf", None, ["no such model on the hub"]),
        ("org/repo", None, ["name a file"]),
        ("org/repo", (401, b"", {"X-Error-Code": "GatedRepo"}), ["gated", "accept its terms"]),
        ("org/repo", (403, b""), ["refuses access", "hf auth login"]),
        ("org/repo/small.gguf", (503, b""), ["error 503", "try again later"]),
    ],
)
def test_what_the_hub_does_not_give(hub, name, refusal, words):
    hub.files, hub.refusal = {"small.gguf": b""}, refusal
    info(name).assert_fails(1, name, *words)
    assert hub.requests.count(hub.requests[-1]) < 5, "a user would wait through five retries"


@pytest.mark.parametrize("name", ["moonshine-tiny", "org/repo/small.gguf"])
def test_a_first_run_with_no_network(hub, monkeypatch, name):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        info(name).assert_fails(1, name, "check the network")


def test_a_first_run_offline(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    info("moonshine-tiny").assert_fails(1, "moonshine-tiny", "HF_HUB_OFFLINE is set")


def test_a_download_that_cannot_be_saved(hub, tmp_path):
    hub.files = {"config.json": b"{}"}
    (tmp_path / "hub").write_text("a file")
    info("org/repo").assert_fails(1, "cannot save", "HF_HOME")
