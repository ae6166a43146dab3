"""The server's routes, called by OpenAI's own client, which checks each response's types."""

import io
import json
import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import openai
import pytest
import srt
import webvtt

from reference.corpus import relative_error
from speechenc.api import Model
from speechenc.errors import ModelError
from speechenc.models.decoding.transcriber import ChunkTranscript
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from speechenc.results import Segment, Transcript, Word
from tests import stand_ins
from tests.helpers import SAMPLE, STORED
from tests.serving import AUDIO, assert_refused, loaded, serving, wav

WORDS = (Word("Guten", 0.5, 0.9, 1), Word("Morgen.", 1.0, 1.6, 1), Word("Hello.", 4.0, 5.0, 1))
SEGMENTS = (
    Segment(0.5, 1.6, "Guten Morgen.", WORDS[:2], "de", avg_logprob=-0.25, no_speech_prob=0.125),
    Segment(4.0, 5.0, "Hello.", WORDS[2:], "en"),
)
TEXT = "Guten Morgen. Hello."
FILE = {"file": ("talk.flac", AUDIO), "model": "whisper-1"}


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as client:
        yield client


@pytest.fixture
def script(monkeypatch):
    """Any model gives `script.segments`, a piece for each, and notes its tasks."""

    def run(model, audio, task):
        run.tasks.append(task)
        for number, segment in enumerate(run.segments):
            if isinstance(segment, Exception):
                raise segment
            span = {"start": 2.75 * number, "duration": 2.75, "window": None}
            yield Transcript(model=model.name, **span, segments=(segment,))

    run.tasks, run.segments = [], SEGMENTS
    monkeypatch.setattr(Model, "run", run)
    return run


def test_json_and_text(client, script):
    result = client.audio.transcriptions.create(**FILE)
    assert (result.text, [each.code for each in result.languages]) == (TEXT, ["de", "en"])
    assert (result.usage.type, result.usage.seconds) == ("duration", 6)
    assert client.audio.transcriptions.create(**FILE, response_format="text") == f"{TEXT}\n"


def test_subtitles(client, script):
    cues = list(srt.parse(client.audio.transcriptions.create(**FILE, response_format="srt")))
    shown = [(cue.start.total_seconds(), cue.content) for cue in cues]
    assert shown == [(0.5, "Guten Morgen."), (4, "Hello.")]
    cues = webvtt.from_string(client.audio.transcriptions.create(**FILE, response_format="vtt"))
    shown = [(cue.start, cue.raw_text) for cue in cues]
    assert shown == [("00:00:00.500", "Guten Morgen."), ("00:00:04.000", "Hello.")]
    assert all(task.words for task in script.tasks)


def test_verbose_json(client, script):
    result = client.audio.transcriptions.create(**FILE, response_format="verbose_json")
    assert (result.language, result.duration, result.text) == ("german", 5.5, TEXT)
    assert result.words is None
    assert [(s.id, s.start, s.end) for s in result.segments] == [(0, 0.5, 1.6), (1, 4, 5)]
    assert "".join(segment.text for segment in result.segments) == f" {TEXT}"
    first = result.segments[0]
    assert (first.avg_logprob, first.no_speech_prob) == (-0.25, 0.125)
    assert first.compression_ratio == 13 / len(zlib.compress(b"Guten Morgen."))


@pytest.mark.parametrize("kinds", [["word"], ["segment", "word"]])
def test_word_times(client, script, kinds):
    result = client.audio.transcriptions.create(
        **FILE, response_format="verbose_json", timestamp_granularities=kinds
    )
    timed = [(each.word, each.start, each.end) for each in result.words]
    assert timed == [("Guten", 0.5, 0.9), ("Morgen.", 1, 1.6), ("Hello.", 4, 5)]
    assert (result.segments is not None) == ("segment" in kinds)


@pytest.mark.parametrize("name", ["timestamp_granularities", "timestamp_granularities[0]"])
def test_a_list_as_other_clients_spell_it(server, script, name):
    assert len(server.post(response_format="verbose_json", **{name: "word"}).json()["words"]) == 3


