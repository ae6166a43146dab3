"""Revisions, sizes, byte ranges and companions. The hub's client runs in this process."""

import json
import re
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import close_session, constants, hf_hub_download
from safetensors.numpy import load_file, save

import speechenc
from speechenc.files import cache_folder
from speechenc.loading.companions import _best_named
from tests.foreign_files import granite_pair, read_gguf, write_gguf
from tests.helpers import write_clip
from tests.mock_hub import COMMIT, serving
from tests.test_published_files import granite_3  # noqa: F401


@pytest.fixture
def no_models(tmp_path, monkeypatch):
    """A cache of its own, but for the kernels and filters, which take long to make."""
    (folder := tmp_path / "cache").mkdir()
    for shared in (cache_folder() / "kernels", cache_folder() / "filters"):
        shared.mkdir(parents=True, exist_ok=True)
        (folder / shared.name).symlink_to(shared)
    monkeypatch.setenv("SPEECHENC_CACHE", str(folder))
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch, no_models):
    resolve = socket.getaddrinfo

    def only_here(host, *arguments, **options):
        assert host == "127.0.0.1"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_here)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    close_session()
    with serving() as server:
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_PROGRESS_BARS": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        yield server
    close_session()


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("time.sleep", taken.append)
    return taken


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def family(name):
    return speechenc.describe(name).family


def announced(outcome):
    """Each download's name and bytes."""
    units = {"bytes": 1, "kB": 1e3, "MB": 1e6}
    lines = re.findall(r"^downloading (\S+): ([\d.,]+) (\w+)$", outcome.err, re.MULTILINE)
    return [(name, float(size.replace(",", "")) * units[unit]) for name, size, unit in lines]


def test_revisions_are_kept_apart_and_stay_offline(hub, checkpoint, small_gguf, no_models):
    hub.files = files_of(checkpoint("hubert"))
    commit = hub.commit(files_of(checkpoint("w2v-bert")), "v2")
    hub.commit({"in/a.gguf": small_gguf.read_bytes()}, "refs/pr/1")
    expected = {
        "org/repo": "wav2vec2",
        "org/repo@v2": "w2v-bert",
        f"org/repo@{commit}": "w2v-bert",
        f"org/repo@{COMMIT}": "wav2vec2",
        "org/repo@refs/pr/1/in/a.gguf": "wav2vec2",
    }
    assert {name: family(name) for name in expected} == expected
    hub.requests.clear()
    assert {name: family(f"{name}:q8_0") for name in expected} == expected
    assert {name: family(name) for name in expected} == expected
    assert (hub.requests, len(list(no_models.glob("models/*.gguf")))) == ([], 9)
    with pytest.raises(speechenc.ModelError, match=r"^org/repo/in/a\.gguf: no such file"):
        family("org/repo/in/a.gguf")
    with pytest.raises(speechenc.ModelError, match=r"^org/repo@v3: .*no such branch, tag or"):
        family("org/repo@v3")


def test_the_default_branch_keeps_the_cache_entry_of_0_1_0(hub, checkpoint):
    hub.files = files_of(checkpoint("hubert"))
    assert Path(speechenc.describe("org/repo").file).name == f"repo-6c7b6f5a.f16.v1.{'1' * 16}.gguf"


def test_a_run_does_not_resume_with_another_revision(hub, checkpoint, cli):
    hub.files = files_of(checkpoint("hubert"))
    hub.commit(files_of(checkpoint("wav2vec2-base")), "v2")
    write_clip("in/a.wav")
    assert cli("encode", "in", "-m", "org/repo", "-o", "out/").status == 0
    cli("encode", "in", "-q", "-m", "org/repo@v2", "-o", "out/").assert_fails(1, "another model")


@pytest.mark.parametrize("by_another_client", [False, True])
def test_a_new_commit_loses_nothing_that_is_here(hub, checkpoint, small_gguf, by_another_client):
    hub.files = files_of(checkpoint("w2v-bert")) | {"a.gguf": small_gguf.read_bytes()}
    before = [speechenc.describe(name) for name in ("org/repo", "org/repo/a.gguf")]
    hub.commit(hub.files | {"b.gguf": small_gguf.read_bytes()})
    if by_another_client:
        hf_hub_download("org/repo", "b.gguf")
    assert family("org/repo/b.gguf") == "wav2vec2"
    hub.requests.clear()
    assert [speechenc.describe(name) for name in ("org/repo", "org/repo/a.gguf")] == before
    assert (family("org/repo:f32"), hub.requests) == ("w2v-bert", [])


