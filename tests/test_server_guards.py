"""Who may use the server, what a request can reach, and the limits."""

import io
import os
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import openai
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from reference.checkpoints import voice_like
from speechenc.api import Model
from speechenc.errors import CancelledError
from speechenc.pipeline.frames import FramePipeline
from speechenc.results import Segment, Transcript
from tests.helpers import SAMPLE
from tests.recordings import write_encoded
from tests.serving import (
    AUDIO,
    PATIENCE,
    ROUTES,
    TRANSCRIPTIONS,
    answer,
    assert_refused,
    eventually,
    serving,
    wav,
)

CTC, KEY = "/v1/audio/ctc", "s3cret"


@pytest.fixture(scope="module")
def locked(models):
    with serving(models, api_key=KEY) as address:
        yield address


@pytest.fixture(scope="module")
def limited(models):
    with serving(models, max_upload=1, max_duration=60, max_result=0.1, max_requests=2) as address:
        yield address


@pytest.fixture
def no_work(monkeypatch):
    """A request that reaches a model's network gets a 500."""
    monkeypatch.delattr(FramePipeline, "layers_of")


@pytest.fixture
def endless(monkeypatch):
    """Any model gives one piece, and then works until it is cancelled. Lists the tasks."""
    tasks, piece = [], {"model": "", "duration": 1, "window": None}

    def run(model, audio, task):
        tasks.append(task)
        yield Transcript(**piece, segments=(Segment(0, 1, "Hello."),))
        assert task.cancel.wait(PATIENCE)
        raise CancelledError

    monkeypatch.setattr(Model, "run", run)
    return tasks


def handshake_status(server, **options):
    try:
        with server.socket(**options):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


