"""`transcribe` and `align` on small random models: all that does not need the text to be right."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import speechenc
from speechenc.models.decoding.transcriber import ChunkTranscript
from speechenc.models.moonshine.transcriber import MoonshineTranscriber
from speechenc.results import Segment
from tests.foreign_files import read_gguf, write_gguf, write_whisper_bin
from tests.helpers import SAMPLE, write_clip


@pytest.fixture(scope="module")
def moonshine(checkpoint):
    return checkpoint("moonshine")


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_silence_and_faint_noise_give_no_text(cli, moonshine, noise):
    soundfile.write("quiet.wav", np.random.default_rng(0).normal(0, noise, 70 * 16000), 16000)
    record = json.loads(
        cli("transcribe", "quiet.wav", "-m", moonshine, "-f", "json", "--plot", "quiet.png").text
    )
    assert (record["text"], record["segments"], record["duration"]) == ("", [], 70)


@pytest.mark.parametrize("command", ["ctc", "transcribe"])
def test_speech_that_gives_no_text_warns(cli, checkpoint, small_gguf, command):
    metadata, tensors = read_gguf(small_gguf)
    only_blanks = {"ctc.bias": 1000 * np.eye(10, dtype=np.float32)[0]}
    write_gguf("deaf.gguf", metadata, tensors | only_blanks)
    outcome = cli(command, SAMPLE, "-m", "deaf.gguf")
    assert outcome.text.strip() == ""
    assert f"warning: {SAMPLE}: no words were recognised" in outcome.err
    assert "warning" not in cli(command, SAMPLE, "-m", small_gguf).err


@pytest.mark.parametrize(
    ("text", "language"), [("", "de"), ("a cab", "de"), ("a cab", "en"), ("你好。再见", "zh")]
)
def test_a_decoder_warns_only_of_no_text(
    moonshine, small_gguf, monkeypatch, caplog, text, language
):
    def read(_, clips, options):
        clips[0].recording.language = language
        return [ChunkTranscript((Segment(0, 1, text),) if text else ())]

    monkeypatch.setattr(MoonshineTranscriber, "transcribe", read)
    monkeypatch.setattr("speechenc.api.DEFAULT_ALIGNER", small_gguf)
    with speechenc.load(moonshine) as model:
        result = model.transcribe(SAMPLE, duration=1, words=True)
    assert result.text == text
    assert "".join(word.word for word in result.words) == text.replace(" ", "")
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert ["no words" in message for message in warnings] == [False, True] * (not text)


def test_a_model_with_only_a_ctc_head_says_that_it_uses_it(cli, small_gguf):
    outcome = cli("transcribe", SAMPLE, "-m", small_gguf)
    assert outcome.text == cli("ctc", SAMPLE, "-m", small_gguf).text
    assert "using its CTC head" in outcome.err


def test_a_model_with_neither_names_some_that_have(cli, checkpoint):
    outcome = cli("transcribe", SAMPLE, "-q", "-m", checkpoint("hubert"))
    outcome.assert_fails(2, "neither a text decoder nor a CTC head", "whisper-tiny")


@pytest.mark.parametrize(
    "options",
    [
        ["--language", "de"],
        ["--translate"],
        ["--prompt", "Hello"],
        ["--beam", "0"],
        ["--chunk", "31"],
        ["--decoder", "other.gguf"],
    ],
)
def test_what_a_model_cannot_honour_is_wrong_usage(cli, moonshine, small_gguf, options):
    cli("transcribe", SAMPLE, "-q", "-m", moonshine, "-o", "out.txt", *options).assert_fails(2)
    if options[0] != "--chunk":
        cli("transcribe", SAMPLE, "-q", "-m", small_gguf, *options).assert_fails(2)


def test_one_pass_over_more_than_the_decoder_knows_is_refused(moonshine):
    samples = np.tile(soundfile.read(SAMPLE)[0], 12)
    with speechenc.load(moonshine) as model, pytest.raises(speechenc.AudioError, match="30 s"):
        model.transcribe(samples, sample_rate=22050, chunk=0)


def test_align_never_overwrites_its_transcript(cli, small_gguf, tmp_path):
    (tmp_path / "text.txt").write_text("A bad cab.")
    shutil.copy(SAMPLE, "clip.flac")
    cli("align", "clip.flac", "text.txt", "-m", small_gguf, "-o", "text.txt").assert_fails(
        2, "overwrite"
    )
    cli("align", "clip.flac", "-m", small_gguf).assert_fails(2, "transcript")
    assert (tmp_path / "text.txt").read_text() == "A bad cab."


@pytest.mark.parametrize("target", ["Moonshine.forward", "TextDecoder.logits"])
def test_our_own_bug_in_a_running_graph_is_not_blamed_on_the_file(moonshine, monkeypatch, target):
    monkeypatch.setattr(f"speechenc.models.moonshine.network.{target}", lambda *_: [][0])
    with speechenc.load(moonshine) as model, pytest.raises(IndexError):
        model.transcribe(SAMPLE)


@pytest.mark.parametrize("name", ["moonshine", "seamless", "whisper"])
def test_no_number_in_a_decoders_settings_gives_a_traceback(cli, checkpoint, name):
    source = checkpoint(name)
    if name == "whisper":
        source = write_whisper_bin(source, Path("whisper.bin"), [bytes([n]) for n in range(256)])
    metadata, tensors = read_gguf(speechenc.convert(source, "whole.gguf", "f32"))
    write_clip("clip.wav", 0.3)
    options = {"moonshine": [], "seamless": ["-l", "en"], "whisper": ["--words"]}[name]
    keys = [key for key in metadata if re.search("token|decoder|alignment", key)]
    statuses = set()
    for number, key in enumerate(keys):
        if np.asarray(metadata[key]).dtype.kind == "i" and not key.startswith("tokenizer.ggml.tok"):
            huge = (np.asarray(metadata[key]) + 100_000).tolist()
            path = write_gguf(f"{number}.gguf", metadata | {key: huge}, tensors)
            statuses.add(cli("transcribe", "clip.wav", "-q", "-m", path, *options).status)
    assert statuses == {0, 1}
