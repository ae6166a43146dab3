"""Parakeet's files: those of other converters, ours, and those that must be refused."""

import json
import shutil

import gguf
import numpy as np
import pytest

import speechenc
from reference.corpus import COSINE, cosines, relative_error
from speechenc.models.parakeet.vocabulary import languages
from speechenc.store.model_file import ModelFile
from tests import parakeet_files
from tests.foreign_files import Type, read_gguf, write_gguf
from tests.helpers import SAMPLE, layer_of
from tests.test_families import stored
from tests.test_mutation import assert_survives_mutation, gguf_places
from tests.test_transducer import assert_takes_the_stored_steps, lively, transcripts  # noqa: F401

every_head = pytest.mark.parametrize("name", ["parakeet", "parakeet-rnnt", "parakeet-ctc"])
CONVERTERS = {
    "transcribe.cpp": parakeet_files.transcribe_cpp,
    "parakeet.cpp": parakeet_files.parakeet_cpp,
}


@pytest.fixture
def source(checkpoint, lively):  # noqa: F811
    return lambda name: checkpoint(name) if name.endswith("ctc") else lively(name)


def assert_matches_transformers(model, name):
    samples, expected = stored(name)
    for layer in {"output", "ctc"} & expected.keys():
        assert relative_error(layer_of(model, samples, layer), expected[layer]) < 1e-4
    if "ctc" not in expected:
        assert_takes_the_stored_steps(model, name)
        assert transcripts(model, [samples])[0].segments


@every_head
@pytest.mark.parametrize("dialect", CONVERTERS)
def test_ggufs_of_other_converters(source, tmp_path, name, dialect):
    path = write_gguf(tmp_path / "model.gguf", *CONVERTERS[dialect](source(name)))
    description = speechenc.describe(path)
    assert description.dialect == dialect
    assert ("align" in description.commands) == name.endswith("ctc")
    with speechenc.load(path) as model:
        assert_matches_transformers(model, name)
    with speechenc.load(f"{path}:q8_0") as model:
        samples, expected = stored(name)
        assert (
            cosines(layer_of(model, samples, "output"), expected["output"]).mean() > COSINE["q8_0"]
        )


def test_a_hybrid_has_both_its_heads(source, tmp_path):
    metadata, tensors = parakeet_files.parakeet_cpp(source("parakeet-rnnt"))
    _, with_ctc = parakeet_files.parakeet_cpp(source("parakeet-ctc"))
    head = {f"ctc_{name}": x for name, x in with_ctc.items() if name.startswith("decoder.")}
    hybrid = metadata | {"parakeet.arch": "hybrid_rnnt_ctc"}
    with speechenc.load(write_gguf(tmp_path / "model.gguf", hybrid, tensors | head)) as model:
        assert_matches_transformers(model, "parakeet-rnnt")
        assert_matches_transformers(model, "parakeet-ctc")


def test_a_whisper_cpp_file(source, tmp_path):
    path = parakeet_files.write_whisper_cpp(source("parakeet"), tmp_path / "model.bin")
    with speechenc.load(f"{path}:f32") as model:
        assert_matches_transformers(model, "parakeet")
    small = parakeet_files.write_whisper_cpp(source("parakeet"), tmp_path / "q8.bin", Type.Q8_0)
    with speechenc.load(small) as model:
        samples, expected = stored("parakeet")
        assert (
            cosines(layer_of(model, samples, "output"), expected["output"]).mean() > COSINE["q8_0"]
        )


@pytest.mark.parametrize("name", ["parakeet", "parakeet-rnnt", "parakeet-ctc", "whisper.cpp"])
def test_convert_writes_what_transcribe_cpps_own_converter_does(source, tmp_path, name):
    model = folder = source("parakeet" if name == "whisper.cpp" else name)
    if name == "whisper.cpp":
        model = parakeet_files.write_whisper_cpp(folder, tmp_path / "model.bin")
    ours = read_gguf(speechenc.convert(model, tmp_path / "ours.gguf", "f32"))
    theirs = read_gguf(write_gguf(tmp_path / "theirs.gguf", *parakeet_files.transcribe_cpp(folder)))
    assert {key: ours[0].get(key) for key in theirs[0]} == theirs[0]
    assert ours[1].keys() == theirs[1].keys()
    for key, (values, _) in theirs[1].items():
        np.testing.assert_array_equal(ours[1][key][0], values, key, strict=True)