def test_a_key_guards_all_but_health(locked):
    assert locked.openai(KEY).audio.transcriptions.create(file=AUDIO, model="ctc").text
    with pytest.raises(openai.AuthenticationError, match="API key"):
        locked.openai(KEY[:-1]).models.list()
    for given_key in ([], [f"Basic {KEY}"], [KEY], ["Bearer"], [f"Bearer {KEY}é".encode()]):
        headers = [("Authorization", each) for each in given_key]
        for route in (*ROUTES, "/health/../v1/models", "/v1/models/health"):
            assert_refused(locked.post(route, headers=headers), 401, "invalid_api_key")
    assert handshake_status(locked) == handshake_status(locked, query=f"api_key={KEY}") == 401
    assert handshake_status(locked, additional_headers={"Authorization": f"bearer {KEY}"}) == 101
    eventually(lambda: locked.under_way() == 0)  # The session ends just after its client.


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://127.0.0.1:{port}.site.example"},
        {"Origin": "http://localhost:{port}"},
        {"Referer": "https://site.example/http://127.0.0.1:{port}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_a_page_on_another_origin_is_refused(server, locked, no_work, headers):
    for each in (server, locked):
        sent = {name: value.format(port=each.port) for name, value in headers.items()}
        sent["Authorization"] = f"Bearer {KEY}"
        responses = [
            *(each.post(route, headers=sent) for route in ROUTES),  # A form needs no preflight.
            each.request("POST", CTC, data={"a": "b"}, headers=sent),
            each.request("OPTIONS", CTC, headers=sent | {"Access-Control-Request-Method": "POST"}),
            each.request("GET", "/v1/models", headers=sent),
            each.request("GET", "/health", headers=sent),
        ]
        for response in responses:
            assert_refused(response, 403, "origin_not_allowed")
            assert "access-control-allow-origin" not in response.headers
        assert handshake_status(each, additional_headers=sent) == 403


def test_a_client_may_name_the_server_as_its_origin(server):
    assert handshake_status(server, origin=server.url) == 101
    for host in ("localhost", f"LOCALHOST:{server.port}", "[::1]:9000"):
        assert server.request("GET", "/v1/models", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("name", ["site.example", "127.0.0.1.site.example", "localhost.example"])
def test_a_rebound_name_is_refused(server, locked, no_work, name):
    host = f"{name}:{server.port}"
    page = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert_refused(server.post(headers=page), 403, "host_not_allowed")
    forwarded = {"Host": host, "X-Forwarded-Host": "localhost"}
    assert_refused(server.request("GET", "/v1/models", headers=forwarded), 403, "host_not_allowed")
    with (
        socket.create_connection((server.host, server.port)) as connection,
        pytest.raises(InvalidStatus, match="403"),
        connect(f"ws://{host}/v1/audio/live", sock=connection, origin=page["Origin"]),
    ):
        pass
    assert_refused(locked.post(headers=page), 401, "invalid_api_key")
    proxied = {"Host": host, "Authorization": f"Bearer {KEY}"}
    assert locked.request("GET", "/v1/models", headers=proxied).status_code == 200


@pytest.fixture
def bait(tmp_path, monkeypatch):
    """The path of a recording, and the port of a listener, which must get no connection."""
    monkeypatch.chdir(tmp_path)
    path = write_encoded(tmp_path / "bait.mp3", "mp3", voice_like(16000))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield path, listener.getsockname()[1]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_field_names_a_path_a_url_or_another_model(
    server, bait, small_gguf, no_work, monkeypatch
):
    monkeypatch.delattr(Model, "__init__")
    path, port = bait
    url = f"http://127.0.0.1:{port}/a.mp3"
    for route in ROUTES:
        text = {"text": "a"} if route.endswith("alignments") else {}
        for name in (str(small_gguf), small_gguf.name, url, "random:whisper-tiny", "ctc:q8_0"):
            assert_refused(server.post(route, model=name, **text), 404, "model_not_found")
        for place in (str(path), url, "-"):
            named = server.request("POST", route, files={"file": (None, place)}, data=text)
            assert_refused(named, 400, "missing_required_parameter", "upload")
            empty = server.post(route, b"", name=place, **text)
            assert_refused(empty, 400, "invalid_audio", "empty")
        for field in ("aligner", "vad", "decoder", "output", "url", "device"):
            extra = server.post(route, **{field: str(small_gguf)}, **text)
            assert_refused(extra, 400, "unknown_parameter", field)
    assert handshake_status(server, query=f"model={small_gguf}") == 404
    assert handshake_status(server, query=f"aligner={small_gguf}") == 400
    assert os.listdir() == [path.name]  # noqa: PTH208


PLAYLISTS = {
    "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:1,\n{place}\n#EXT-X-ENDLIST\n",
    "b.m3u8": "#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{place}\n",
    "a.ffconcat": "ffconcat version 1.0\nfile '{place}'\n",
    "a.mpd": '<?xml version="1.0"?><MPD xmlns="urn:mpeg:dash:schema:mpd:2011" type="static" '
    'profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><Period><AdaptationSet '
    'mimeType="audio/mp4"><Representation id="1" bandwidth="1"><BaseURL>{place}</BaseURL>'
    "</Representation></AdaptationSet></Period></MPD>",
    "a.sdp": "v=0\no=- 0 0 IN IP4 127.0.0.1\ns=a\nc=IN IP4 127.0.0.1\nt=0 0\n"
    "m=audio {port} RTP/AVP 0\n",
    "bait.idx": "# VobSub index file, v7\nid: en, index: 0\n",
}


@pytest.mark.parametrize("name", PLAYLISTS)
def test_a_playlist_opens_nothing(server, bait, no_work, name):
    path, port = bait
    urls = [f"file:{path}", f"http://127.0.0.1:{port}/a.mp3", f"tcp://127.0.0.1:{port}"]
    for place in (path, path.name, *urls):
        playlist = PLAYLISTS[name].format(place=place, port=port).encode()
        for padding in (b"", b"\n" * 2**20):  # A large upload is a file on disk.
            response = server.post(CTC, playlist + padding, name=name)
            assert_refused(response, 400, "invalid_audio")


@pytest.mark.parametrize("route", ROUTES[:4])
@pytest.mark.parametrize(
    "audio",
    [
        b"not audio",
        AUDIO[:30],
        wav(0),
        wav()[:-4] + struct.pack("<f", np.nan),
        b"\x89PNG\r\n\x1a\n",
    ],
    ids=["text", "header", "no samples", "nan", "image"],
)
def test_bad_audio(server, route, audio):
    assert_refused(server.post(route, audio, name="a.png"), 400, "invalid_audio", "file: ")


def test_bad_audio_is_refused_before_a_stream_begins(server):
    assert_refused(server.post(audio=b"not audio", stream="true"), 400, "invalid_audio")


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    folder, kinds = tmp_path_factory.mktemp("encoded"), {"m4a": "aac", "webm": "libopus"}
    kinds |= {"mp3": "mp3", "ogg": "libopus", "flac": "flac", "wav": "pcm_s16le"}
    return [
        write_encoded(folder / f"a.{suffix}", codec, voice_like(8000)).read_bytes()
        for suffix, codec in kinds.items()
    ]


def test_the_content_says_what_a_file_is(server, encoded):
    for audio in encoded:
        record = server.post(CTC, audio, name="../../a.png").json()
        assert record["duration"] == pytest.approx(0.5, abs=0.1)


@given(st.integers(0, 5), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=9))
def test_damaged_audio_is_read_or_refused(limited, encoded, kind, changes):
    audio = bytearray(encoded[kind])
    for place, value in changes:
        audio[place] = value
    assert limited.post(CTC, bytes(audio)).status_code in (200, 400, 413)


def test_a_large_upload_is_refused_before_it_is_sent(limited, no_work):
    connection, _ = limited.begin(audio=bytes(2 * 10**6), withheld=2 * 10**6)
    with closing(connection):
        assert_refused(answer(connection), 413, "upload_too_large", "1 MB")
    with pytest.raises(openai.APIStatusError, match="413"):
        limited.openai().audio.transcriptions.create(file=bytes(10**7), model="whisper-1")


def test_an_upload_of_no_stated_length_is_refused_at_the_limit(limited):
    head = b'--a\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    body = iter([head, *[bytes(10**5)] * 11, b"\r\n--a--\r\n"])
    headers = {"Content-Type": "multipart/form-data; boundary=a"}
    response = limited.request("POST", CTC, content=body, headers=headers)
    assert_refused(response, 413, "upload_too_large")


def silence(seconds, stated=None):
    """A FLAC whose header may give another length. 0 stands for none."""
    with soundfile.SoundFile(file := io.BytesIO(), "w", 1000, 1, format="FLAC") as writer:
        writer.write(np.zeros(round(1000 * seconds), np.int16))
    data = bytearray(file.getvalue())
    if stated is not None:
        data[22:26] = struct.pack(">I", 1000 * stated)
    return bytes(data)


@pytest.mark.parametrize("stated", [None, 0, 1])
def test_a_small_upload_that_decodes_to_hours(limited, no_work, stated):
    audio = silence(3 * 3600, stated)
    assert len(audio) < 10**5
    for fields in ({"path": CTC}, {"stream": "true"}):
        assert_refused(limited.post(audio=audio, **fields), 413, "audio_too_long", "60 s")


def test_audio_up_to_the_limit_is_taken(limited):
    assert limited.post(audio=silence(60)).json()["usage"]["seconds"] == 60
    assert_refused(limited.post(audio=silence(60.1)), 413, "audio_too_long")


def test_a_result_that_would_be_too_large(limited):
    fields = {"path": "/v1/audio/embeddings", "audio": silence(60), "model": "ctc"}
    assert_refused(limited.post(**fields), 413, "result_too_large", "0.1 MB")
    assert limited.post(**fields, pool="mean").status_code == 200
    assert_refused(limited.post(CTC, silence(60), response_format="npy"), 413, "result_too_large")


def test_a_full_queue(limited):
    with ExitStack() as stack:
        connection, rest = limited.begin(CTC, withheld=9)
        stack.callback(connection.close)
        stack.enter_context(limited.socket())
        eventually(lambda: limited.under_way() == 2)
        with pytest.raises(openai.RateLimitError) as caught:
            limited.openai().audio.transcriptions.create(file=AUDIO, model="whisper-1")
        assert caught.value.response.headers["retry-after"] == "1"
        assert handshake_status(limited) == 429
        connection.send(rest)
        assert answer(connection).status_code == limited.post(CTC).status_code == 200
    eventually(lambda: limited.under_way() == 0)


def test_as_many_clients_as_the_limit_are_never_refused(limited):
    with ThreadPoolExecutor(2) as pool:
        statuses = pool.map(lambda _: limited.post(CTC, wav(0.1)).status_code, range(30))
    assert set(statuses) == {200}


def test_a_client_that_stalls_loses_its_place_and_holds_up_no_shutdown(models, monkeypatch):
    monkeypatch.setattr(
        "speechenc.server.routes._writer", lambda *_: lambda sink, _: sink.file.write(bytes(2**25))
    )
    with ExitStack() as afterwards, serving(models, idle_timeout=1) as server:
        silent, _ = server.begin(withheld=9)
        deaf, _ = server.begin(CTC)
        afterwards.enter_context(closing(silent))
        assert afterwards.enter_context(deaf.getresponse()).status == 200
        afterwards.enter_context(closing(deaf))
        assert_refused(answer(silent), 408, None, "stalled")
        eventually(lambda: server.under_way() == 0)


@pytest.mark.parametrize("stream", ["false", "true"])
def test_a_client_that_leaves_cancels_its_work(server, endless, caplog, stream):
    connection, _ = server.begin(stream=stream)
    eventually(lambda: endless)
    if stream == "true":
        assert b"Hello." in connection.getresponse().readline()
    assert (endless[0].cancel.is_set(), server.under_way()) == (False, 1)
    connection.close()
    eventually(lambda: server.under_way() == 0)
    assert endless[0].cancel.is_set()
    eventually(lambda: not any("request" in each.name for each in threading.enumerate()))
    assert not caplog.records


def test_a_real_model_stops_for_a_client_that_leaves(server, monkeypatch):
    passes, has_left, layers_of = [], threading.Event(), FramePipeline.layers_of

    def counted(*arguments, **options):
        passes.append(None)
        assert has_left.wait(PATIENCE)
        return layers_of(*arguments, **options)

    monkeypatch.setattr(FramePipeline, "layers_of", counted)
    connection, _ = server.begin(CTC, silence(600))
    eventually(lambda: passes)
    connection.close()
    assert server.under_way() == 1  # By its answer, the server has seen the other close.
    has_left.set()
    eventually(lambda: server.under_way() == 0)
    assert len(passes) <= 2


def test_a_client_that_leaves_while_it_uploads(server, caplog):
    connection, _ = server.begin(withheld=9)
    eventually(lambda: server.under_way() == 1)
    connection.close()
    eventually(lambda: server.under_way() == 0)
    assert not caplog.records


def test_a_short_request_is_answered_beside_many_that_go_on(server, endless, monkeypatch):
    with ExitStack() as stack:
        for _ in range(50):
            stack.callback(server.begin(TRANSCRIPTIONS, wav(0.1))[0].close)
        eventually(lambda: len(endless) == 50)
        monkeypatch.undo()
        assert server.post(CTC, SAMPLE.read_bytes()).status_code == 200
    eventually(lambda: server.under_way() == 0)
