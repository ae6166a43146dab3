"""What is particular to Whisper: its padding, its decoder's keys, and whisper.cpp's files."""

import json
import shutil
import struct

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from reference.corpus import cosines, relative_error
from speechenc.audio.phrases import Phrase
from speechenc.engines.batching.jobs import answers
from speechenc.models.decoding.streams import ClipStreams
from speechenc.models.decoding.transcriber import Clip, Recording
from speechenc.models.registry import CATALOGUE
from speechenc.models.whisper.timestamps import Timestamps
from speechenc.models.whisper.token_times import token_frames
from speechenc.models.whisper.voices import hearing
from speechenc.options import DecodeOptions
from speechenc.store.readers import read_model
from speechenc.store.whisper_bin import is_whisper_bin
from tests.foreign_files import Type, read_gguf, write_whisper_bin
from tests.helpers import layer_of
from tests.test_families import stored

TOKENS = [*(bytes([byte]) for byte in range(256)), b"ab", b" a", b" ab", b"((", b"\xe2\x99"]


@pytest.mark.parametrize("count", [1, 320, 321, 480_000, 480_001, 900_000])
def test_frames_cover_the_audio_and_not_its_padding(checkpoint, count):
    with speechenc.load(checkpoint("whisper")) as model:
        for layer, step in (("features", 160), ("output", 320)):
            result = model.encode(voice_like(count), sample_rate=16000, layer=layer)
            np.testing.assert_allclose(result.times * 16000, np.arange(0, count, step))
            assert len(result.embeddings) == len(result.times)


def test_a_clip_does_not_depend_on_its_batch(checkpoint):
    with speechenc.load(f"{checkpoint('whisper')}:f32") as model:
        encoder, (samples, expected) = model.network.encoder, stored("whisper")
        clips = [encoder.features(each) for each in (voice_like(20000, 1), samples)]
        _, (second,) = model.engine.run("", lambda x: [dict(encoder.forward(x))["output"]], clips)
    assert relative_error(second[: len(expected["output"])], expected["output"]) < 1e-4


def test_a_converted_checkpoint_holds_what_decoding_needs(checkpoint, tmp_path):
    metadata, tensors = read_gguf(speechenc.convert(checkpoint("whisper-v3"), tmp_path / "w.gguf"))
    tokens = metadata["tokenizer.ggml.tokens"]
    for key, name in {
        "decoder_start": "startoftranscript",
        "no_timestamps": "notimestamps",
        "transcribe": "transcribe",
        "translate": "translate",
        "prev_sot": "startofprev",
    }.items():
        assert tokens[metadata[f"stt.whisper.{key}_token_id"]] == f"<|{name}|>"
    assert metadata["general.languages"] == ["en", "zh", "yue"]
    assert metadata["stt.whisper.suppress_tokens"] == [0, 2]
    assert metadata["speechenc.whisper.alignment_heads"] == [0, 1]
    assert tensors["frontend.mel_filterbank"][0].shape == (128, 201)
    assert "dec.blocks.0.cross_attn.k.weight" in tensors


@pytest.mark.parametrize(
    ("name", "size", "end", "translate", "languages"),
    [
        ("whisper", 51864, 50256, 50357, 1),
        ("whisper", 51865, 50257, 50358, 99),
        ("whisper-v3", 51866, 50257, 50359, 100),
    ],
)
def test_whisper_cpp_files(checkpoint, tmp_path, name, size, end, translate, languages):
    path = write_whisper_bin(checkpoint(name), tmp_path / "ggml.bin", TOKENS, size)
    samples, expected = stored(name)
    with speechenc.load(f"{path}:f32") as model:
        assert relative_error(layer_of(model, samples, "output"), expected["output"]) < 1e-4
        file = model.network.file
    tokens = file.metadata["tokenizer.ggml.tokens"].tolist()
    assert len(tokens) == size
    assert tokens[end : end + 3] == ["<|endoftext|>", "<|startoftranscript|>", "<|en|>"]
    assert tokens[translate : translate + 7 : 6] == ["<|translate|>", "<|0.00|>"]
    assert file.metadata["stt.whisper.translate_token_id"] == translate
    assert file.metadata["tokenizer.ggml.merges"].tolist() == ["a b", "Ġ a", "Ġ ab", "( (", "â Ļ"]
    assert len(file.metadata["general.languages"].tolist()) == languages
    assert file.tensors["enc.conv.0.bias"].shape == (64,)


@pytest.mark.parametrize("kind", [Type.F16, Type.Q8_0, Type.Q5_1], ids=lambda kind: kind.name)
def test_quantised_whisper_cpp_files(checkpoint, tmp_path, kind):
    path = write_whisper_bin(checkpoint("whisper"), tmp_path / "ggml.bin", TOKENS, kind=kind)
    samples, expected = stored("whisper")
    with speechenc.load(path) as model:
        assert cosines(layer_of(model, samples, "output"), expected["output"]).mean() > 0.995