def test_the_transducer_keeps_8_bits_in_a_file_of_4(checkpoint, tmp_path):
    _, tensors = read_gguf(speechenc.convert(checkpoint("parakeet"), tmp_path / "m.gguf", "q4_0"))
    assert tensors["pred.lstm.0.Wx"][1] == tensors["joint.out.weight"][1] == Type.Q8_0


def test_a_checkpoint_of_the_encoder_alone(checkpoint, tmp_path):
    from safetensors.numpy import load_file, save_file

    whole = checkpoint("parakeet-ctc")
    config = json.loads((whole / "config.json").read_text())["encoder_config"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    tensors = load_file(whole / "model.safetensors")
    own = {n.removeprefix("encoder."): x for n, x in tensors.items() if n.startswith("encoder.")}
    save_file(own, tmp_path / "model.safetensors")
    samples, expected = stored("parakeet-ctc")
    with speechenc.load(f"{tmp_path}:f32") as model:
        assert relative_error(layer_of(model, samples, "output"), expected["output"]) < 1e-4
    assert speechenc.describe(tmp_path).commands == ["encode"]


def _context(prefix, left, right, style):
    keys = {"left": np.int32(left), "right": np.int32(right), "style": style}
    return {f"{prefix}.encoder.att_context_{key}": value for key, value in keys.items()}


def _rewritten(folder, path, dialect, changes):
    """A converter's file with other keys. Its sides of attention are signed."""
    metadata, tensors = CONVERTERS[dialect](folder)
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"))
    for key, value in (metadata | changes).items():
        value = value.item() if isinstance(value, np.generic) else value
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("dialect", "changes", "words"),
    [
        ("transcribe.cpp", _context("stt.parakeet", 70, 13, "chunked_limited"), "streaming"),
        ("transcribe.cpp", {"stt.parakeet.encoder.conv_context_right": 0}, "streaming"),
        ("transcribe.cpp", _context("stt.parakeet", 128, 128, "regular"), "local attention"),
        ("parakeet.cpp", _context("parakeet", 70, 1, "chunked_limited"), "streaming"),
        ("parakeet.cpp", {"parakeet.encoder.causal_downsampling": True}, "streaming"),
        ("parakeet.cpp", {"parakeet.prompt.num_prompts": 128}, "language prompt"),
    ],
)
def test_variants_are_refused_by_name(checkpoint, cli, dialect, changes, words):
    named = changes | {"general.name": "some-variant"}
    _rewritten(checkpoint("parakeet-rnnt"), "model.gguf", dialect, named)
    cli("encode", SAMPLE, "-m", "model.gguf").assert_fails(
        1, "some-variant", words, "not supported"
    )


def test_a_model_that_can_also_stream_runs_with_its_whole_context(source, tmp_path):
    changes = _context("stt.parakeet", -1, -1, "chunked_limited_with_rc")
    path = _rewritten(source("parakeet-rnnt"), tmp_path / "model.gguf", "transcribe.cpp", changes)
    with speechenc.load(path) as model:
        assert_matches_transformers(model, "parakeet-rnnt")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "nemotron_asr_streaming"}, ["nemotron_asr_streaming", "streaming variant"]),
        ({"blank_token_id": 0}, ["blank is token 0"]),
        ({"vocab_size": "many"}, ["vocab_size"]),
        ({"hidden_act": "tanh"}, ["hidden_act", "not supported"]),
        ({"encoder_config": {"convolution_bias": True}}, ["convolution_bias", "not supported"]),
        ({"encoder_config": {"subsampling_factor": 4}}, ["subsampling_factor", "not supported"]),
        ({"encoder_config": {"num_mel_bins": 100}}, ["100 mel bands"]),
    ],
)
def test_checkpoints_that_are_refused(checkpoint, cli, tmp_path, changes, words):
    path = shutil.copytree(checkpoint("parakeet"), tmp_path / "model") / "config.json"
    config = json.loads(path.read_text())
    encoder = config["encoder_config"] | changes.get("encoder_config", {})
    path.write_text(json.dumps(config | changes | {"encoder_config": encoder}))
    cli("transcribe", SAMPLE, "-m", "model", "-q").assert_fails(1, *words)


