"""Every family against the stored outputs of transformers, which `python -m reference` writes."""

from functools import cache

import numpy as np
import pytest

import speechenc
from reference.checkpoints import decoder_sources, rebuild_with_two_decoder_blocks, voice_like
from reference.corpus import COSINE, cosines, relative_error
from speechenc.engines.batching.jobs import answers
from speechenc.engines.kernels.instruction_sets import usable_instruction_sets
from speechenc.models.decoding.streams import ClipStreams
from speechenc.models.layers.language_model import LanguageModel
from speechenc.models.registry import CATALOGUE
from tests.helpers import SMALL_MODELS, STORED, layer_of

FASTEST_AND_STOCK = [*(isa.name for isa in usable_instruction_sets()[:1]), "stock"]
WITH_DECODERS = [name for name in SMALL_MODELS if (STORED / name / "decoder.npz").exists()]
LOGIT_ERROR = {"f32": 1e-4, "f16": 5e-3, "q8_0": 0.1}
"""The most relative error in any one step. That of `q8_0` matches its cosine in `COSINE`."""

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


@pytest.fixture(scope="module")
def decoder_checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoders")
    return cache(lambda name: rebuild_with_two_decoder_blocks(STORED / name, folder / name))


@pytest.mark.parametrize("name", WITH_DECODERS)
@pytest.mark.parametrize("kind", LOGIT_ERROR)
def test_decoder_logits_after_a_prompt_and_cached_steps(decoder_checkpoint, kernels, name, kind):
    """Two streams, with different frames and lengths of prompt, that swap places at each step."""
    expected = np.load(STORED / name / "decoder.npz")
    tokens, logits = expected["tokens"], expected["logits"]
    frames = decoder_sources(stored(name)[1]["output"])
    order, lengths = np.array([0, 1]), np.array([5, 2])
    with speechenc.load(f"{decoder_checkpoint(name)}:{kind}", device="cpu") as model:
        transcriber = model.recognizer.transcriber
        assert (model.engine.path, transcriber.network.depth) == (kernels, 2)
        streams = [ClipStreams(transcriber.decoder) for _ in order]
        prompts = [tokens[n, : lengths[n]].tolist() for n in order]
        if isinstance(network := transcriber.network, LanguageModel):
            embedded = [network.around([], frames[n], prompts[n]) for n in order]
            requests = [*map(ClipStreams.prefill, streams, embedded, strict=True)]
        else:
            answers([*map(ClipStreams.attend_to, streams, frames, strict=True)])
            requests = [*map(ClipStreams.begin, streams, prompts, strict=False)]
        found, wanted = [*np.concatenate(answers(requests))], [*logits[order, lengths - 1]]
        while lengths.max() < tokens.shape[1]:
            order, lengths = order[::-1], lengths[::-1] + 1
            fed = zip(order, tokens[order, lengths - 1], strict=True)
            found.extend(np.concatenate(answers([streams[n].advance([0], [t]) for n, t in fed])))
            wanted.extend(logits[order, lengths - 1])
    assert max(map(relative_error, found, wanted, strict=True)) < LOGIT_ERROR[kind]


def test_every_family_with_a_decoder_has_stored_logits(checkpoint):
    for name in SMALL_MODELS:
        with speechenc.load(checkpoint(name)) as model:
            is_stored = name in WITH_DECODERS or (STORED / name / "joint.npz").exists()
            assert bool(model.network.family.decoder) == is_stored, name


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
    # The checkpoint's tensors under `encoder.`, without the batch norms' counters.
    assert sizes["parakeet-tdt-0.6b-v3"] == 608_928_768
