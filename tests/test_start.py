"""What keeps a command's start short: little is imported, and the short cuts change nothing."""

import re
import struct
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from speechenc.errors import ModelError
from speechenc.models.registry import CATALOGUE, FAMILIES, families, identify, likely_families
from speechenc.store.gguf_reader import read_gguf
from speechenc.store.model_file import ModelFile
from tests.helpers import SAMPLE, in_subprocess

UNWANTED = (
    *("rich", "librosa", "scipy", "gguf", "safetensors", "tokenizers"),
    *("huggingface_hub", "filelock", "threadpoolctl", "pyarrow", "matplotlib", "PIL"),
    *("speechenc.bench", "speechenc.corpus.run", "speechenc.loading.conversion"),
    *("speechenc.align", "speechenc.loading.description"),
)


@pytest.mark.parametrize(
    ("line", "family"),
    [("encode -o a.npy", "moonshine"), ("ctc", "wav2vec2-base"), ("transcribe", "moonshine")],
)
def test_a_plain_command_imports_only_what_it_needs(
    cli, checkpoint, tmp_path, monkeypatch, line, family
):
    monkeypatch.chdir(tmp_path)
    arguments = [*line.split(), SAMPLE, "-m", f"{checkpoint(family)}:q8_0", "-t", "1"]
    cli(*arguments)  # It warms the cache.
    done = in_subprocess(*arguments, command=[sys.executable, "-v", "-m", "speechenc"])
    loaded = set(re.findall(r"^import '([\w.]+)'", done.err, re.MULTILINE))
    folders = {f"speechenc.models.{place.partition('.')[0]}" for place in FAMILIES}
    assert (done.status, loaded & folders) == (0, {f"speechenc.models.{family.partition('-')[0]}"})
    assert sorted(loaded & set(UNWANTED)) == []


@pytest.mark.parametrize("family", families(), ids=lambda family: family.name)
def test_the_registry_has_a_word_for_each_name_and_architecture(family):
    for name, published in family.catalogue.items():
        assert CATALOGUE[name] == (family, published)
    for dialect in [*family.dialects, *filter(None, (each.partner for each in family.dialects))]:
        key, named = next(iter(dialect.marks.items()))
        if key in ("general.architecture", "model_type"):
            marks = {key.partition("|")[0]: mark for key, mark in dialect.marks.items()}
            for name in named if isinstance(named, tuple) else [named]:
                file = ModelFile(Path("a.gguf"), "gguf", marks | {key: name}, {})
                assert family in likely_families(file), name


def test_a_file_with_no_architecture_is_tried_on_every_family():
    file = ModelFile(Path("a.bin"), "bin", {"vad_model_type": "silero-16k"}, {})
    assert identify(file)[0].name == "silero"


def gguf_of(strings):
    def text(data):
        return struct.pack("<Q", len(data)) + data

    head = b"GGUF" + struct.pack("<IQQ", 3, 0, 2) + text(b"list")
    array = struct.pack("<IIQ", 9, 8, len(strings)) + b"".join(map(text, strings))
    return head + array + text(b"after") + struct.pack("<I", 8) + text(b"end")


ODD_STRINGS = st.one_of(
    st.binary(max_size=12),
    st.just(b"cut \xe2\x96"),
    st.sampled_from([b"", bytes(9), b"x" * 256, b"x" * 257, b"\1" + bytes(7) + b"a", b"y" * 2**17]),
)


@settings(deadline=None, max_examples=40)
@given(st.sampled_from([0, 5, 4095, 8192]), st.lists(ODD_STRINGS, max_size=3), st.integers(0, 8192))
def test_a_vocabulary_is_read_whatever_its_strings_hold(tmp_path_factory, count, odd, place):
    strings = [f"é{number}".encode() for number in range(count)]
    strings[place:place] = odd
    (path := tmp_path_factory.mktemp("strings") / "a.gguf").write_bytes(gguf_of(strings))
    metadata = read_gguf(path).metadata
    expected = [each.decode("utf-8", "replace") for each in strings]
    assert metadata["list"].tolist() == expected
    assert metadata["list"].detached()[place - 2 : place + 4] == expected[place - 2 : place + 4]
    assert metadata["after"] == "end"


@pytest.mark.parametrize("length", [1000, 2**40, 2**63, 2**64 - 1])
@pytest.mark.parametrize("string", [b"ab", b"cde"])
def test_a_string_that_runs_past_the_file(tmp_path, string, length):
    data = gguf_of([b"ab", b"cde"])
    true = struct.pack("<Q", len(string)) + string
    (path := tmp_path / "a.gguf").write_bytes(
        data.replace(true, struct.pack("<Q", length) + string)
    )
    with pytest.raises(ModelError, match="cut short"):
        read_gguf(path)
