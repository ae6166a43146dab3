"""Granite Speech against transformers, upstream converters' files, and transcribe.cpp."""

import json
import shutil
from functools import cache

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import speechenc
from reference.checkpoints import random_tensor, voice_like
from reference.corpus import COSINE, cosines, data_folder, read, relative_error
from reference.families.granite import Model, save_small
from speechenc.models.parameters import Parameters
from speechenc.models.registry import build_network
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.gguf_writer import PlannedTensor, write_gguf
from speechenc.store.model_file import setting
from tests.helpers import layer_of
from tests.reference.helpers import transcribe_cpp_text
from tests.reference.towers import assert_matches, assert_packs, both_kernels

TRANSCRIBE_CPP, CRISPASR = "transcribe-cpp-BF16.gguf", "crispasr-F16.gguf"
MMPROJ = "llama-cpp-mmproj-F32.gguf"


def fixture(name):
    return data_folder() / "fixtures/granite-speech" / name


def jfk():
    return data_folder() / "fixtures/jfk.wav"


def expected_layers():
    expected = np.load(fixture("expected.npz"))
    return {
        "features": expected["features"],
        "encoder": expected["encoder_output"],
        "output": expected["projector_output"],
        "ctc": expected["ctc_logits"],
    }


def layers_of(name):
    """`ctc` as logits. Log-probabilities lack each frame's offset, so they get the expected one."""
    with speechenc.load(name) as model:
        layers = ("features", "encoder", "output")
        found = {layer: model.encode(jfk(), layer=layer).embeddings for layer in layers}
        offsets = np.logaddexp.reduce(expected_layers()["ctc"], 1, keepdims=True)
        return found | {"ctc": model.ctc(jfk()).log_probabilities + offsets}


def rewritten(source, path, replacements=(), metadata=(), tensors=()):
    """A copy of a GGUF with parts of its names replaced, and more keys and tensors."""
    file = read_gguf(source)

    def renamed(name):
        for old, new in dict(replacements).items():
            name = name.replace(old, new)
        return name

    keys = {renamed(key): value for key, value in file.metadata.items()} | dict(metadata)
    planned = {
        renamed(name): PlannedTensor(stored.type, stored.shape, stored.pieces)
        for name, stored in (file.tensors | dict(tensors)).items()
    }
    write_gguf(path, keys, planned)
    return path


@pytest.mark.parametrize("name", [MMPROJ, f"{TRANSCRIBE_CPP}:f32", f"{CRISPASR}:f32", "hf:f32"])
def test_files_from_upstream_converters_at_f32(name):
    found = layers_of(fixture(name))
    for layer, values in expected_layers().items():
        assert relative_error(found[layer], values) < 1e-4, layer


@pytest.mark.parametrize(("name", "kind"), [(TRANSCRIBE_CPP, "bf16"), (CRISPASR, "f16")])
def test_files_from_upstream_converters_as_stored(name, kind):
    found = layers_of(fixture(name))
    for layer, values in expected_layers().items():
        assert cosines(found[layer], values).mean() > COSINE[kind], layer


def test_the_q8_0_mmproj():
    """Its rounded weights alone take the CTC logits to 0.9952, so the reference gets them too."""
    path, reference = fixture("llama-cpp-mmproj-Q8_0.gguf"), Model(fixture("hf"))
    for module in reference.modules():
        if isinstance(module, torch.nn.Linear) and module.in_features % 32 == 0:
            blocks = gguf.quantize(module.weight.detach().numpy(), gguf.GGMLQuantizationType.Q8_0)
            rounded = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q8_0)
            module.weight.data = torch.from_numpy(rounded)
    samples = read(jfk())
    with speechenc.load(f"{path}:f32") as model:
        for layer, values in reference.layers(samples).items():
            assert relative_error(layer_of(model, samples, layer), values) < 1e-4, layer
    found, expected = layers_of(path), expected_layers()
    for layer in ("encoder", "output"):
        assert cosines(found[layer], expected[layer]).mean() > COSINE["q8_0"], layer


def test_an_mmproj_alone_gives_text(cli):
    best = expected_layers()["ctc"].argmax(1)
    numbers = best[np.diff(best, prepend=0) != 0]
    text = "".join(chr(n if n < 256 else 0x30A1 + n - 256) for n in numbers if n >= 32)
    assert max(numbers) >= 256
    assert cli("ctc", jfk(), "-m", fixture(MMPROJ)).text.split() == text.split()


_NAR_NAMES = {
    "stt.granite.": "stt.granite_nar.",
    **{f".{module}.": f".{module}_" for module in ("ff1", "ff2", "attn", "conv")},
    "proj.qformer": "unknown",
}


