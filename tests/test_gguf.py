"""Reading and writing GGUF, with the `gguf` package as the reference."""

import struct

import gguf
import numpy as np
import pytest

import speechenc
from reference.checkpoints import voice_like
from reference.corpus import cosines
from speechenc.engines.storage import Stored, storage_types
from speechenc.store import gguf_reader, gguf_writer
from speechenc.store.model_file import setting
from tests.foreign_files import Type, read_gguf, write_gguf
from tests.helpers import SAMPLE, in_subprocess, layer_of
from tests.test_families import FASTEST_AND_STOCK

Kind = gguf.GGUFValueType
READABLE = [
    Type(code)
    for code, kind in storage_types().items()
    if code in list(Type) and Stored(kind, (), np.zeros(0, np.uint8)).is_readable
]


@pytest.fixture(params=[32, 256])
def varied(request, tmp_path):
    """A file with a key of every type, alone and in an array."""
    writer = gguf.GGUFWriter(tmp_path / "varied.gguf", "test")
    writer.add_custom_alignment(request.param)
    for kind in sorted(set(Kind) - {Kind.ARRAY}):
        values = {"S": ["größe", ""], "B": [True, False], "F": [0.1, -2.0], "I": [-7, 1]}
        values = values.get(kind.name[0], [200, 0])
        writer.add_key_value(kind.name, values[0], kind)
        writer.add_key_value(f"{kind.name}s", values, Kind.ARRAY, kind)
    values = np.random.default_rng(0).normal(size=(2, 3, 5, 32)).astype(np.float32)
    writer.add_tensor("odd", values[0, 0, :, 0].copy())
    writer.add_tensor("half", values.astype(np.float16))
    writer.add_tensor("blocks", gguf.quantize(values[0, 0], Type.Q8_0), raw_dtype=Type.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "varied.gguf"


def test_our_reader_sees_what_theirs_does(varied):
    ours, (metadata, tensors) = gguf_reader.read_gguf(varied), read_gguf(varied)
    assert {key: setting(ours, key) for key in ours.metadata} == metadata
    assert ours.tensors.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert np.array_equal(ours.tensors[name].floats(), gguf.dequantize(*tensor))


def test_writing_keeps_every_value_and_its_type(varied, tmp_path):
    def contents(path):
        reader = gguf.GGUFReader(path)
        keys = {key: (field.types, field.contents()) for key, field in reader.fields.items()}
        keys.pop("general.alignment", None)
        del keys["GGUF.kv_count"]
        return keys, [(t.name, t.tensor_type, [*t.shape], t.data.tobytes()) for t in reader.tensors]

    file = gguf_reader.read_gguf(varied)
    tensors = {
        name: gguf_writer.PlannedTensor(stored.type, stored.shape, stored.pieces)
        for name, stored in file.tensors.items()
    }
    gguf_writer.write_gguf(tmp_path / "copy.gguf", file.metadata, tensors)
    assert contents(tmp_path / "copy.gguf") == contents(varied)


def test_a_file_cut_anywhere_before_its_last_value_is_refused(varied, tmp_path):
    last = gguf.GGUFReader(varied).tensors[-1]
    for size in range(0, last.data_offset + last.n_bytes, 7):
        (tmp_path / "cut.gguf").write_bytes(varied.read_bytes()[:size])
        with pytest.raises(speechenc.ModelError, match=r"cut short|not a GGUF"):
            gguf_reader.read_gguf(tmp_path / "cut.gguf")


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (struct.pack("<IQQ", 3, 65_537, 0), "65537 tensors, and the limit is 65536"),
        (struct.pack("<IQQ", 3, 0, 2**63), "keys, and the limit is 65536"),
        (struct.pack("<IQQQIIQ", 3, 0, 1, 0, 9, 8, 2**22 + 1), "the limit is 4194304"),
        (struct.pack("<IQQQI", 3, 1, 0, 0, 5), "5 axes, and the limit is 4"),
        (struct.pack(">IQQ", 3, 0, 0), "little-endian"),
    ],
    ids=["tensors", "keys", "strings", "axes", "big-endian"],
)
def test_header_limits(cli, tmp_path, header, cause):
    (tmp_path / "bad.gguf").write_bytes(b"GGUF" + header)
    cli("info", "bad.gguf").assert_fails(1, "bad.gguf", cause)


