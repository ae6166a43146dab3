"""CrispASR's files of wav2vec2 and HuBERT, against the stored outputs of transformers."""

import json
import shutil

import numpy as np
import pytest

import speechenc
from reference.corpus import cosines, relative_error
from tests.foreign_files import crispasr_wav2vec2, write_gguf
from tests.helpers import layer_of
from tests.test_families import stored


@pytest.mark.parametrize(("name", "blank"), [("wav2vec2-base", 0), ("wav2vec2-large", 5)])
def test_every_layer_and_the_blank(checkpoint, tmp_path, name, blank):
    path = write_gguf(tmp_path / "crisp.gguf", *crispasr_wav2vec2(checkpoint(name)))
    samples, expected = stored(name)
    with speechenc.load(path) as model:
        assert model.network.encoder.alphabet.blank == blank
        for layer, values in expected.items():
            assert relative_error(layer_of(model, samples, layer), values) < 1e-4, layer
    with speechenc.load(f"{path}:q8_0") as model:
        assert cosines(layer_of(model, samples, "output"), expected["output"]).mean() > 0.995


def test_a_base_hubert_labelled_as_a_large_one(checkpoint, tmp_path):
    # These files cannot say that their samples are left as they are, as the stored model's are.
    folder = shutil.copytree(checkpoint("hubert"), tmp_path / "hubert")
    (folder / "preprocessor_config.json").write_text(json.dumps({"do_normalize": True}))
    path, samples = write_gguf(tmp_path / "c.gguf", *crispasr_wav2vec2(folder)), stored("hubert")[0]
    with speechenc.load(path) as model, speechenc.load(f"{folder}:f32") as original:
        results = [layer_of(each, samples, "output") for each in (model, original)]
    assert relative_error(*results) < 1e-4


def test_a_head_with_more_rows_than_tokens(checkpoint, tmp_path):
    metadata, tensors = crispasr_wav2vec2(checkpoint("wav2vec2-base"))
    del metadata["tokenizer.ggml.tokens"][-2:]
    samples, expected = stored("wav2vec2-base")
    with speechenc.load(write_gguf(tmp_path / "crisp.gguf", metadata, tensors)) as model:
        assert relative_error(layer_of(model, samples, "ctc"), expected["ctc"]) < 1e-4
        assert set(model.ctc(samples, sample_rate=16000).text) <= set("ABC ")


def test_data2vec_is_refused_by_name(checkpoint, cli, tmp_path):
    metadata, tensors = crispasr_wav2vec2(checkpoint("wav2vec2-large"))
    tensors["pos_conv.0.weight"] = np.zeros((64, 16, 19), np.float32)
    path = write_gguf(tmp_path / "crisp.gguf", metadata, tensors)
    cli("info", path).assert_fails(1, "crisp.gguf", "data2vec models are not supported")
