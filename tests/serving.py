"""A server on a free port of 127.0.0.1, in this process, and clients for it."""

import http.client
import io
import json
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx
import openai
import pytest
import soundfile
from websockets.sync.client import connect

import speechenc
from reference.checkpoints import voice_like
from speechenc.server.app import create_app
from speechenc.server.run import Server, listen
from speechenc.server.served import ServedModel
from speechenc.server.settings import ServeOptions
from tests.helpers import SAMPLE

AUDIO = SAMPLE.read_bytes()
TRANSCRIPTIONS = "/v1/audio/transcriptions"
ROUTES = [
    f"/v1/audio/{name}"
    for name in ("transcriptions", "translations", "embeddings", "ctc", "alignments")
]
PATIENCE = 60


def wav(seconds=1.0, seed=0):
    file = io.BytesIO()
    soundfile.write(file, voice_like(round(seconds * 16000), seed), 16000, "FLOAT", format="WAV")
    return file.getvalue()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_refused(response, status, code=None, *words):
    """The status, in OpenAI's shape."""
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["code"] == code
    assert all(word in error["message"] for word in words), error


@dataclass
class Address:
    port: int
    host: str = "127.0.0.1"

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def openai(self, key="unused"):
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=False),
            _strict_response_validation=True,
        )

    def request(self, method, path, **options):
        settings = {"trust_env": False, "verify": False, "timeout": PATIENCE}  # There is no TLS.
        return httpx.request(method, self.url + path, **settings, **options)

    def post(self, path=TRANSCRIPTIONS, audio=AUDIO, headers=None, name="a.wav", **fields):
        return self.request(
            "POST", path, files={"file": (name, audio)}, data=fields, headers=headers
        )

    def socket(self, query="", **options):
        return connect(f"ws://{self.host}:{self.port}/v1/audio/live?{query}", proxy=None, **options)

    def begin(self, path=TRANSCRIPTIONS, audio=AUDIO, withheld=0, **fields):
        """A connection on which a request has been sent but for its last bytes, and those."""
        request = httpx.Request("POST", self.url, files={"file": audio}, data=fields)
        body = request.read()
        connection = http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)
        connection.request("POST", path, body[: len(body) - withheld], dict(request.headers))
        return connection, body[len(body) - withheld :]

    def under_way(self):
        return self.request("GET", "/health").json()["requests"]


def answer(connection):
    response = connection.getresponse()
    return httpx.Response(response.status, content=response.read())


def lines(socket):
    """All that a WebSocket still sends, however it closes."""
    received = []
    with pytest.raises(Exception, match="received"):
        while True:
            received.append(json.loads(socket.recv(PATIENCE)))
    return received


@contextmanager
def serving(models, **settings):
    options = ServeOptions(port=0, **settings)
    server = Server(create_app(models, options))
    with listen(options) as listener:
        address = Address(listener.getsockname()[1], options.host)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started)
        address.server = server
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join(PATIENCE)
            assert not thread.is_alive()


@contextmanager
def loaded(paths, aligner=None):
    """By id."""
    with ExitStack() as stack:
        yield [
            ServedModel(id, stack.enter_context(speechenc.load(path, threads=1)), aligner)
            for id, path in paths.items()
        ]


def small_models(checkpoint, small_gguf):
    paths = {"whisper:f32": checkpoint("whisper-v3"), "moonshine": checkpoint("moonshine")}
    return loaded(paths | {"ctc": small_gguf, "encoder": checkpoint("hubert")})