@pytest.mark.parametrize("name", ["org/repo", "org/repo/a.gguf"])
def test_any_one_request_may_be_rate_limited(hub, checkpoint, small_gguf, tmp_path, pauses, name):
    model = {k: v for k, v in files_of(checkpoint("hubert")).items() if "processor" not in k}
    hub.files = model | {"a.gguf": small_gguf.read_bytes()}
    speechenc.convert(name, tmp_path / "a.gguf")
    for number in range(1, len(hub.requests) + 1):
        shutil.rmtree(tmp_path / "hub")
        hub.requests.clear()
        hub.refusals = {number: (429, b"", {"Retry-After": "7"})}
        speechenc.convert(name, tmp_path / "a.gguf")
    assert pauses[0] == 7


def test_a_rate_limit_that_lasts(hub, cli, pauses):
    hub.refusal = (429, b"", {"RateLimit": '"resolvers";r=0;t=40'})
    cli("info", "-q", "org/repo/a.gguf").assert_fails(1, "error 429", "try again later")
    assert pauses == [40] * 5


@pytest.mark.parametrize("name", ["org/repo", "org/repo/a.gguf"])
def test_one_line_says_how_large_a_download_is(hub, checkpoint, small_gguf, cli, tmp_path, name):
    weights = (checkpoint("moonshine") / "model.safetensors").read_bytes()
    hub.files = files_of(checkpoint("moonshine")) | {"a.gguf": small_gguf.read_bytes()}
    hub.files["pytorch_model.bin"] = weights + b"again"
    size = len(weights) if name == "org/repo" else small_gguf.stat().st_size
    assert announced(cli("info", name)) == [(name, pytest.approx(size, rel=0.05))]
    assert announced(cli("info", f"{name}:f32")) == []
    shutil.rmtree(tmp_path / "hub")
    assert cli("info", "-q", f"{name}:q8_0").err == ""


@pytest.fixture
def scattered(hub, checkpoint):
    """Inkling as it is published: the towers' tensors lie among those of a far larger model."""
    hub.files, places = files_of(checkpoint("inkling")), {}
    del hub.files["model.safetensors"]
    towers = list(load_file(checkpoint("inkling") / "model.safetensors").items())
    for number, part in enumerate([towers[::2], towers[1::2], []]):
        tensors = dict(part) | {f"model.llm.{number}": np.zeros(3_000_000, np.float32)}
        hub.files[name := f"model-{number}.safetensors"] = save(tensors)
        places |= dict.fromkeys(tensors, name)
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()
    return sum(values.nbytes for _, values in towers)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_only_the_wanted_bytes_of_large_shards(hub, scattered, checkpoint, cli, takes_ranges):
    hub.longest_range *= takes_ranges
    outcome = cli("convert", "org/repo", "-o", "a.gguf")
    size = scattered + (0 if takes_ranges else 24e6)
    assert announced(outcome) == [("org/repo", pytest.approx(size, rel=0.06))]
    assert not takes_ranges or sum(size for _, size in hub.sent) < 1.05 * scattered
    assert len(list(Path("hub").glob("*/snapshots/*/*.safetensors"))) == (0 if takes_ranges else 2)
    hub.requests.clear()
    local = read_gguf(speechenc.convert(checkpoint("inkling"), "local.gguf"))[1]
    for path in ("a.gguf", speechenc.convert("org/repo", "again.gguf")):
        np.testing.assert_equal(read_gguf(path)[1], local)
    assert hub.requests == []


def test_a_range_that_is_cut_short_leaves_nothing(hub, scattered, cli):
    hub.longest_range = 5000
    cli("info", "-q", "org/repo").assert_fails(1, "org/repo", "wrong length")
    hub.longest_range = 2**40
    assert family("org/repo") == "inkling"


def test_a_tokenizer_that_another_client_left_out_is_fetched(hub, checkpoint):
    hub.files = files_of(checkpoint("moonshine"))
    for name in ("config.json", "model.safetensors"):
        hf_hub_download("org/repo", name)
    assert "transcribe" in speechenc.describe("org/repo").commands


def test_a_checkpoint_without_a_tokenizer_stays_offline(hub, checkpoint):
    hub.files = files_of(checkpoint("moonshine"))
    del hub.files["tokenizer.json"]
    assert speechenc.describe("org/repo").commands == ["encode"]
    hub.requests.clear()
    assert (family("org/repo:f32"), hub.requests) == ("moonshine", [])


