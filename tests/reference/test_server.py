"""A trained model behind the server, on speech whose text is known."""

import json
import re

import pytest
import soundfile

from reference.corpus import data_folder, trained
from tests.helpers import SAMPLE
from tests.serving import loaded, serving

SAID = "the small boat left the harbor just before the rain began"


def plain(text):
    return " ".join(re.findall("[a-z]+", text.lower())).replace("harbour", "harbor")


@pytest.fixture(scope="module")
def server():
    with loaded({"whisper": f"{trained('whisper-base')}:q8_0"}) as models, serving(models) as it:
        yield it


def test_text_and_word_times(server):
    create = server.openai().audio.transcriptions.create
    asked = {"file": SAMPLE.read_bytes(), "model": "whisper-1"}
    kinds = ["segment", "word"]
    result = create(**asked, response_format="verbose_json", timestamp_granularities=kinds)
    assert [plain(each.word) for each in result.words] == SAID.split()
    assert (result.language, -1 < result.segments[0].avg_logprob < 0) == ("english", True)
    assert plain([*create(**asked, stream=True)][-1].text) == SAID


def test_translation(server):
    audio = (data_folder() / "hard-audio" / "ringing-then-spanish.flac").read_bytes()
    assert server.post(audio=audio).json()["languages"][0] == {"code": "es"}
    assert "the" in plain(server.post("/v1/audio/translations", audio).json()["text"]).split()


def test_live_audio(server):
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    with server.socket(f"sample_rate={rate}") as socket:
        socket.send(samples.tobytes())
        socket.send("end")
        assert plain(" ".join(json.loads(line)["text"] for line in socket)) == SAID
