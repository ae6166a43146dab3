"""Every family on a second backend: encoders against transformers, decoders against the CPU."""

import numpy as np
import pytest

import speechenc
from reference.checkpoints import rebuild_with_lively_joint, voice_like
from reference.corpus import COSINE, cosines, relative_error
from speechenc.bench.workload import decode_fixed
from speechenc.engines.meter import Meter
from speechenc.models.decoding import search
from tests.helpers import SAMPLE, SMALL_MODELS, STORED, layer_of
from tests.shallow import ONE_OF_EACH, shallow_model
from tests.test_families import stored
from tests.test_transducer import assert_takes_the_stored_steps

every_model = pytest.mark.parametrize("name", SMALL_MODELS)


def load_decoder(model):
    """The decoder's network and weights, if there is one."""
    found = model.find_decoder()
    return found and found.load(model.engine)[1:]


def assert_no_fallback(model):
    assert not model.engine.device.is_cpu
    assert not (model.engine.device.is_gpu and model.engine.fallbacks)


@every_model
def test_every_layer_at_f32(checkpoint, device, name):
    samples, expected = stored(name)
    with speechenc.load(f"{checkpoint(name)}:f32", device=device) as model:
        for layer, values in expected.items():
            assert relative_error(layer_of(model, samples, layer), values) < 1e-4, layer
        assert_no_fallback(model)


@every_model
@pytest.mark.parametrize("kind", COSINE)
def test_output_at_smaller_types(checkpoint, device, name, kind):
    samples, expected = stored(name)
    with speechenc.load(f"{checkpoint(name)}:{kind}", device=device) as model:
        assert cosines(layer_of(model, samples, "output"), expected["output"]).mean() > COSINE[kind]
        assert_no_fallback(model)


@every_model
def test_longer_clips_match_the_cpu_when_a_graph_is_reused(checkpoint, device, name):
    """BLAS takes only products of 32 rows or more, which the stored clips may not have."""
    clips = [voice_like(count, seed) for seed, count in enumerate((70000, 70000, 33000))]
    with (
        speechenc.load(f"{checkpoint(name)}:f32", device="cpu") as cpu,
        speechenc.load(f"{checkpoint(name)}:f32", device=device) as model,
    ):
        for clip in clips:
            expected = layer_of(cpu, clip, "output")
            assert relative_error(layer_of(model, clip, "output"), expected) < 1e-4
        assert_no_fallback(model)
        model.engine.meter = meter = Meter(profiles=True)
        layer_of(model, clips[0], "output")
        assert "mul_mat" in meter.seconds, "the device multiplied nothing"


@every_model
@pytest.mark.parametrize("kind", ["f32", "f16", "q8_0"])
def test_decoders_match_the_cpu(checkpoint, device, name, kind):
    with (
        speechenc.load(f"{checkpoint(name)}:f32", device="cpu") as cpu,
        speechenc.load(f"{checkpoint(name)}:{kind}", device=device) as model,
    ):
        if not load_decoder(cpu):
            pytest.skip("it has no decoder")
        clips = [layer_of(cpu, voice_like(count, count), "output") for count in (40000, 9000)]
        expected, logits = (
            decode_fixed(each.engine, load_decoder(each)[0], clips, 12).logits
            for each in (cpu, model)
        )
        assert_no_fallback(model)
    if kind == "f32":
        assert relative_error(logits, expected) < 1e-4
        np.testing.assert_array_equal(logits.argmax(-1), expected.argmax(-1))
    else:
        assert cosines(logits, expected).mean() > COSINE[kind]


@pytest.mark.parametrize("name", ["parakeet", "parakeet-rnnt"])
def test_a_transducer_takes_the_steps_of_transformers(tmp_path, device, name):
    folder = rebuild_with_lively_joint(STORED / name, tmp_path / name)
    with speechenc.load(f"{folder}:f32", device=device) as model:
        assert_takes_the_stored_steps(model, name)
        assert_no_fallback(model)


@pytest.mark.parametrize(
    "name", [n for n in SMALL_MODELS if not n.startswith(("whisper-", "parakeet"))]
)
@pytest.mark.parametrize("beam", [1, 3])
def test_transcribing_finds_the_cpus_tokens(checkpoint, device, name, beam, monkeypatch):
    """Not its text, which is often empty with random weights."""
    # The small Whispers have no timestamp tokens, without which they cannot transcribe.
    source = shallow_model("whisper-tiny", monkeypatch) if name == "whisper" else checkpoint(name)
    run, found = search.Search.run, []

    def noted(*arguments):
        found.append(best := (yield from run(*arguments)))
        return best

    monkeypatch.setattr(search.Search, "run", noted)

    def hypotheses(where):
        found.clear()
        with speechenc.load(f"{source}:f32", device=where) as model:
            if not model.find_decoder():
                pytest.skip("it has no decoder")
            language = "en" if name.startswith("seamless") else None
            model.transcribe(SAMPLE, duration=1.5, beam=beam, language=language)
        return [(each.tokens, each.log_probabilities) for each in found]

    expected = hypotheses("cpu")
    assert expected
    assert hypotheses(device) == [
        (tokens, pytest.approx(chances, abs=1e-3)) for tokens, chances in expected
    ]


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_published_widths_match_the_cpu(device, name, monkeypatch):
    """These have the real head sizes, which decide how flash attention is padded."""

    def outputs(kind, where):
        with speechenc.load(f"{model_name}:{kind}", device=where) as model:
            frames = layer_of(model, voice_like(48000), "output")
            decoder = load_decoder(model)
            clips = [frames, frames[:9]]
            logits = [decode_fixed(model.engine, decoder[0], clips, 4).logits] if decoder else []
            if where == device:
                assert_no_fallback(model)
        return frames, *logits

    model_name = shallow_model(name, monkeypatch)
    every = zip(outputs("f32", "cpu"), outputs("f32", device), outputs("f16", device), strict=True)
    for expected, exact, halved in every:
        assert relative_error(exact, expected) < 1e-4
        assert cosines(halved, expected).mean() > COSINE["f16"]