def test_a_vocabulary_beside_a_file_is_fetched(hub, checkpoint, cli):
    write_clip("a.wav", 0.5)
    metadata, tensors = read_gguf(speechenc.convert(checkpoint("moonshine"), "whole.gguf"))
    tokens = [token.encode() for token in metadata.pop("tokenizer.ggml.tokens")]
    bare = write_gguf(Path("bare.gguf"), metadata, tensors).read_bytes()
    hub.files = {"a.gguf": bare, "tokenizer.bin": b"".join(bytes([len(t)]) + t for t in tokens)}
    assert cli("encode", "a.wav", "-m", "org/repo/a.gguf", "-o", "a.npy").status == 0
    hub.commit({"a.gguf": b"newer", "tokenizer.bin": b"newer"})
    expected = cli("transcribe", "a.wav", "-m", "whole.gguf").text
    assert cli("transcribe", "a.wav", "-m", "org/repo/a.gguf").text == expected
    hub.requests.clear()
    assert cli("transcribe", "a.wav", "-m", "org/repo/a.gguf:f16").text == expected
    assert hub.requests == []


@pytest.fixture
def pair(hub, checkpoint, cli):
    """The text that the two halves give."""
    write_clip("a.wav", 0.5)
    whole = speechenc.convert(checkpoint("granite"), "whole.gguf", "f32")
    audio, text = (write_gguf(Path("half"), *half).read_bytes() for half in granite_pair(whole))
    hub.files = {"mmproj-model-f16.gguf": audio, "g-Q8_0.gguf": text, "g-Q4_K_M.gguf": b"unwanted"}
    return cli("transcribe", "a.wav", "-m", whole).text


@pytest.mark.parametrize("half", ["mmproj-model-f16.gguf", "g-Q8_0.gguf"])
def test_the_other_half_of_a_pair_is_fetched(hub, pair, cli, half):
    outcome = cli("transcribe", "a.wav", "-m", f"org/repo/{half}")
    assert (outcome.text, len(announced(outcome))) == (pair, 2)
    hub.requests.clear()
    assert (cli("transcribe", "a.wav", "-m", f"org/repo/{half}").text, hub.requests) == (pair, [])


def test_an_mmproj_needs_no_more_for_ctc_or_offline(hub, pair, cli, monkeypatch):
    name = "org/repo/mmproj-model-f16.gguf"
    text = cli("ctc", "a.wav", "-m", name).text
    assert (cli("info", name).status, len(hub.sent)) == (0, 1)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    outcome = cli("transcribe", "a.wav", "-m", name)
    assert outcome.text == text
    assert "warning: cannot fetch" in outcome.err


def test_halves_from_two_commits_find_each_other(hub, pair, cli):
    assert cli("info", "org/repo/mmproj-model-f16.gguf").status == 0
    hub.commit(dict(hub.files))
    assert cli("info", "org/repo/g-Q8_0.gguf").status == 0
    assert [name for name, _ in hub.sent] == ["mmproj-model-f16.gguf", "g-Q8_0.gguf"]
    hub.requests.clear()
    assert cli("transcribe", "a.wav", "-m", "org/repo/mmproj-model-f16.gguf").text == pair
    assert hub.requests == []


def test_a_lora_is_fetched(hub, granite_3, cli):  # noqa: F811
    hub.files = files_of(granite_3.pair)
    write_clip("a.wav", 0.3)
    outcome = cli("transcribe", "a.wav", "-m", "org/repo/mmproj.gguf")
    assert (outcome.status, [name for name, _ in hub.sent][1:]) == (0, ["g.gguf", "g-LoRA.gguf"])


@pytest.mark.parametrize(
    ("own", "kind", "expected"),
    [
        ("mmproj-asr-1.7B-f16.gguf", "", "asr-1.7B-bf16.gguf"),
        ("mmproj-asr-0.6B-Q8_0.gguf", "", "asr-0.6B-Q8_0.gguf"),
        ("asr-0.6B-Q4_K_M.gguf", "mmproj", "mmproj-asr-0.6B-bf16.gguf"),
        ("asr-0.6B-Q4_K_M.gguf", "lora", None),
    ],
)
def test_which_of_a_repositorys_files_is_the_companion(own, kind, expected):
    names = [f"asr-0.6B-{each}.gguf" for each in ("IQ2_XS", "Q4_K_M", "Q8_0", "bf16")]
    names += [f"mmproj-asr-0.6B-{each}.gguf" for each in ("Q8_0", "bf16")]
    names += ["asr-1.7B-bf16.gguf", "asr-1.7B-Q8_0-00001-of-00002.gguf", "imatrix.gguf", "a.md"]
    assert _best_named(kind, own, names) == expected


def test_a_timeout_of_years_still_downloads(hub, checkpoint, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**12)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10**12)
    hub.files = files_of(checkpoint("hubert"))
    assert family("org/repo") == family(checkpoint("hubert"))
