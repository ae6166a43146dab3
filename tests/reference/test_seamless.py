"""SeamlessM4T and w2v-BERT 2.0 against transformers, with every parameter random."""

import json
import math
import shutil
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import sentencepiece
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForSpeechSeq2Seq

import speechenc
from reference import load_reference
from reference.checkpoints import voice_like, write_random_weights
from reference.corpus import relative_error
from reference.families import seamless, w2v_bert
from speechenc.loading.description import catalogue
from speechenc.models.registry import CATALOGUE
from tests.foreign_files import read_gguf
from tests.helpers import layer_of
from tests.test_hub import hub, info  # noqa: F401
from tests.test_unity import text_decoder_in

_ADAPTED = partial(w2v_bert.save, add_adapter=True)
VARIANTS = {
    **seamless.SMALL,
    **w2v_bert.SMALL,
    "adapter": _ADAPTED,
    "head": partial(w2v_bert.save, symbols=[*"|ab", "[UNK]", "[PAD]"]),
    "projection": partial(
        _ADAPTED,
        symbols=[*"|ab", "[UNK]", "[PAD]"],
        output_hidden_size=32,
        num_adapter_layers=2,
        use_intermediate_ffn_before_adapter=True,
    ),
    "sinusoids": partial(w2v_bert.save, position_embeddings_type="relative", layer_norm_eps=1e-3),
    "no-adaptor": partial(seamless.save_small, "seamless_m4t_v2", add_adapter=False),
}
every_variant = pytest.mark.parametrize("name", VARIANTS)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """By variant: a checkpoint and its reference."""

    @cache
    def made(name):
        folder = tmp_path_factory.mktemp(name)
        VARIANTS[name](folder)
        weights = load_file(folder / "model.safetensors")
        write_random_weights({key: values.shape for key, values in weights.items()}, folder)
        return folder, load_reference(folder)

    return made


def clip_of(frames, extra=0):
    return voice_like(240 + 320 * frames + extra, seed=frames)


def assert_matches(model, reference, samples):
    for layer, values in reference.layers(samples).items():
        error = relative_error(layer_of(model, samples, layer), values)
        assert error < 1e-4, (len(samples), layer)


@pytest.mark.parametrize("name", [*seamless.SMALL, *w2v_bert.SMALL])
@pytest.mark.parametrize("kernels", ["", "stock"], ids=["tuned", "stock"])
def test_every_layer_around_each_boundary(small, monkeypatch, kernels, name):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    folder, reference = small(name)
    # The adaptor's stride, the reach of keys to each side, and the depthwise kernel.
    frames = sorted({edge + step for edge in (2, 8, 9, 16, 31, 65) for step in (-1, 0, 1)})
    clips = [*map(clip_of, [*frames, 333]), *(clip_of(7, extra) for extra in (159, 160, 319))]
    with speechenc.load(f"{folder}:f32", device="cpu") as model:
        for samples in clips:
            assert_matches(model, reference, samples)


@every_variant
def test_each_variant_alone_and_in_a_packed_batch(small, name):
    folder, reference = small(name)
    clips = [clip_of(frames) for frames in (67, 3, 16, 90)]
    with speechenc.load(f"{folder}:f32") as model:
        encoder = model.network.encoder
        features = [encoder.features(clip) for clip in clips]
        results = model.engine.run("", lambda x: [dict(encoder.forward(x))["output"]], features)
        for clip, (result,) in zip(clips, results, strict=True):
            assert_matches(model, reference, clip)
            np.testing.assert_array_equal(result, layer_of(model, clip, "output"))


@pytest.mark.parametrize(
    ("name", "seconds"), [("seamless", 0.16), ("w2v-bert-ctc", 0.04), ("projection", 0.08)]
)
def test_windowed_audio_keeps_the_frames_and_times_of_one_pass(small, name, seconds):
    folder, reference = small(name)
    samples = clip_of(416)
    expected = reference.layers(samples)
    with speechenc.load(folder) as model:
        for layer, step in (("encoder", 0.02), ("output", seconds)):
            result = model.encode(samples, sample_rate=16000, layer=layer, chunk=3)
            assert result.window
            np.testing.assert_allclose(result.times, np.arange(len(expected[layer])) * step)


def test_ctc_text_is_the_tokenizers(small):
    (folder, reference), samples = small("head"), clip_of(120)
    expected = reference.tokenizer.decode(reference.layers(samples)["ctc"].argmax(1))
    assert len(expected) > 3
    with speechenc.load(f"{folder}:f32") as model:
        text = model.ctc(samples, sample_rate=16000).text
    assert text.split() == expected.replace("[UNK]", "").split()  # We print no special symbols.


@pytest.mark.parametrize("name", seamless.SMALL)
def test_the_decoders_input_is_that_of_transformers(small, tmp_path, name):
    folder, reference = small(name)
    tokens, theirs = torch.arange(30)[None] % 10 + 1, reference.whole.text_decoder
    expected = (theirs.embed_tokens(tokens) + theirs.embed_positions(tokens))[0].detach().numpy()
    ours = text_decoder_in(speechenc.convert(folder, tmp_path / "model.gguf", "f32"))
    assert relative_error(ours.embed(tokens[0].tolist()), expected) < 1e-5


