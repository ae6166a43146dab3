"""Inkling's towers against transformers and the files of llama.cpp's converter."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import speechenc
from reference.checkpoints import voice_like
from reference.corpus import COSINE, cosines, data_folder, read, relative_error
from reference.families.inkling import Model
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import setting
from tests.helpers import layer_of
from tests.reference.towers import assert_matches, assert_packs, both_kernels

FOLDER, JFK = data_folder() / "fixtures/inkling", data_folder() / "fixtures/jfk.wav"
PICTURE = FOLDER / "image.png"


def mmproj(kind):
    return FOLDER / f"llama-cpp-mmproj-{kind.upper()}.gguf"


def results(name):
    """Each output in the fixtures: its name, ours and theirs."""
    expected = dict(np.load(FOLDER / "expected.npz"))
    with speechenc.load(name) as model:
        for case, count in (("", None), ("cut_", expected["cut_samples"])):
            for layer, key in (("features", "features"), ("output", "encoder_output")):
                yield case + key, layer_of(model, read(JFK)[:count], layer), expected[case + key]
        patches = expected["pixel_values"][:, 0].reshape(6, -1)
        yield "pixel_values", model.encode(PICTURE, layer="features").embeddings, patches
        yield "vision_output", model.encode(PICTURE).embeddings, expected["vision_output"]


def assert_exact(name):
    for key, found, expected in results(name):
        assert relative_error(found, expected) < 1e-4, key


@both_kernels
@pytest.mark.parametrize("name", [mmproj("f32"), f"{mmproj('bf16')}:f32", FOLDER / "hf:f32"])
def test_files_from_upstream_at_f32(monkeypatch, kernels, name):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    assert_exact(name)


@pytest.mark.parametrize("kind", ["bf16", "q8_0"])
def test_files_from_upstream_as_stored(kind):
    for key, found, expected in results(mmproj(kind)):
        assert cosines(found, expected).mean() > COSINE[kind], key


def test_a_checkpoint_with_the_names_of_transformers_modules(tmp_path):
    reference = Model(FOLDER / "hf")
    towers = {"audio_tower": reference.audio, "vision_tower": reference.image_tower()}
    weights = {
        f"model.{name}.{key}": tensor.numpy()
        for name, tower in towers.items()
        for key, tensor in tower.state_dict().items()
    }
    save_file(weights, tmp_path / "model.safetensors")
    shutil.copy(FOLDER / "hf/config.json", tmp_path)
    assert_exact(f"{tmp_path}:f32")


def test_convert_writes_what_llama_cpps_converter_does(tmp_path):
    ours = read_gguf(speechenc.convert(FOLDER / "hf", tmp_path / "mmproj.gguf", "f32"))
    theirs = read_gguf(mmproj("f32"))
    np.testing.assert_equal(
        *({name: each.floats() for name, each in file.tensors.items()} for file in (ours, theirs))
    )
    for key in theirs.metadata:
        if key.startswith("clip.") or key in ("general.type", "general.architecture"):
            assert setting(ours, key) == setting(theirs, key), key


@pytest.fixture(scope="module")
def small(checkpoint):
    return checkpoint("inkling"), Model(checkpoint("inkling"))


@both_kernels
def test_every_layer_around_each_hop(small, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    counts = [1, *(edge + step for edge in (800, 1600, 16000) for step in (-1, 0, 1))]
    assert_matches(*small, [voice_like(count, count) for count in counts])


@pytest.mark.parametrize("gain", [0, 1e-6, 1e-4, 300])
def test_silence_and_levels_beyond_the_range(small, gain):
    assert_matches(*small, [gain * voice_like(4000)])


@both_kernels
def test_a_packed_batch(small, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    assert_packs(*small, [voice_like(count, count) for count in (16001, 1, 800, 4321)])


@both_kernels
def test_the_image_tower(small, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    folder, reference = small
    expected = reference.image_rows(np.load(FOLDER / "expected.npz")["pixel_values"])
    with speechenc.load(f"{folder}:f32", device="cpu") as model:
        assert relative_error(model.encode(PICTURE).embeddings, expected) < 1e-4


def test_a_random_published_size(empty_cache):
    with speechenc.load("random:inkling-small") as model:
        audio, image = layer_of(model, voice_like(8000), "output"), model.encode(PICTURE).embeddings
    assert (audio.shape, image.shape) == ((10, 4096), (6, 4096))
    assert min(audio.std(0).min(), image.std(0).min()) > 0