def test_a_whisper_cpp_file_cut_anywhere_is_refused(checkpoint, cli, tmp_path):
    path = write_whisper_bin(checkpoint("whisper"), tmp_path / "ggml.bin", TOKENS, kind=Type.Q4_0)
    whole, last = path.read_bytes(), list(read_model(path).tensors.items())[-1]
    between_tensors = len(whole) - last[1].data.nbytes - len(last[0]) - 12 - 4 * len(last[1].shape)
    for size in (3, 47, 50, 9000, 64_400, 70_000, between_tensors, len(whole) - 1):
        (tmp_path / "cut.bin").write_bytes(whole[:size])
        cli("info", "-q", "cut.bin").assert_fails(1, "cut.bin")


def test_other_files_with_the_same_magic_are_not_taken_for_whisper():
    def head(vocabulary, bands):
        return b"lmgg" + struct.pack("<11i", vocabulary, *[4] * 8, bands, 1)

    assert is_whisper_bin(head(51865, 80))
    assert not any(map(is_whisper_bin, [head(10, 80), head(51865, 4), head(51865, 80)[:40]]))


def test_a_glance_sees_only_its_own_frames(checkpoint):
    with speechenc.load(f"{checkpoint('whisper')}:f32") as model:
        transcriber = model.recognizer.transcriber
        network, start = transcriber.network, transcriber.config.start_token
        sources = [model.frames.layers_of(voice_like(9000, n), ("output",))[0] for n in (0, 1)]
        views = [(1, np.arange(1500)), (0, np.arange(3, 20)), (1, np.array([7, 2, 900]))]
        streams = [ClipStreams(transcriber.decoder) for _ in range(5)]
        seen = [*sources, *(sources[n][rows] for n, rows in views)]
        answers([*map(ClipStreams.attend_to, streams, seen, strict=True)])
        glances = [streams[n].glance(start, [rows], network.logits) for n, rows in views]
        found = np.concatenate(answers(glances))
        expected = np.concatenate(answers([each.begin([start]) for each in streams[2:]]))
    assert relative_error(found, expected) < 1e-5 < relative_error(found[:1], expected[2:])


def language_after(last, chances, seconds, forced=None, no_speech=0.05):
    """The language of a clip, and then that of its recording."""
    logits = np.log(np.tile([*chances, no_speech], (2, 1)), dtype=np.float32)
    clip = Clip(None, seconds, Recording(last), [Phrase(0, seconds)])
    return hearing(
        clip, logits, ["en", "de", "la", "hr", "bs"], forced
    ).language, clip.recording.language


def test_only_sure_speech_decides_the_language():
    music, german = [0.3, 0.05, 0.55, 0.05, 0.05], [0.01, 0.96, 0.01, 0.01, 0.01]
    assert language_after(None, music, 20, no_speech=1) == ("la", None)
    assert language_after("de", music, 20, no_speech=1) == ("de", "de")
    assert language_after(None, [0.85, 0.05, 0.04, 0.03, 0.03], 20, no_speech=1e-11)[1] is None
    assert language_after("en", german, 4) == ("de", "de")
    assert language_after("de", [0.8, 0.1, 0.04, 0.03, 0.03], 1) == ("de", "de")
    assert language_after("de", german, 9, forced="en") == ("en", "en")
    assert language_after(None, [0.01, 0.01, 0.01, 0.5, 0.47], 9) == ("hr", "hr")


def test_a_word_does_not_reach_back_over_music():
    keys = np.eye(600, dtype=np.float32)
    spans = token_frames([(300 * keys[[500, 520, 599]], keys)])
    assert 485 <= spans[0][0] <= 500 < spans[0][1] <= spans[1][0] <= 520 < spans[1][1] <= 545


@pytest.mark.parametrize(("leaning", "has_times"), [(0, True), (-14, False)])
def test_a_model_that_has_unlearnt_timestamps_writes_without(leaning, has_times):
    config = CATALOGUE["whisper-base"][1].decoder
    rules, without, tokens = Timestamps(config), config.no_timestamps_token, []
    for _ in range(4):
        logits = np.zeros(config.vocabulary, np.float32)
        logits[without + 1 :], logits[123] = leaning, 9
        rules.adjust(tokens, logits)
        tokens.append(logits.argmax())
    assert tokens == [without + has_times, 123, 123, 123]


@pytest.mark.parametrize("setting", ["chinese", "<|zh|>", "zh", "token"])
def test_a_fine_tune_writes_its_own_language(checkpoint, tmp_path, setting):
    folder = shutil.copytree(checkpoint("whisper-v3"), tmp_path / "tuned")
    settings = json.loads((folder / "generation_config.json").read_text())
    forced = {"forced_decoder_ids": [[1, 7]]}  # The second language of this vocabulary.
    settings |= forced if setting == "token" else {"language": setting}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    with speechenc.load(folder) as tuned, speechenc.load(checkpoint("whisper-v3")) as plain:
        assert tuned.recognizer.validate(DecodeOptions(), None).language == "zh"
        assert tuned.recognizer.validate(DecodeOptions(language="en"), None).language == "en"
        assert plain.recognizer.validate(DecodeOptions(), None).language is None
