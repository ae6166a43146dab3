"""No damage to a model file gives a signal, a hang or a traceback."""

import os
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import gguf
import pytest

import speechenc
from tests.foreign_files import Type, crispasr_wav2vec2, write_gguf, write_whisper_bin
from tests.unity_files import LAYOUTS, write_parts

SCALE = int(os.environ.get("SPEECHENC_TEST_MUTANTS", 1))


def assert_survives_mutation(path, count, places):
    ranges, count = [f"{start}:{stop}" for start, stop in places], count * SCALE
    done = subprocess.run(
        [sys.executable, "-m", "tests.mutants", path, str(count), *ranges],
        cwd=path.parent,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr, len(lines)) == (0, "", count), (lines[-1:], done.stderr)
    assert {line.split()[1] for line in lines} == {"0", "1"}, "some must run, and some be refused"


def gguf_places(path):
    """The whole header, and again each key's value, since most of a header is names."""
    reader = gguf.GGUFReader(path)
    ends = [f.offset + sum(part.nbytes for part in f.parts) for f in reader.fields.values()]
    return [(0, reader.data_offset)] * len(ends) + [(end - 4, end - 3) for end in ends]


@pytest.mark.parametrize("name", ["moonshine", "seamless", "wav2vec2-base", "whisper"])
def test_our_own_files(checkpoint, tmp_path, name):
    path = speechenc.convert(checkpoint(name), tmp_path / "model.gguf", "q8_0")
    assert_survives_mutation(path, 50, gguf_places(path))


def test_a_crispasr_file(checkpoint, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", *crispasr_wav2vec2(checkpoint("wav2vec2-large")))
    assert_survives_mutation(path, 50, gguf_places(path))


def test_a_whisper_cpp_file(checkpoint, tmp_path):
    path = write_whisper_bin(checkpoint("whisper"), tmp_path / "model.bin", [b"a"], kind=Type.Q4_0)
    data, tokens = path.read_bytes(), 56 + 4 * 80 * 201
    names = [data.index(name) for name in (b"decoder.positional", b"encoder.conv1.weight")]
    places = [(0, 56), (0, 56), (tokens, tokens + 9), *((name - 24, name + 8) for name in names)]
    assert_survives_mutation(path, 50, places)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_unity_cpp_file(checkpoint, tmp_path, layout):
    parts = LAYOUTS[layout](checkpoint("seamless"), "float16")
    starts = list(accumulate(map(len, parts), initial=0))
    # A tensor's part begins with its name, and its type and shape follow.
    records = {
        start: start + 4 + int.from_bytes(part[:4], "little")
        for start, part in zip(starts, parts, strict=False)
        if part[4:].startswith((b"speech_", b"text_", b"final_"))
    }
    places = [(0, min(records))] * len(records) + [(at, at + 24) for at in records.values()]
    places += [(start, start + 4) for start in list(records)[::4]]
    assert_survives_mutation(write_parts(tmp_path / "model.ggml", parts), 50, places)
