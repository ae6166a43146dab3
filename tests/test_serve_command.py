"""`speechenc serve` as a process: its address, its key and its signals."""

import re
import signal
import socket
import subprocess
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from speechenc.errors import UsageError
from speechenc.server.run import Server
from speechenc.server.served import model_ids
from speechenc.server.settings import KEY_VARIABLE, ServeOptions, read_api_key
from tests.helpers import COMMAND
from tests.serving import PATIENCE, Address, answer, assert_refused, eventually, wav
from tests.systems import INTERRUPTIBLE, interrupt, needs_unix

CTC = "/v1/audio/ctc"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)


@contextmanager
def started(*arguments):
    command = [*COMMAND, "serve", "--port", "0", "-t", "1", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **INTERRUPTIBLE) as process:
        try:
            ready = (re.match(r"serving .* at http://(.*):(\d+)/v1", x) for x in process.stderr)
            host, port = next(filter(None, ready)).groups()
            yield process, Address(int(port), host)
        finally:
            process.kill()


def is_closed(address):
    with suppress(ConnectionError), socket.create_connection((address.host, address.port)):
        return False
    return True


@pytest.mark.parametrize(
    "end", [interrupt, pytest.param(subprocess.Popen.terminate, marks=needs_unix("SIGTERM"))]
)
def test_a_signal_finishes_what_is_under_way(small_gguf, end):
    with started("-m", small_gguf) as (process, server):
        assert server.host == "127.0.0.1"
        uploading, rest = server.begin(CTC, withheld=9)
        running, _ = server.begin(audio=wav(120), stream="true")
        with closing(uploading), closing(running):
            events = running.getresponse()
            end(process)
            eventually(lambda: is_closed(server))
            uploading.send(rest)
            assert answer(uploading).json()["model"] == small_gguf.name
            assert events.read().endswith(b"data: [DONE]\n\n")
        assert process.wait(PATIENCE) == 0
        log = process.stderr.read()
    assert '"POST /v1/audio/ctc HTTP/1.1" 200' in log
    assert "Traceback" not in log


def test_another_address_with_a_key_and_a_second_signal(small_gguf, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "s3cret")
    with started("-m", small_gguf, "--host", "127.0.0.2") as (process, server):
        assert server.host == "127.0.0.2"
        assert_refused(server.post(CTC), 401, "invalid_api_key")
        assert server.openai("s3cret").models.retrieve("whisper-1").id == small_gguf.name
        with socket.create_connection((server.host, server.port)) as stalled:
            head = "POST /v1/audio/ctc HTTP/1.1\nHost: a\nAuthorization: Bearer s3cret\n"
            form = "Content-Type: multipart/form-data; boundary=a\nContent-Length: 9\n\n"
            stalled.sendall((head + form).replace("\n", "\r\n").encode())
            eventually(lambda: server.under_way() == 1)
            interrupt(process)
            eventually(lambda: is_closed(server))
            interrupt(process)
            assert process.wait(PATIENCE) == 130
        assert not re.search("Traceback|s3cret", process.stderr.read())


def test_the_command_gives_its_signals_back(cli, small_gguf, monkeypatch):
    async def until_told(server):
        signal.raise_signal(signal.SIGTERM)
        assert server.should_exit

    monkeypatch.setattr(Server, "main_loop", until_told)
    monkeypatch.setattr("speechenc.server.run.gc.freeze", lambda: None)
    monkeypatch.setattr("speechenc.server.run.gc.set_threshold", lambda _: None)
    before = signal.getsignal(signal.SIGTERM)
    done = cli("serve", "-m", small_gguf, "--port", 0)
    assert (done.status, signal.getsignal(signal.SIGTERM)) == (0, before)
    assert f"serving {small_gguf.name} at http://127.0.0.1:" in done.err
    assert cli("serve", "-m", small_gguf, "--port", 0, "-q").err == ""


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "localhost.example"])
def test_another_address_needs_a_key(host):
    with pytest.raises(UsageError, match=KEY_VARIABLE):
        ServeOptions(host=host)
    assert "s3cret" not in repr(ServeOptions(host=host, api_key="s3cret"))


@pytest.mark.parametrize(
    ("arguments", "status", "word"),
    [
        ("--host 127.0.0.2", 2, "API key"),
        ("--api-key-file missing", 1, "missing"),
        ("--api-key-file empty", 2, "empty: an API key"),
        ("--port 65536", 2, "port"),
        ("--max-upload 0", 2, "--max-upload"),
        ("--max-duration nan", 2, "--max-duration"),
        ("-m nothing", 2, "two models"),
        ("--port 0", 1, "no such file or model"),
    ],
)
def test_wrong_usage(cli, monkeypatch, arguments, status, word):
    monkeypatch.setenv(KEY_VARIABLE, "")
    Path("empty").write_text("\n")
    cli("serve", "-m", "nothing", *arguments.split()).assert_fails(status, word)


def test_a_port_in_use_is_found_before_a_model_loads(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        cli("serve", "-m", "nothing", "--port", port).assert_fails(1, port, "in use")


def test_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setattr("speechenc.extras.find_spec", lambda name: name != "websockets")
    cli("serve", "-m", "nothing").assert_fails(2, "speechenc[serve]")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_wins_over_the_environment(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv(KEY_VARIABLE, " other ")
    (file := tmp_path / "key").write_bytes("s3cret\r\n".encode(encoding))
    assert (read_api_key(file), read_api_key(None)) == ("s3cret", "other")
    file.write_bytes("s3cret\nmore".encode(encoding))
    with pytest.raises(UsageError, match="one word") as caught:
        read_api_key(file)
    assert "s3cret" not in str(caught.value)


def test_ids_hold_no_folder_of_this_machine(small_gguf):
    names = [f"{small_gguf}:q8_0", f"{small_gguf.parent}/", "org/repo:f16", "whisper-base"]
    assert model_ids(names) == ["small.gguf:q8_0", small_gguf.parent.name, *names[2:]]
