"""unity.cpp's `.ggml` files, against the stored outputs of transformers."""

from itertools import accumulate

import numpy as np
import pytest
from safetensors.numpy import load_file

import speechenc
from reference.corpus import COSINE, cosines, relative_error
from speechenc.models.parameters import Parameters
from speechenc.models.registry import build_network
from speechenc.store.readers import read_model
from tests.foreign_files import Type, read_gguf, renamed
from tests.helpers import SAMPLE, in_subprocess, layer_of
from tests.test_families import stored
from tests.unity_files import LAYOUTS, PIECES, released_parts, text_positions, write_parts

each_layout = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.fixture
def unity_file(checkpoint, tmp_path):
    def write(layout="released", **options):
        parts = LAYOUTS[layout](checkpoint("seamless"), **options)
        return write_parts(tmp_path / "unity.ggml", parts)

    return write


def text_decoder_in(path):
    network = build_network(read_model(path))
    names, decoder = network.dialect.decoder, network.family.decoder
    config = names.read_config(network.file, decoder.config)
    return decoder.network(config, Parameters(names, network.file))


@each_layout
def test_every_layer_of_an_f32_file(unity_file, layout):
    samples, expected = stored("seamless")
    with speechenc.load(f"{unity_file(layout)}:f32") as model:
        for layer, values in expected.items():
            assert relative_error(layer_of(model, samples, layer), values) < 1e-4, layer


@each_layout
def test_every_layer_of_an_f16_file(unity_file, layout):
    samples, expected = stored("seamless")
    with speechenc.load(unity_file(layout, dtype="float16")) as model:
        for layer, values in expected.items():
            assert cosines(layer_of(model, samples, layer), values).mean() > COSINE["f16"], layer


def test_an_older_file_ends_with_its_weights(checkpoint, tmp_path):
    path = write_parts(tmp_path / "old.ggml", released_parts(checkpoint("seamless"))[:-1])
    samples, expected = stored("seamless")
    with speechenc.load(f"{path}:f32") as model:
        assert relative_error(layer_of(model, samples, "output"), expected["output"]) < 1e-4


@each_layout
def test_a_file_cut_anywhere_is_refused(checkpoint, cli, tmp_path, layout):
    parts = LAYOUTS[layout](checkpoint("seamless"), "float16")
    whole, ends = b"".join(parts), list(accumulate(map(len, parts)))
    sizes = {*range(0, 900, 7), *ends[:-1], *range(900, len(whole), 9973), len(whole) - 1}
    sizes |= {ends[20] + into for into in range(1, 100, 3)}
    if layout == "released":
        sizes.remove(ends[-2])  # That is a whole file of the older kind.
    for size in sorted(sizes):
        (tmp_path / f"{size}.ggml").write_bytes(whole[:size])
        cli("info", "-q", f"{size}.ggml").assert_fails(1, f"{size}.ggml")
        (tmp_path / f"{size}.ggml").unlink()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_vocabulary_and_languages_come_through(unity_file, tmp_path, dtype):
    metadata, _ = read_gguf(speechenc.convert(unity_file(dtype=dtype), tmp_path / "unity.gguf"))
    assert metadata["tokenizer.ggml.tokens"] == [piece.replace(" ", "▁") for piece in PIECES]
    assert metadata["tokenizer.ggml.scores"] == [-number for number in range(len(PIECES))]
    assert metadata["tokenizer.ggml.token_type"] == [3, 2, 3, 3, 1, 1, 1, 1, 1, 3, 3]
    assert metadata["general.languages"] == ["eng", "cmn_Hant"]
    assert metadata["stt.seamless.language_token_ids"] == [9, 10]
    assert metadata["stt.seamless.decoder_start_token_id"] == PIECES.index("</s>")


_OUR_DECODER = {
    "^shared": "dec.token_embd",
    r"^text_decoder\.layer_norm": "dec.final_norm",
    r"^text_decoder\.layers": "dec.blocks",
    r"(self|cross|ffn)\w*_layer_norm": r"norm_\1",
    "cross_attention": "cross_attn",
    "_proj": "",
}


@each_layout
def test_the_decoders_weights_come_through(checkpoint, unity_file, tmp_path, layout):
    path = speechenc.convert(unity_file(layout), tmp_path / "unity.gguf", "f32")
    metadata, tensors = read_gguf(path)
    weights = load_file(checkpoint("seamless") / "model.safetensors")
    np.testing.assert_equal(
        {name: tensor for name, tensor in tensors.items() if name.startswith("dec.")},
        {
            renamed(name, _OUR_DECODER): (values, Type.F32)
            for name, values in weights.items()
            if not name.startswith("speech_encoder")
        },
    )
    assert metadata["stt.seamless.decoder.n_heads"] == 2


@pytest.mark.parametrize(
    ("options", "first"),
    [({}, 2), ({"first_position": 1, "dtype": "float16"}, 1), ({"layout": "early"}, 2)],
)
def test_the_decoders_input_follows_the_stored_tables(
    checkpoint, unity_file, tmp_path, options, first
):
    path = speechenc.convert(unity_file(**options), tmp_path / "unity.gguf", "f32")
    table = load_file(checkpoint("seamless") / "model.safetensors")["shared.weight"]
    table = table.astype(options.get("dtype", "float32"))
    tokens = [number % len(PIECES) for number in range(32)]
    expected = 8 * table[tokens] + text_positions(32, 64, first)
    assert relative_error(text_decoder_in(path).embed(tokens), expected) < 1e-5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"first_position": 5}, "text positions"),
        ({"settings": {"use_conformer_adaptor": 1}}, "use_conformer_adaptor"),
        ({"settings": {"mt_model_config__max_seq_len": 2**24}}, "text positions"),
        ({"settings": {"adaptor_stride": 2**24}}, "stride"),
    ],
)
def test_a_model_that_would_run_wrongly_is_refused(unity_file, cli, options, cause):
    cli("info", "-q", unity_file(**options)).assert_fails(1, "unity.ggml", cause)


def test_a_text_only_file_is_refused(checkpoint, cli, tmp_path):
    parts = LAYOUTS["early"](checkpoint("seamless"))
    text = [part for part in parts if not part[4:].startswith(b"speech_encoder")]
    cli("info", "-q", write_parts(tmp_path / "nllb.ggml", text)).assert_fails(1, "only takes text")


def test_a_negative_variance_gives_one_line(checkpoint, tmp_path):
    parts = released_parts(checkpoint("seamless"))
    damaged = [p[:-4] + np.float32(-1).tobytes() if b"running_var" in p else p for p in parts]
    path = write_parts(tmp_path / "unity.ggml", damaged)
    in_subprocess("encode", "-q", SAMPLE, "-m", path, "-o", tmp_path / "a.npy").assert_fails(
        1, "unity.ggml", "not finite"
    )
