"""Moonshine files go both ways between speechenc and transcribe.cpp."""

import numpy as np
import pytest

import speechenc
from reference.corpus import data_folder, relative_error, trained
from tests.reference.helpers import transcribe_cpp_text


@pytest.mark.parametrize("name", ["transcribe-cpp-F32.gguf", "hf:f32"])
def test_files_from_upstream_converters(name):
    folder = data_folder() / "fixtures"
    expected = np.load(folder / "moonshine/expected.npz")
    with speechenc.load(folder / "moonshine" / name) as model:
        for layer, key in (
            ("features", "features"),
            (0, "conv_output"),
            ("output", "encoder_output"),
        ):
            result = model.encode(folder / "jfk.wav", layer=layer).embeddings
            assert relative_error(result.squeeze(), expected[key]) < 1e-4


@pytest.mark.parametrize("kind", ["f32", "f16", "q8_0"])
def test_transcribe_cpp_runs_what_convert_writes(tmp_path, kind):
    path = speechenc.convert(trained("moonshine-tiny"), tmp_path / "moonshine.gguf", kind)
    text = transcribe_cpp_text(path, data_folder() / "fixtures/jfk.wav")
    assert text.lower().replace(",", "").replace(".", "") == (
        "and so my fellow americans ask not what your country can do for you "
        "ask what you can do for your country"
    )
