"""Moonshine files from other converters, and ours in transcribe.cpp."""

import numpy as np
import pytest

import speechenc
from reference.corpus import data_folder, relative_error, trained
from speechenc.models.moonshine import FAMILY
from speechenc.models.moonshine.dialects import CRISPASR, TRANSCRIBE_CPP
from speechenc.models.parameters import Parameters
from speechenc.store.readers import read_model
from tests.reference.helpers import transcribe_cpp_text


@pytest.mark.parametrize("name", ["transcribe-cpp-F32.gguf", "crispasr-F32.gguf", "hf:f32"])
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


def test_both_dialects_hold_the_same_decoder():
    def decoder(dialect, name):
        file = read_model(data_folder() / "fixtures/moonshine" / name)
        config = dialect.decoder.read_config(file, FAMILY.decoder.config)
        parameters = Parameters(dialect.decoder, file)
        FAMILY.decoder.network(config, parameters)
        return config, {name: each.stored.data.tobytes() for name, each in parameters.used.items()}

    expected = decoder(TRANSCRIBE_CPP, "transcribe-cpp-F32.gguf")
    assert decoder(CRISPASR, "crispasr-F32.gguf") == expected


@pytest.mark.parametrize("kind", ["f32", "f16", "q8_0"])
def test_transcribe_cpp_runs_what_convert_writes(tmp_path, kind):
    path = speechenc.convert(trained("moonshine-tiny"), tmp_path / "moonshine.gguf", kind)
    text = transcribe_cpp_text(path, data_folder() / "fixtures/jfk.wav")
    assert text.lower().replace(",", "").replace(".", "") == (
        "and so my fellow americans ask not what your country can do for you "
        "ask what you can do for your country"
    )