def random_rows(kind, shape):
    """Rows in a type, and their values. Few types have a quantiser, so tame random blocks serve."""
    random, (block, size) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind]
    try:
        with np.errstate(all="ignore"):
            blocks = random.integers(0, 256, (4000, size), np.uint8)
            peaks = np.abs(gguf.dequantize(blocks, kind).reshape(len(blocks), -1)).max(1)
    except NotImplementedError:
        pytest.skip("the gguf package cannot read this type")
    tame = blocks[(peaks > 0.02) & (peaks < 0.5)]
    rows = random.choice(tame, np.prod(shape) // block).reshape(shape[0], -1)
    return rows, gguf.dequantize(rows, kind).reshape(shape)


@pytest.fixture(scope="module")
def whisper(checkpoint, tmp_path_factory):
    """Its second feed-forward matrices have rows of 256, which every type can hold."""
    path = tmp_path_factory.mktemp("whisper") / "whisper.gguf"
    return read_gguf(speechenc.convert(checkpoint("whisper"), path, "f32"))


@pytest.mark.parametrize("kind", READABLE, ids=lambda kind: kind.name)
def test_every_type_that_ggml_reads_runs(whisper, tmp_path, monkeypatch, kind):
    def first_block(file, tensor):
        path = write_gguf(tmp_path / file, whisper[0], whisper[1] | {name: tensor})
        with speechenc.load(path, device="cpu") as model:
            return layer_of(model, voice_like(8000), 1)

    name, (rows, values) = "enc.blocks.0.ffn.fc2.weight", random_rows(kind, (64, 256))
    expected = first_block("plain.gguf", values)
    for kernels in FASTEST_AND_STOCK:
        monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
        assert cosines(first_block(f"{kernels}.gguf", (rows, kind)), expected).mean() > 0.999


def test_the_k_quants_are_among_them():
    assert {Type.Q2_K, Type.Q3_K, Type.Q4_K, Type.Q5_K, Type.Q6_K} < set(READABLE)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("truncated", "cut short"),
        ("missing", "enc.proj.weight is missing"),
        ("misshapen", "enc.proj.weight has shape [32, 64], but its settings call for [64, 32]"),
        ("integers", "enc.proj.weight has the unusable type i32"),
        ("architecture", "unknown architecture 'llama'; known: "),
    ],
)
def test_a_faulty_model_gives_one_line_and_no_output(small_gguf, tmp_path, fault, cause):
    metadata, tensors = read_gguf(small_gguf)
    if fault == "missing":
        del tensors["enc.proj.weight"]
    elif fault == "misshapen":
        tensors["enc.proj.weight"] = np.zeros((32, 64), np.float32)
    elif fault == "integers":
        tensors["enc.proj.weight"] = np.zeros((64, 32), np.int32)
    elif fault == "architecture":
        metadata["general.architecture"] = "llama"
    path = write_gguf(tmp_path / "bad.gguf", metadata, tensors)
    if fault == "truncated":
        path.write_bytes(path.read_bytes()[:-1000])
    outcome = in_subprocess("encode", SAMPLE, "-m", path, "-o", tmp_path / "out.npy")
    outcome.assert_fails(1, path, cause, *["moonshine", "whisper"] * (fault == "architecture"))
    assert list(tmp_path.iterdir()) == [path]


def test_a_known_architecture_in_an_unknown_dialect(cli, tmp_path):
    write_gguf(tmp_path / "other.gguf", {"general.architecture": "whisper"}, {})
    cli("info", "other.gguf").assert_fails(1, "'whisper'", "no dialect")