def test_a_language_is_checked_against_the_models_own_and_labels_the_text(source, cli):
    def run(offered, *options):
        changes = {"general.languages": offered} if offered else {}
        name = _rewritten(source("parakeet"), f"{len(offered)}.gguf", "transcribe.cpp", changes)
        return cli("transcribe", SAMPLE, "-m", name, "-f", "json", "-q", *options)

    def language(*arguments):
        return json.loads(run(*arguments).text).get("language")

    run(["de", "en"], "--language", "ja").assert_fails(2, "no language 'ja'", "de en")
    run(["en"], "--language", "de").assert_fails(2, "no language 'de'")
    assert language(["de", "en"], "--language", "German") == "de"
    assert language(["de", "en"]) is None
    assert language(["en"]) == "en"
    assert language([], "--language", "vi") == "vi"


@pytest.mark.parametrize(("gain", "is_unsure"), [(0.1, True), (100, False)])
def test_words_of_low_probability_get_a_warning(source, cli, believed, gain, is_unsure):
    """Scaling the logits changes their probabilities, and no token."""
    metadata, tensors = parakeet_files.transcribe_cpp(source("parakeet"))
    tensors["joint.out.bias"][4] += 6  # A whole word.
    tensors |= {name: gain * values for name, values in tensors.items() if "joint.out" in name}
    outcome = cli("transcribe", SAMPLE, "-m", write_gguf("model.gguf", metadata, tensors))
    assert len(outcome.text.split()) >= 5
    assert ("a language that this model lacks" in outcome.err) == is_unsure


def test_nvidias_vocabularies_imply_their_languages(tmp_path):
    def implied(size, *pieces):
        return languages(
            ModelFile(tmp_path, "gguf", {}, {}), [*pieces, *"x" * (size - len(pieces))]
        )

    european = implied(8193, "<|predict_lang|>")
    assert len(set(european)) == 25 and {"en", "mt", "uk"} < set(european)
    assert implied(1025, "▁the", "▁and", "▁you") == ["en"]
    assert implied(1025, "▁the", "▁der", "▁und") == implied(8193) == []


def test_a_ctc_head_also_transcribes_and_aligns(checkpoint):
    with speechenc.load(checkpoint("parakeet-ctc")) as model:
        result = model.ctc(SAMPLE)
        assert model.transcribe(SAMPLE).text == result.text
        assert (result.blank, result.symbols[2]) == (len(result.symbols) - 1, "▁the")
        np.testing.assert_allclose(np.diff(result.times), 0.08)
        aligned = model.align(SAMPLE, text=result.text).words
    assert [word.word for word in aligned] == result.text.split() != []
    for word, heard in zip(aligned, result.words, strict=True):
        assert word.start < heard.end and heard.start < word.end


@pytest.mark.parametrize("dialect", CONVERTERS)
def test_no_damage_to_a_gguf_gives_a_traceback(checkpoint, tmp_path, dialect):
    path = write_gguf(tmp_path / "model.gguf", *CONVERTERS[dialect](checkpoint("parakeet")))
    assert_survives_mutation(path, 25, gguf_places(path))


def test_no_damage_to_a_whisper_cpp_file_gives_a_traceback(checkpoint, tmp_path):
    path = parakeet_files.write_whisper_cpp(checkpoint("parakeet"), tmp_path / "model.bin")
    window, data = 72 + 4 * 128 * 257, path.read_bytes()
    names = [data.index(name) for name in (b"decoder.prediction.dec_rnn.lstm.bias", b"encoder.l")]
    places = [(0, 72), (0, 72), (window, window + 4), (window + 1604, window + 1640)]
    assert_survives_mutation(path, 25, places + [(name - 20, name) for name in names])
