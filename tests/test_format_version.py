"""GGUFs that a release wrote, one in each dialect of our own, keep their meaning.

Never write `tests/saved/gguf-1` again. When `FORMAT_VERSION` rises, add a folder for it with
`python -m tests.test_format_version`.
"""

import tempfile
from pathlib import Path

import pytest

import speechenc
from reference.checkpoints import rebuild
from reference.corpus import COSINE, cosines
from speechenc.models.registry import families
from speechenc.store.model_file import FORMAT_VERSION
from tests.foreign_files import read_gguf, write_gguf
from tests.helpers import SAMPLE, STORED, layer_of
from tests.test_families import stored

SAVED = Path(__file__).parent / "saved"
CURRENT = SAVED / f"gguf-{FORMAT_VERSION}"
NAMES = ["seamless-v2", "silero", "w2v-bert", "wav2vec2-base", "wavlm"]


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("name", NAMES)
def test_a_saved_file_gives_the_outputs_of_transformers(version, name):
    samples, expected = stored(name)
    with speechenc.load(SAVED / f"gguf-{version}" / f"{name}.gguf") as model:
        for layer in {"output", "ctc"} & expected.keys():
            assert cosines(layer_of(model, samples, layer), expected[layer]).mean() > COSINE["q8_0"]


@pytest.mark.parametrize("name", NAMES)
def test_convert_writes_the_same_keys_and_tensors_until_the_version_rises(
    checkpoint, tmp_path, name
):
    def form(path):
        metadata, tensors = read_gguf(path)
        return metadata, {name: (data.shape, kind) for name, (data, kind) in tensors.items()}

    new = form(speechenc.convert(checkpoint(name), tmp_path / "new.gguf", "q8_0"))
    assert new == form(CURRENT / f"{name}.gguf")
    assert new[0]["speechenc.format_version"] == FORMAT_VERSION


def test_every_dialect_of_our_own_has_a_saved_file():
    dialects = [family.dialects[0] for family in families()]
    own = {each.marks["general.architecture"] for each in dialects if each.name == "speechenc"}
    assert {read_gguf(path)[0]["general.architecture"] for path in CURRENT.iterdir()} == own


@pytest.mark.parametrize("architecture", ["speechenc_wav2vec2", "speechenc_of_the_future"])
@pytest.mark.parametrize(
    "command", [("encode", SAMPLE, "-m"), ("convert", "-o", "out.gguf")], ids=lambda each: each[0]
)
def test_a_newer_format_is_refused(cli, architecture, command):
    metadata, tensors = read_gguf(CURRENT / "wav2vec2-base.gguf")
    newer = {"general.architecture": architecture, "speechenc.format_version": FORMAT_VERSION + 1}
    write_gguf("new.gguf", metadata | newer, tensors)
    outcome = cli(*command, "new.gguf")
    outcome.assert_fails(1, "new.gguf", f"version {FORMAT_VERSION + 1}", "upgrade speechenc")


if __name__ == "__main__":
    CURRENT.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in NAMES:
            folder = rebuild(STORED / name, Path(scratch, name))
            speechenc.convert(folder, CURRENT / f"{name}.gguf", "q8_0")
