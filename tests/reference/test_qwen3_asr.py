"""Qwen3-ASR against transformers, upstream converters' files, and transcribe.cpp."""

import shutil

import numpy as np
import pytest
import soundfile
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

import speechenc
from reference.checkpoints import voice_like
from reference.corpus import COSINE, cosines, data_folder, read, relative_error
from reference.families.qwen3_asr import Model, save_small
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import setting
from speechenc.store.vocabulary import TOKEN_TYPES, TOKENS
from tests.helpers import layer_of
from tests.reference.helpers import transcribe_cpp_text
from tests.reference.towers import assert_matches, assert_packs, both_kernels

FOLDER, JFK = data_folder() / "fixtures/qwen3-asr", data_folder() / "fixtures/jfk.wav"
TRANSCRIBE_CPP = "transcribe-cpp-BF16.gguf"
AS_STORED = {
    TRANSCRIBE_CPP: "bf16",
    "qwenasr-BF16.gguf": "bf16",
    "crispasr-F16.gguf": "f16",
    "llama-cpp-mmproj-F32.gguf": "f16",  # Its convolutions are.
    "llama-cpp-mmproj-Q8_0.gguf": "q8_0",
}
_LAYERS = {
    "features": "features",
    "0": "conv_output",
    "encoder": "encoder_output",
    "output": "projector_output",
}


def results(name):
    """Each array of the encoder in the fixtures: its name, ours and theirs."""
    expected = dict(np.load(FOLDER / "expected.npz"))
    for case, attention, count, layers in (
        ("", "windowed", None, _LAYERS),
        ("cut_", "windowed", expected["cut_samples"], ["features", "encoder", "output"]),
        ("unwindowed_", "full", None, ["encoder", "output"]),
    ):
        with speechenc.load(FOLDER / name, attention=attention) as model:
            for layer in layers:
                key = case + _LAYERS[layer]
                values = expected[key].T if layer == "features" else expected[key]
                yield key, layer_of(model, read(JFK)[:count], layer), values


@pytest.mark.parametrize("name", [*list(AS_STORED)[:-1], "hf", "hf-transformers"])
def test_files_from_upstream_converters_at_f32(name):
    for key, found, expected in results(f"{name}:f32"):
        assert relative_error(found, expected) < 1e-4, key


@pytest.mark.parametrize("name", AS_STORED)
def test_files_from_upstream_converters_as_stored(name):
    for key, found, expected in results(name):
        assert cosines(found, expected).mean() > COSINE[AS_STORED[name]], key


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A checkpoint with the published windows of 8 s, and its reference."""
    folder = tmp_path_factory.mktemp("qwen3-asr")
    save_small(folder)
    return folder, Model(folder)


@both_kernels
def test_every_layer_around_each_boundary(small, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    edges = (96, 100, 108, 200, 800, 1600)
    frames = {edge + step for edge in edges for step in (-1, 0, 1)} | set(range(102, 107))
    counts = [1, 7999, 8000, 8001, 16159, *(160 * count for count in sorted(frames))]
    assert_matches(*small, [np.zeros(9000, np.float32), *(voice_like(n, n) for n in counts)])


@both_kernels
def test_a_packed_batch(small, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    assert_packs(*small, [voice_like(160 * n, n) for n in (801, 7, 100, 97, 850)])


def test_windowed_audio_keeps_the_frames_and_times_of_one_pass(small):
    folder, reference = small
    samples = voice_like(16000 * 85 + 999)
    expected = reference.layers(samples)["output"]
    with speechenc.load(f"{folder}:f32") as model:
        result = model.encode(samples, sample_rate=16000)
    assert result.window
    assert relative_error(result.embeddings, expected) < 1e-4
    seconds, steps = np.divmod(np.arange(len(expected)), 13)
    np.testing.assert_allclose(result.times, seconds + 0.08 * steps)


def test_convert_writes_what_transcribe_cpps_converter_does(tmp_path):
    ours = read_gguf(speechenc.convert(FOLDER / "hf", tmp_path / "qwen.gguf", "f32"))
    theirs = read_gguf(FOLDER / TRANSCRIBE_CPP)
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, stored in theirs.tensors.items():
        assert relative_error(ours.tensors[name].floats(), stored.floats()) < 1e-5, name
    for key in theirs.metadata.keys() - {TOKEN_TYPES}:
        if key == "general.languages" or not key.startswith("general."):
            assert setting(ours, key) == setting(theirs, key), key
    # From here on come that token and the fillers, which their converter calls normal ones.
    last = setting(theirs, TOKENS).index("<asr_text>")
    assert setting(ours, TOKEN_TYPES)[:last] == setting(theirs, TOKEN_TYPES)[:last]


def test_transcribe_cpp_reads_the_same_from_our_file_and_its_own(tmp_path):
    """On this much of the clip, the random text ends and has no close race between tokens."""
    soundfile.write(tmp_path / "clip.wav", read(JFK)[: 8 * 16000], 16000)
    paths = speechenc.convert(FOLDER / "hf", tmp_path / "qwen.gguf"), FOLDER / TRANSCRIBE_CPP
    ours, theirs = (transcribe_cpp_text(path, tmp_path / "clip.wav") for path in paths)
    assert ours == theirs != ""


def recite(folder, tokens):
    """Rewire the language model, so that each of these tokens is followed by the next."""
    weights, count = load_file(folder / "model.safetensors"), len(tokens)
    decoder = {
        name.removeprefix("model.language_model."): tensor.fill_(tensor.ndim == 1)
        for name, tensor in weights.items()
        if "language_model" in name
    }
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    decoder["embed_tokens.weight"][[*map(tokenizer.token_to_id, tokens)], range(count)] = 1
    for name, shift in (("gate", 0), ("up", 0), ("down", 1)):
        decoder[f"layers.0.mlp.{name}_proj.weight"][range(shift, count + shift), range(count)] = 1
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q8_0"])
def test_transcribe_cpp_runs_what_convert_writes(tmp_path, kind):
    folder = tmp_path / "reciting"
    folder.mkdir()
    for path in (FOLDER / "hf-transformers").iterdir():
        shutil.copyfile(path, folder / path.name)
    recite(folder, ["Ċ", "language", "ĠFrench", "<asr_text>", "o", "u", "i", "<|im_end|>"])
    path = speechenc.convert(folder, tmp_path / "qwen.gguf", kind)
    assert transcribe_cpp_text(path, JFK) == "oui"


def test_the_benchmarks_language_model_ends_at_once(small, tmp_path):
    assert transcribe_cpp_text(speechenc.convert(small[0], tmp_path / "qwen.gguf"), JFK) == ""


def test_a_random_published_size(empty_cache):
    with speechenc.load("random:qwen3-asr-0.6b:q8_0") as model:
        result = layer_of(model, voice_like(20000), "output")
    assert result.shape == (17, 1024)
    assert result.std(0).min() > 0
