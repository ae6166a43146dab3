"""Every family against the stored outputs of transformers, which `python -m reference` writes."""

import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from reference.corpus import COSINE, cosines, relative_error
from speechenc.engines.kernels.instruction_sets import usable_instruction_sets
from speechenc.models.registry import CATALOGUE
from tests.helpers import SMALL_MODELS, STORED, layer_of

FASTEST_AND_STOCK = [*(isa.name for isa in usable_instruction_sets()[:1]), "stock"]

every_model = pytest.mark.parametrize("name", SMALL_MODELS)


def stored(name):
    expected = dict(np.load(STORED / name / "expected.npz"))
    return voice_like(int(expected.pop("samples"))), expected


@pytest.fixture(params=FASTEST_AND_STOCK)
def kernels(request, monkeypatch):
    monkeypatch.setenv("SPEECHENC_KERNELS", request.param)
    return request.param


@every_model
def test_every_layer_at_f32(checkpoint, kernels, name):
    samples, expected = stored(name)
    with speechenc.load(f"{checkpoint(name)}:f32", device="cpu") as model:
        assert model.engine.path == kernels
        for layer, values in expected.items():
            assert relative_error(layer_of(model, samples, layer), values) < 1e-4, layer


@every_model
@pytest.mark.parametrize("kind", COSINE)
def test_output_at_smaller_types(checkpoint, kernels, name, kind):
    samples, expected = stored(name)
    with speechenc.load(f"{checkpoint(name)}:{kind}", device="cpu") as model:
        assert cosines(layer_of(model, samples, "output"), expected["output"]).mean() > COSINE[kind]


@every_model
def test_the_shortest_clip_runs_and_a_shorter_one_is_refused(checkpoint, name):
    with speechenc.load(checkpoint(name)) as model:
        shortest = model.network.encoder.shortest
        assert len(layer_of(model, voice_like(shortest), "output")) >= 1
        with pytest.raises(speechenc.AudioError, match=r"too short|no samples"):
            layer_of(model, voice_like(shortest - 1), "output")


@every_model
def test_a_result_does_not_depend_on_earlier_calls(checkpoint, name):
    with speechenc.load(checkpoint(name)) as model:
        first = layer_of(model, voice_like(11000), "output")
        for count, seed in ((11000, 1), (22000, 2)):
            layer_of(model, voice_like(count, seed), "output")
            np.testing.assert_array_equal(layer_of(model, voice_like(11000), "output"), first)


@every_model
def test_silence_gives_finite_frames(checkpoint, name):
    with speechenc.load(f"{checkpoint(name)}:q8_0") as model:
        assert np.isfinite(layer_of(model, np.zeros(16000, np.float32), "output")).all()


def test_catalogue_sizes_are_the_published_ones():
    from speechenc.loading.description import catalogue

    sizes = {entry.name: entry.parameters for entry in catalogue()}
    assert sizes.keys() == CATALOGUE.keys()
    # transformers counts 94,396,320, with a mask embedding (768) and weight-norm lengths (128).
    assert sizes["wav2vec2-base-960h"] == 94_396_320 - 768 - 128