@pytest.mark.parametrize(
    ("texts", "deltas"),
    [(["Yes.", "No\n\ndata: x"], ["Yes.", " No\n\ndata: x"]), (["你好", "再见"], ["你好", "再见"])],
)
def test_a_stream_adds_up_to_its_text(client, script, texts, deltas):
    script.segments = [replace(SEGMENTS[0], text=text) for text in texts]
    *events, done = client.audio.transcriptions.create(**FILE, stream=True)
    assert [(each.type, each.delta) for each in events] == [
        ("transcript.text.delta", delta) for delta in deltas
    ]
    assert (done.type, done.text) == ("transcript.text.done", "".join(deltas))


@pytest.mark.parametrize("fault", [ModelError("/secret/a.gguf has changed"), KeyError("/secret")])
def test_a_fault_of_the_server_goes_to_its_log(client, script, caplog, fault):
    script.segments = [SEGMENTS[0], fault]
    with pytest.raises(openai.InternalServerError) as whole:
        client.audio.transcriptions.create(**FILE)
    stream = client.audio.transcriptions.create(**FILE, stream=True)
    assert next(stream).delta == "Guten Morgen."
    with pytest.raises(openai.APIError) as streamed:
        next(stream)
    for error in (whole.value, streamed.value):
        assert (error.type, "secret" in error.message) == ("server_error", False)
    assert "/secret" in caplog.text


@pytest.mark.filterwarnings("ignore:deprecated")
def test_translations(client, script):
    assert client.audio.translations.create(**FILE, prompt="Hi.", temperature=0.2).text == TEXT
    result = client.audio.translations.create(**FILE, response_format="verbose_json")
    assert (result.language, result.task, len(result.segments)) == ("english", "translate", 2)
    assert [(task.translate, task.prompt) for task in script.tasks] == [(True, "Hi."), (True, None)]


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"language": "de", "extra_body": {"beam": 3}}, {"language": "de", "beam": 3}),
        ({"languages": ["de"]}, {"language": "de"}),
        ({"languages": ["de", "en"], "language": ""}, {"language": None}),
        ({"prompt": "a", "keywords": ["b", "c"]}, {"prompt": "a b, c"}),
        ({"chunking_strategy": "auto", "temperature": 1}, {"translate": False, "words": False}),
        ({"chunking_strategy": {"type": "server_vad", "threshold": 0.5}}, {"vad": None}),
        ({"model": "moonshine", "language": "en"}, {"language": None}),
        ({"language": "en"}, {"language": "en"}),
    ],
)
def test_fields_become_options(client, script, fields, options):
    client.audio.transcriptions.create(**FILE | fields)
    assert {name: getattr(script.tasks[0], name) for name in options} == options


def test_whisper_gets_the_end_of_a_long_prompt(client, models, script):
    client.audio.transcriptions.create(**FILE, prompt=(prompt := "b " * 500 + "a cab"))
    kept, transcriber = script.tasks[0].prompt, models[0].model.recognizer.transcriber
    assert prompt.endswith(kept)
    room = transcriber.config.positions // 2 - 1
    assert room - 2 <= len(transcriber.tokens("", f" {kept.strip()}")) <= room


