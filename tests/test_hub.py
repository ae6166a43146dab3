"""Downloads, by the hub's real client from a stand-in on this machine."""

import hashlib
import json
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.foreign_files import shard
from tests.helpers import in_subprocess

COMMIT = "1" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requests.append(path)
        name = path.rpartition("/")[2]
        if self.server.refusal:
            self.reply(*self.server.refusal)
        elif "/org/repo" not in path:
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(x), "oid": hashlib.sha1(x).hexdigest()}
                for n, x in files.items()
            ]
            self.reply(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            self.reply(200, json.dumps(dict(id="org/repo", sha=COMMIT, siblings=siblings)).encode())
        elif name in files:
            self.reply(200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest()})
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for header in {
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
            **dict(headers),
        }.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch, empty_cache):
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.refusal = {}, [], None
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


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
    (tmp_path / "hub").write_text("a file")
    info("org/repo").assert_fails(1, "cannot save", "HF_HOME")