@pytest.mark.parametrize(
    ("source", "replacements", "architecture", "last"),
    [
        (TRANSCRIBE_CPP, _NAR_NAMES, "granite_speech_nar", "encoder"),
        (CRISPASR, {"granite_speech.": "granite_nle.", "proj.blk": "x"}, "granite_nle", "encoder"),
        (
            MMPROJ,
            {".conv_norm.": ".conv_norm_var.", "clip.pro": "clip.audio.pro"},
            "clip",
            "output",
        ),
    ],
)
def test_related_dialects(tmp_path, source, replacements, architecture, last):
    keys = {"general.architecture": architecture}
    path = rewritten(fixture(source), tmp_path / "renamed.gguf", replacements, keys)
    found, expected = layers_of(f"{path}:f32"), expected_layers()
    assert relative_error(found["output"], expected[last]) < 1e-4
    assert relative_error(found["ctc"], expected["ctc"]) < 1e-4


@pytest.mark.parametrize(
    ("source", "key", "value", "projection"),
    [
        (MMPROJ, "clip.audio.feature_layer", [3], "a.proj_blk.{}.cross_attn_{}.weight"),
        (CRISPASR, "granite_speech.proj.cat_layers", "3", "proj.blk.{}.ca_{}.weight"),
    ],
)
def test_the_taps_of_plus_in_other_dialects(tmp_path, source, key, value, projection):
    """Keys and values get zero weights for the tap, so the output must stay what it was."""
    tensors = read_gguf(fixture(source)).tensors
    names = [projection.format(n, part) for n in (0, 1) for part in ("k", "v", "key", "value")]
    widened = {
        name: tensors[name].of(np.pad(tensors[name].floats(), ((0, 0), (64, 0))))
        for name in tensors.keys() & names
    }
    path = rewritten(fixture(source), tmp_path / "plus.gguf", (), {key: value}, widened)
    found = layers_of(f"{path}:f32")
    assert relative_error(found["output"], expected_layers()["output"]) < 1e-4
    tap = Model(fixture("hf")).layers(read(jfk()))["3"]
    assert relative_error(found["encoder"][:, :64], tap) < 1e-4


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """By its taps: a checkpoint with the published blocks of 200 frames, and its reference."""

    @cache
    def made(tapped):
        folder = tmp_path_factory.mktemp("granite")
        save_small(folder, list(tapped))
        return folder, Model(folder)

    return made


plain_and_plus = pytest.mark.parametrize("tapped", [(), (3,)], ids=["plain", "plus"])


@plain_and_plus
@both_kernels
def test_every_layer_around_each_boundary(small, monkeypatch, kernels, tapped):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    folder, reference = small(tapped)
    frames = [edge + step for edge in (15, 30, 200, 400, 600) for step in (-1, 0, 1)]
    # A frame appears 160 samples before its end; the other lengths try odd spectrum counts.
    counts = [257, 319, 320, 479, 480, *(320 * count - 160 for count in frames), 320 * 200 + 159]
    assert_matches(folder, reference, [voice_like(count, seed=count) for count in counts])


@plain_and_plus
def test_a_packed_batch(small, tapped):
    clips = [voice_like(320 * frames, seed=frames) for frames in (201, 7, 30, 216)]
    assert_packs(*small(tapped), clips)


def test_windowed_audio_keeps_the_frames_and_times_of_one_pass(small):
    folder, reference = small(())
    samples = voice_like(16000 * 125 + 999)
    expected = reference.layers(samples)
    with speechenc.load(f"{folder}:f32") as model:
        for layer, seconds in (("encoder", 0.02), ("output", 0.1)):
            result = model.encode(samples, sample_rate=16000, layer=layer)
            assert result.window
            assert cosines(result.embeddings, expected[layer]).min() > COSINE["f16"]
            np.testing.assert_allclose(result.times, np.arange(len(expected[layer])) * seconds)