def test_a_speech_encoder_that_was_saved_alone(small, tmp_path):
    reference = small("seamless")[1]
    reference.network.save_pretrained(tmp_path)
    with speechenc.load(f"{tmp_path}:f32") as model:
        assert_matches(model, reference, clip_of(20))


def test_a_pickled_checkpoint_with_its_tied_copies(small, tmp_path):
    folder, reference = small("seamless")
    copy = shutil.copytree(folder, tmp_path / "model", ignore=shutil.ignore_patterns("model.*"))
    torch.save(reference.whole.state_dict(), copy / "pytorch_model.bin")
    with speechenc.load(f"{copy}:f32") as model:
        assert_matches(model, reference, clip_of(20))


@pytest.fixture
def with_sentencepiece(tmp_path):
    """A checkpoint like that of version 2: 12 pieces after the padding, and then the languages."""
    folder = tmp_path / "model"
    seamless.save_small("seamless_m4t_v2", folder, vocab_size=16)
    (folder / "tokenizer.json").unlink()
    path, languages = folder / "generation_config.json", {"eng": 13, "cmn_Hant": 14}
    settings = json.loads(path.read_text()) | {"text_decoder_lang_to_code_id": languages}
    path.write_text(json.dumps(settings))
    with (folder / "sentencepiece.bpe.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["a bad café", "a faded cab"]),
            model_writer=file,
            model_type="bpe",
            vocab_size=12,
            minloglevel=2,
        )
    return folder


def test_a_sentencepiece_vocabulary(with_sentencepiece, tmp_path):
    metadata, _ = read_gguf(speechenc.convert(with_sentencepiece, tmp_path / "model.gguf"))
    tokens = metadata["tokenizer.ggml.tokens"]
    model = sentencepiece.SentencePieceProcessor(f"{with_sentencepiece}/sentencepiece.bpe.model")
    assert "".join(tokens[number + 1] for number in model.encode("a bad café")) == "▁a▁bad▁café"
    assert tokens[:4] == ["<pad>", "<unk>", "<s>", "</s>"]
    assert tokens[13:] == ["__eng__", "__cmn_Hant__", "<|unused_15|>"]
    assert metadata["tokenizer.ggml.scores"][1:13] == model.get_score(list(range(12)))
    assert metadata["tokenizer.ggml.token_type"] == [3, 2, 3, 3, *[1] * 9, 3, 3, 3]
    assert metadata["stt.seamless.language_token_ids"] == [13, 14]


def test_a_damaged_sentencepiece_model_is_refused(with_sentencepiece, cli):
    (with_sentencepiece / "sentencepiece.bpe.model").write_bytes(b"<html>")
    cli("info", "-q", with_sentencepiece).assert_fails(1, "not a SentencePiece model")


def test_only_the_needed_shards_are_fetched(hub, with_sentencepiece):  # noqa: F811
    folder, unused = with_sentencepiece, ("text_encoder", "t2u_model", "vocoder")
    tensors = load_file(folder / "model.safetensors")
    tensors |= {f"{part}.layer_norm.weight": np.ones(64, np.float32) for part in unused}
    places = {name: f"{name.partition('.')[0]}.safetensors" for name in tensors}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, folder / file)
    (folder / "model.safetensors").unlink()
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    hub.files["seamlessM4T_v2_large.pt"] = b"the same weights again"
    metadata, _ = read_gguf(json.loads(info("org/repo").text)["file"])
    assert metadata["tokenizer.ggml.tokens"][13] == "__eng__"
    fetched = {path.rpartition("/")[2] for path in hub.requests}
    assert {name for name in fetched if name.endswith((".safetensors", ".pt"))} == {
        f"{part}.safetensors" for part in ("speech_encoder", "text_decoder", "shared")
    }


@pytest.mark.parametrize(
    ("name", "model_type", "settings"),
    [
        ("seamless-m4t-medium", "seamless_m4t", {"speech_encoder_layers": 12}),
        ("seamless-m4t-large", "seamless_m4t", {}),
        ("seamless-m4t-v2-large", "seamless_m4t_v2", {}),
        ("w2v-bert-2.0", "wav2vec2-bert", {"mask_time_prob": 0.0}),
    ],
)
def test_random_forms(monkeypatch, empty_cache, name, model_type, settings):
    """They have transformers' sizes. To run one, it is narrowed: it would fill a gigabyte."""
    config = AutoConfig.for_model(model_type, **settings)
    with torch.device("meta"):
        if model_type == "wav2vec2-bert":
            network = AutoModel.from_config(config)
        else:
            network = AutoModelForSpeechSeq2Seq.from_config(config).speech_encoder
    shapes = [each.shape for key, each in network.state_dict().items() if "tracked" not in key]
    (entry,) = (entry for entry in catalogue() if entry.name == name)
    assert entry.parameters == sum(map(math.prod, shapes))

    family, published = CATALOGUE[name]
    narrow = replace(published.config, width=64, heads=4, hidden=96)
    monkeypatch.setitem(CATALOGUE, name, (family, replace(published, config=narrow)))
    with speechenc.load(f"random:{name}:q8_0") as model:
        output = layer_of(model, clip_of(50), "output")
    assert output.shape == (50 if model_type == "wav2vec2-bert" else 7, 64)
    assert 0.5 < output.std() < 2