@pytest.mark.parametrize(
    ("fields", "param", "word"),
    [
        ({"response_format": "diarized_json"}, "response_format", "verbose_json"),
        ({"temperature": 2}, "temperature", "1"),
        ({"temperature": float("nan")}, "temperature", "temperature"),
        ({"include": ["logprobs"]}, "include", "not supported"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities", "verbose_json"),
        ({"timestamp_granularities": ["letter"]}, "timestamp_granularities", "segment"),
        ({"stream": True, "response_format": "srt"}, "stream", "srt"),
        ({"extra_body": {"beam": 17}}, "beam", "16"),
        ({"keywords": ["a" * 6000] * 2}, "prompt", "10000"),
        ({"language": "tlh", "stream": True}, None, "no language 'tlh'"),
        ({"model": "moonshine", "prompt": "a"}, None, "cannot honour prompt"),
        ({"model": "moonshine", "language": "de"}, None, "cannot honour language"),
        ({"model": "ctc", "prompt": "a"}, None, "ctc has no decoder"),
        ({"model": "encoder"}, "model", "whisper:f32, moonshine, ctc"),
    ],
)
def test_wrong_fields(client, fields, param, word):
    with pytest.raises(openai.BadRequestError) as caught:
        client.audio.transcriptions.create(**FILE | fields)
    error = caught.value
    assert (error.type, error.param) == ("invalid_request_error", param)
    assert word in error.body["message"]


def test_wrong_requests(server):
    assert_refused(server.request("GET", "/v1/chat/completions"), 404)
    assert_refused(wrong := server.request("GET", "/v1/audio/ctc"), 405)
    assert wrong.headers["allow"] == "POST"
    assert_refused(server.request("GET", "/docs"), 404)
    for body in ({}, {"json": {"file": "a"}}, {"data": {"model": "ctc"}}, {"content": AUDIO}):
        response = server.request("POST", "/v1/audio/transcriptions", **body)
        assert_refused(response, 400, "missing_required_parameter", "multipart")
    two = server.request("POST", "/v1/audio/ctc", files=[("file", AUDIO)] * 2)
    assert_refused(two, 400, "invalid_value", "one in each")
    assert_refused(server.post("/v1/audio/ctc", response_format="x"), 400, "invalid_value", "npy")
    broken = {"content": b"--a\r\nb", "headers": {"content-type": "multipart/form-data"}}
    assert_refused(server.request("POST", "/v1/audio/ctc", **broken), 400, None, "boundary")


def test_models(client, server):
    listed = {each.id: each.tasks for each in client.models.list()}
    assert list(listed) == ["whisper:f32", "moonshine", "ctc", "encoder"]
    assert (listed["encoder"], len(listed["ctc"])) == (["encode"], 4)
    for name in ("whisper-1", "whisper", "whisper:f32"):
        assert client.models.retrieve(name).id == "whisper:f32"
    with pytest.raises(openai.NotFoundError, match="not loaded"):
        client.models.retrieve("whisper:q8_0")
    assert server.request("GET", "/health").json() == {"status": "ok", "requests": 0}


def test_health_fails_once_a_model_has_been_written_to(small_gguf, tmp_path):
    copy = shutil.copy(small_gguf, tmp_path)
    with loaded({"copy": copy}) as models, serving(models) as server:
        assert server.request("GET", "/health").status_code == 200
        os.utime(copy, (0, 0))
        assert_refused(server.request("GET", "/health"), 500)
        assert_refused(server.post(), 500)


@pytest.mark.parametrize("format", ["text", "srt", "vtt"])
def test_a_response_is_what_the_command_writes(client, cli, checkpoint, format):
    arguments = ["-m", checkpoint("whisper-v3"), "-t", 1, "-f", format.replace("text", "txt")]
    written = cli("transcribe", SAMPLE, *arguments).text
    assert client.audio.transcriptions.create(**FILE, response_format=format) == written
    assert written.removeprefix("WEBVTT").strip()


def test_requests_at_once_get_their_own_results(server, models):
    cases = [
        (wav(1 + seed / 4, seed), options)
        for seed, options in enumerate([{}, {"language": "zh"}, {"beam": 2}, {"prompt": "a"}] * 2)
    ]
    alone = [models[0].model.transcribe(audio, **options).text for audio, options in cases]
    with ThreadPoolExecutor(len(cases)) as pool:
        served = pool.map(lambda case: server.post(audio=case[0], **case[1]).json()["text"], cases)
    assert list(served) == alone
    assert len(set(alone)) > 2


def test_word_times_come_only_from_an_aligner_loaded_at_the_start(
    server, checkpoint, small_gguf, monkeypatch
):
    read = [ChunkTranscript((Segment(0, 1, "a cab"),))]
    monkeypatch.setattr(MoonshineTranscriber, "transcribe", lambda *_, **__: read)
    words = {"response_format": "verbose_json", "timestamp_granularities": "word"}
    with loaded({"moonshine": checkpoint("moonshine")}, small_gguf) as models:
        monkeypatch.delattr(Model, "__init__")
        with serving(models) as aligning:
            timed = aligning.post(audio=wav(), **words).json()["words"]
    assert [each["word"] for each in timed] == ["a", "cab"]
    assert_refused(server.post(model="moonshine", **words), 400, "invalid_value", "--aligner")
    subtitles = server.post(audio=wav(), model="moonshine", response_format="srt").text
    assert [cue.content for cue in srt.parse(subtitles)] == ["a cab"]


@pytest.fixture(scope="module")
def reference():
    """A clip, and each of its layers by transformers."""
    layers = dict(np.load(STORED / "wav2vec2-base" / "expected.npz"))
    return wav(int(layers.pop("samples")) / 16000), layers


@pytest.fixture(scope="module")
def exact(checkpoint):
    with loaded({"exact": f"{checkpoint('wav2vec2-base')}:f32"}) as models, serving(models) as it:
        yield it


def test_embeddings_and_log_probabilities(exact, reference):
    audio, layers = reference

    def array(route, **fields):
        response = exact.post(f"/v1/audio/{route}", audio, response_format="npy", **fields)
        return np.load(io.BytesIO(response.content))

    record = exact.post("/v1/audio/embeddings", audio, layer="1").json()
    assert (record["model"], record["layers"], record["path"]) == ("exact", [1], "file")
    assert relative_error(np.array(record["embeddings"]), layers["1"]) < 1e-4
    assert relative_error(array("embeddings"), layers["output"]) < 1e-4
    means = np.stack([layers["0"].mean(0), layers["1"].mean(0)])
    assert relative_error(array("embeddings", layer="0,1", pool="mean"), means) < 1e-4
    assert array("embeddings", dtype="f16").dtype == np.float16
    assert relative_error(array("ctc"), layers["ctc"]) < 1e-4
    for layer in ("99", "1,1", "/etc"):
        assert_refused(exact.post("/v1/audio/embeddings", layer=layer), 400, "invalid_value")


def test_a_large_result_comes_whole(server, models):
    audio = wav(70)
    response = server.post("/v1/audio/embeddings", audio, model="ctc", layer="all")
    assert int(response.headers["content-length"]) == len(response.content) > 2**21
    expected = models[2].model.encode(audio, layer="all").embeddings
    assert np.array_equal(np.array(response.json()["embeddings"], np.float32), expected)


def test_ctc_goes_to_the_first_model_that_has_a_head(server, cli, small_gguf):
    written = json.loads(cli("ctc", SAMPLE, "-m", small_gguf, "-t", 1, "-f", "json").text)
    record = server.post("/v1/audio/ctc").json()
    assert (record["model"], record["segments"]) == ("ctc", written["segments"])
    assert_refused(server.post("/v1/audio/ctc", model="whisper-1"), 400, "invalid_value", "ctc")


@pytest.fixture(scope="module")
def letters(checkpoint, tmp_path_factory):
    return stand_ins.models(checkpoint, tmp_path_factory.mktemp("models"))["wav2vec2-base-960h"]


@pytest.fixture(scope="module")
def aligning(letters):
    with loaded({"letters": letters}) as models, serving(models) as address:
        yield address


@pytest.mark.parametrize(
    "text",
    ["Good\r\nmorning.", b"Good morning.", "\ufeffGood morning.", "Good morning.".encode("utf-16")],
)
def test_alignment_takes_a_field_or_a_file(aligning, text):
    files = {"file": wav(), "text": text if isinstance(text, bytes) else (None, text)}
    record = aligning.request("POST", "/v1/audio/alignments", files=files).json()
    words = [word for segment in record["segments"] for word in segment["words"]]
    assert [each["word"] for each in words] == ["Good", "morning."]
    assert 0 <= words[0]["start"] < words[1]["start"] < words[1]["end"] <= 1


def test_alignment_retimes_subtitles_and_refuses_what_cannot_be_said(aligning, letters, cli):
    late = "1\r\n00:00:05,000 --> 00:00:06,000\r\nGood morning.\r\n"
    Path("a.wav").write_bytes(wav())
    Path("late.srt").write_bytes(late.encode())
    response = aligning.post("/v1/audio/alignments", wav(), text=late, response_format="srt")
    [cue] = srt.parse(response.text)
    assert response.text == cli("align", "a.wav", "late.srt", "-m", letters, "-f", "srt").text
    assert cue.content == "Good morning."
    too_long = aligning.post("/v1/audio/alignments", wav(), text="word " * 99)
    assert_refused(too_long, 400, "invalid_audio", "cannot be said")
    assert_refused(aligning.post("/v1/audio/alignments"), 400, "missing_required_parameter", "text")
    files = {"file": wav(), "text": "Grüße".encode("cp1252")}
    not_utf8 = aligning.request("POST", "/v1/audio/alignments", files=files)
    assert_refused(not_utf8, 400, "invalid_value", "UTF-8")
    files = {"file": wav(), "text": b"a " * 2**20}
    too_large = aligning.request("POST", "/v1/audio/alignments", files=files)
    assert_refused(too_large, 413, "upload_too_large", "text")
