"""The WebSocket for live PCM."""

import json
import threading

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from reference.checkpoints import voice_like
from speechenc.api import Model
from speechenc.errors import CancelledError
from tests.serving import PATIENCE, eventually, lines, serving

LAST_WORD = 0.1
"""A line ends with its last word, and a random head finds letters in nearly every frame."""
PAUSE = np.zeros(2 * 16000, np.float32)
SPEECH = np.concatenate([voice_like(24000, 1), PAUSE, voice_like(16000, 2)])
PCM = (SPEECH * 32767).astype("<i2")


@pytest.fixture
def heard(monkeypatch):
    """The chunks that reach the model, which then runs as usual."""
    chunks, run = [], Model.run

    def noting(model, audio, task):
        return run(model, (chunks.append(chunk) or chunk for chunk in audio), task)

    monkeypatch.setattr(Model, "run", noting)
    return chunks


def send(socket, data, size=3200):
    for start in range(0, len(data), size):
        socket.send(data[start : start + size])


def test_text_comes_at_a_pause_before_the_audio_ends(server):
    with server.socket("model=ctc") as socket:
        send(socket, PCM[:56000].tobytes())
        first = json.loads(socket.recv(PATIENCE))
        send(socket, PCM[56000:].tobytes())
        socket.send("end")
        *_, last = lines(socket)
    assert (first["model"], first["final"], socket.close_code) == ("ctc", True, 1000)
    assert first["text"] and first["segments"][0]["start"] < 1.5
    assert last["start"] + last["duration"] == pytest.approx(4.5, abs=LAST_WORD)


def test_partial_text_comes_while_someone_speaks(server):
    with server.socket("model=ctc&partial=true") as socket:
        send(socket, PCM[:24000].tobytes())
        assert json.loads(socket.recv(PATIENCE))["final"] is False
        socket.send("end")
        assert lines(socket)[-1]["final"] is True


@pytest.mark.parametrize(
    ("query", "samples"),
    [
        ("", PCM[:8000, None]),
        ("encoding=f32le&channels=2&sample_rate=8000", SPEECH[:8000].reshape(-1, 2)),
    ],
)
def test_messages_may_end_within_a_sample(server, heard, query, samples):
    with server.socket(f"model=ctc&{query}") as socket:
        send(socket, samples.tobytes(), 1001)
        socket.send(b"")
        socket.send("end")
        *_, last = lines(socket)
    assert np.array_equal(np.concatenate(heard), samples)
    assert last["start"] + last["duration"] == pytest.approx(0.5, abs=LAST_WORD)


@pytest.mark.parametrize(
    ("query", "word"),
    [
        ("sample_rate=1", "rate"),
        ("encoding=mp3", "s16le"),
        ("language=tlh", "no language"),
        ("model=moonshine&words=true", "--aligner"),
        ("model=encoder", "cannot run"),
    ],
)
def test_wrong_options_refuse_the_handshake(server, query, word):
    with pytest.raises(InvalidStatus, match="400") as caught, server.socket(query):
        pass
    assert word in json.loads(caught.value.response.body)["error"]["message"]


@pytest.mark.parametrize(
    ("message", "word"),
    [("hello", "binary"), (np.full(99, np.nan, "<f4").tobytes(), "NaN")],
    ids=["text", "nan"],
)
def test_a_wrong_message_ends_the_session(server, message, word):
    with server.socket("model=ctc&encoding=f32le") as socket:
        socket.send(message)
        [line] = lines(socket)
    assert (word in line["error"]["message"], socket.close_code) == (True, 4400)


def test_a_session_without_audio_and_a_message_that_is_too_large(server):
    for message, code in [("end", 1000), (bytes(2**20 + 1), 1009)]:
        with server.socket() as socket:
            socket.send(message)
            assert (lines(socket), socket.close_code) == ([], code)


@pytest.mark.parametrize(
    ("limit", "code"), [({"max_duration": 1}, 4413), ({"idle_timeout": 1}, 4408)]
)
def test_a_limit_ends_a_session_after_its_text(models, limit, code):
    with serving(models, **limit) as server, server.socket("model=ctc") as socket:
        socket.send(PCM[: 16000 + (code == 4413)].tobytes())
        *_, last, error = lines(socket)
    assert last["text"] and last["start"] + last["duration"] == pytest.approx(1, abs=LAST_WORD)
    assert ("1 s" in error["error"]["message"], socket.close_code) == (True, code)


def test_a_client_that_leaves_cancels_its_work(server, monkeypatch, caplog):
    has_begun, outcomes = threading.Event(), []

    def run(model, audio, task):
        has_begun.set()
        outcomes.append((len(list(audio)), task.cancel.is_set()))
        yield from ()
        raise CancelledError

    monkeypatch.setattr(Model, "run", run)
    with server.socket() as socket:
        socket.send(bytes(2))
        assert has_begun.wait(PATIENCE)
    eventually(lambda: server.under_way() == 0)
    assert (outcomes, caplog.records) == ([(1, True)], [])


def test_a_server_that_ends_sends_the_last_words(models, heard):
    with serving(models) as server, server.socket("model=ctc") as socket:
        socket.send(PCM[:16000].tobytes())
        eventually(lambda: heard)
        server.server.should_exit = True
        assert lines(socket)[-1]["text"]
    assert socket.close_code == 1001
