"""Whisper against transformers, and the files that we write in transcribe.cpp."""

import json

import numpy as np
import pytest
from transformers.convert_slow_tokenizer import bytes_to_unicode

import speechenc
from reference import load_reference
from reference.checkpoints import voice_like
from reference.corpus import data_folder, relative_error, trained
from speechenc.store.model_file import setting
from speechenc.store.readers import read_model
from tests.foreign_files import Type, write_whisper_bin
from tests.helpers import layer_of
from tests.reference.helpers import transcribe_cpp_text


@pytest.mark.parametrize("name", ["whisper", "whisper-v3"])
def test_random_weights_at_each_boundary(checkpoint, name):
    reference = load_reference(checkpoint(name))
    with speechenc.load(f"{checkpoint(name)}:f32") as model:
        for count in (1, 319, 320, 321, 479_199, 479_201, 479_999, 480_000):
            samples = voice_like(count)
            padded = model.network.encoder.features(samples)
            assert relative_error(padded, reference.features(samples)[0].T.numpy()) < 1e-4
            for layer, values in reference.layers(samples).items():
                assert relative_error(layer_of(model, samples, layer), values) < 1e-4, layer


def assert_transcribes(path):
    text = transcribe_cpp_text(path, data_folder() / "fixtures/jfk.wav")
    assert text.lower().replace(",", "").replace(".", "").strip() == (
        "and so my fellow americans ask not what your country can do for you "
        "ask what you can do for your country"
    )


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q4_k"])
def test_transcribe_cpp_runs_what_convert_writes(tmp_path, kind):
    assert_transcribes(speechenc.convert(trained("whisper-tiny"), tmp_path / "tiny.gguf", kind))


def test_a_whisper_cpp_file_converts_to_what_its_checkpoint_does(tmp_path):
    folder, byte_of = trained("whisper-tiny"), {v: k for k, v in bytes_to_unicode().items()}
    numbers = json.loads((folder / "vocab.json").read_text())
    tokens = [bytes(map(byte_of.get, token)) for token in sorted(numbers, key=numbers.get)[:50257]]
    path = write_whisper_bin(folder, tmp_path / "ggml-tiny.bin", tokens, kind=Type.F16)
    ours = read_model(speechenc.convert(path, tmp_path / "from-bin.gguf"))
    expected = read_model(speechenc.convert(folder, tmp_path / "from-checkpoint.gguf"))
    assert ours.tensors.keys() == expected.tensors.keys()
    for name, tensor in expected.tensors.items():
        assert np.array_equal(ours.tensors[name].floats(), tensor.floats()), name
    for key in expected.metadata.keys() - {"general.name", "speechenc.whisper.alignment_heads"}:
        value = setting(expected, key)
        if key == "tokenizer.ggml.tokens":  # The checkpoints before v3 have an older name for it.
            value[50362] = "<|nospeech|>"
        is_same = setting(ours, key) == value
        assert is_same, key
    assert_transcribes(ours.path)