def test_a_sharded_bfloat16_checkpoint_as_transformers_saves_it(small, tmp_path):
    folder = shutil.copytree(small((3,))[0], tmp_path / "sharded")
    whole = Model(folder).whole.to(torch.bfloat16)
    (folder / "model.safetensors").unlink()
    whole.save_pretrained(folder, max_shard_size="500KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    samples = voice_like(20000)
    with speechenc.load(f"{folder}:f32") as model:
        result = layer_of(model, samples, "output")
    assert relative_error(result, Model(folder).layers(samples)["output"]) < 1e-4


def test_convert_writes_what_transcribe_cpps_converter_does(tmp_path):
    ours = read_gguf(speechenc.convert(fixture("hf"), tmp_path / "granite.gguf", "f32"))
    theirs = read_gguf(fixture(TRANSCRIBE_CPP))
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, stored in theirs.tensors.items():
        assert relative_error(ours.tensors[name].floats(), stored.floats()) < 1e-5, name
    descriptive = ("general.", "stt.translation.")
    unused = ("padding_token_id", "unknown_token_id")
    for key in theirs.metadata:
        if not (key.startswith(descriptive) or key.endswith(unused)):
            assert setting(ours, key) == setting(theirs, key), key


def test_crispasrs_decoder_is_transcribe_cpps():
    def decoder_of(name):
        network = build_network(read_gguf(fixture(name)))
        names, decoder = network.dialect.decoder, network.family.decoder
        config, parameters = (
            names.read_config(network.file, decoder.config),
            Parameters(names, network.file),
        )
        decoder.network(config, parameters)
        return config, {name: each.stored.floats() for name, each in parameters.used.items()}

    np.testing.assert_equal(decoder_of(CRISPASR), decoder_of(TRANSCRIBE_CPP))


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q8_0"])
def test_transcribe_cpp_runs_what_convert_writes(tmp_path, kind):
    path = speechenc.convert(fixture("hf"), tmp_path / "granite.gguf", kind)
    expected = str(np.load(fixture("expected.npz"))["text"])
    # Random weights make close races between tokens, which eight bits soon decide otherwise.
    words = 1 if kind == "q8_0" else None
    assert transcribe_cpp_text(path, jfk()).split()[:words] == expected.split()[:words]


def test_transcribe_cpp_runs_plus_with_its_taps_and_tied_head(small, tmp_path):
    file = read_gguf(speechenc.convert(small((3,))[0], tmp_path / "plus.gguf"))
    assert transcribe_cpp_text(file.path, jfk()) == ""
    assert "dec.output.weight" not in file.tensors
    assert "<|start_of_role|>" in setting(file, "tokenizer.chat_template")
    for key, value in {
        "stt.variant": "granite-speech-4.1-2b-plus",
        "stt.granite.encoder.cat_hidden_layers": [3],
        "stt.granite.projector.encoder_hidden_size": 128,
        "stt.granite.decoder.tie_word_embeddings": True,
        "tokenizer.ggml.pre": "gpt2",
    }.items():
        assert setting(file, key) == value


_STEM = "language_model.model.layers.1.self_attn.v_proj"


@pytest.fixture
def adapted(tmp_path):
    """The fixtures' checkpoint with a LoRA of rank 4 beside it, and that LoRA's two matrices."""
    folder = tmp_path / "adapted"
    folder.mkdir()
    for path in fixture("hf").iterdir():
        shutil.copyfile(path, folder / path.name)
    config = json.loads((folder / "config.json").read_text()) | {"has_lora_adapter": True}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 2}))
    halves = {"A": random_tensor("A", (4, 96)), "B": random_tensor("B", (32, 4))}
    tensors = {f"base_model.model.{_STEM}.lora_{name}.weight": halves[name] for name in halves}
    save_file(tensors, folder / "adapter_model.safetensors")
    return folder, halves["A"], halves["B"]


def rename_adapter(folder, old, new):
    path = folder / "adapter_model.safetensors"
    save_file({key.replace(old, new): each for key, each in load_file(path).items()}, path)


@pytest.mark.parametrize("layout", ["language_model.model", "model.language_model"])
def test_a_lora_is_merged(adapted, tmp_path, layout):
    folder, down, up = adapted
    rename_adapter(folder, "language_model.model", layout)
    name = "dec.blocks.1.attn.v.weight"
    merged = read_gguf(speechenc.convert(folder, tmp_path / "merged.gguf", "f32")).tensors[name]
    base = read_gguf(fixture(TRANSCRIBE_CPP)).tensors[name].floats()
    x = random_tensor("x", (96, 5))
    assert relative_error(merged.floats() @ x, base @ x + 2 / 4 * (up @ (down @ x))) < 1e-5


@pytest.mark.parametrize(
    "missing", ["adapter_model.safetensors", "adapter_config.json", "chat_template.jinja"]
)
def test_a_checkpoint_that_would_give_a_wrong_decoder_is_refused(adapted, cli, missing):
    (adapted[0] / missing).unlink()
    cli("convert", adapted[0], "-o", "out.gguf").assert_fails(1, missing)


def test_a_lora_for_another_model_is_refused(adapted, cli):
    rename_adapter(adapted[0], "v_proj", "q_proj")
    cli("convert", adapted[0], "-o", "out.gguf").assert_fails(1, "q_proj fits no weight")


def test_a_missing_head_is_not_taken_for_a_tied_one(small, tmp_path, cli):
    path = shutil.copytree(small(())[0], tmp_path / "headless") / "model.safetensors"
    save_file({key: each for key, each in load_file(path).items() if "lm_head" not in key}, path)
    cli("convert", path.parent, "-o", "out.gguf").assert_fails(1, "lm_head.weight is missing")
