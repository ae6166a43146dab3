"""Cache entries as a crash, a full disk or an earlier release leaves them."""

import os
import shutil
from pathlib import Path

import pytest

import speechenc
from speechenc import files, seals
from speechenc.loading import hub
from tests.corpora import recorded, results
from tests.helpers import SAMPLE, in_subprocess

DATA = bytes(range(256)) * 4096


def blank_second_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def flip_a_bit(path):
    """Where no sample falls, and with the file's time put back."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 30] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def empty(path):
    os.truncate(path, 0)


def unseal(cache):
    """Make it a cache of 0.1.0."""
    for path in cache.rglob(".*.seal"):
        path.unlink()


@pytest.fixture
def entry(tmp_path):
    """A function that gets an entry, and tells whether it had to be written."""

    def get():
        drafts = []
        files.cached(get.path, lambda draft: drafts.append(draft.write_bytes(DATA)))
        assert get.path.read_bytes() == DATA
        return bool(drafts)

    get.path = tmp_path / "entry"
    assert get()
    return get


@pytest.mark.parametrize("damage", [blank_second_half, flip_a_bit, cut, empty])
def test_any_damage_is_noticed(entry, damage):
    damage(entry.path)
    assert (entry(), entry()) == (True, False)


@pytest.mark.parametrize("damage", [blank_second_half, cut, empty, Path.unlink])
def test_a_damaged_seal_is_none(entry, damage):
    damage(seals.seal_path(entry.path))
    assert (entry(), entry()) == (True, False)


def test_blocks_that_the_disk_has_lost_are_noticed(entry, monkeypatch):
    stamp = seals.stamp(entry.path)
    monkeypatch.setattr(seals, "stamp", lambda _: stamp)
    blank_second_half(entry.path)
    assert entry()


def test_an_entry_is_read_whole_only_once_after_it_is_touched(entry, monkeypatch):
    reads, blocks_of = [], seals.blocks_of
    monkeypatch.setattr(seals, "blocks_of", lambda file: reads.append(file) or blocks_of(file))
    assert (entry(), len(reads)) == (False, 0)
    os.utime(entry.path, (1e9, 1e9))
    assert (entry(), entry(), len(reads)) == (False, False, 1)
    monkeypatch.setattr(os, "access", lambda *_: False)
    os.utime(entry.path, (1e9, 1e9 + 0.5))
    assert (entry(), len(reads)) == (False, 1)


def test_every_kind_of_entry_is_made_again(checkpoint, empty_cache, tmp_path, monkeypatch):
    def run(output):
        line = "encode", "-q", SAMPLE, "-m", checkpoint("w2v-bert"), "-o", f"{output}/", "-t", 1
        assert in_subprocess(*line).text == ""
        return results(output), recorded("run", output)[0]["model_digest"]

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    monkeypatch.chdir(tmp_path)
    expected = run("first")
    damages = {"filters/*.npy": empty, "digests/*.txt": empty, "panels/*.bin": blank_second_half}
    for pattern, damage in damages.items():
        for path in empty_cache.glob(pattern):
            damage(path)
    for path in sorted(empty_cache.glob("kernels/*/*.o"))[:2]:
        cut(path)
    assert run("second") == expected
    blank_second_half(*empty_cache.glob("models/*.gguf"))
    assert run("third") == expected


@pytest.fixture
def download(checkpoint, empty_cache, tmp_path, monkeypatch):
    """The converted file of a download that has been deleted since, with no hub in reach."""

    def unreachable(*_):
        raise speechenc.ModelError("cannot download")

    folder, commit = tmp_path / "hub" / "models--org--repo", "1" * 40
    shutil.copytree(checkpoint("wav2vec2-base"), folder / "snapshots" / commit)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(folder.parent))
    monkeypatch.setattr(hub, "download_checkpoint", unreachable)
    path = Path(speechenc.describe("org/repo").file)
    shutil.rmtree(folder)
    return path


def test_an_unsealed_model_is_adopted_and_then_guarded(download, empty_cache):
    unseal(empty_cache)
    assert speechenc.describe("org/repo").file == str(download)
    flip_a_bit(download)
    with pytest.raises(speechenc.ModelError, match="cannot download"):
        speechenc.describe("org/repo")


@pytest.mark.parametrize("damage", [blank_second_half, cut, empty])
def test_a_damaged_unsealed_model_is_neither_run_nor_removed(download, empty_cache, damage):
    unseal(empty_cache)
    damage(download)
    with pytest.raises(speechenc.ModelError, match="cannot download"):
        speechenc.describe("org/repo")
    assert download.exists()


def test_a_cache_that_was_copied_is_used(download, empty_cache, tmp_path, monkeypatch):
    copy = shutil.copytree(empty_cache, tmp_path / "copy", copy_function=shutil.copy)
    monkeypatch.setenv("SPEECHENC_CACHE", str(copy))
    assert speechenc.describe("org/repo").file == str(copy / "models" / download.name)
