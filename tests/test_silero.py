"""Silero VAD's files, and its probabilities against stored outputs of PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import speechenc
from reference.checkpoints import voice_like
from speechenc.loading.naming import HubFile, parse_name
from speechenc.pipeline.vad import detection
from tests.helpers import SAMPLE
from tests.silero_files import fourier_basis, write_silero_bin
from tests.test_families import FASTEST_AND_STOCK, stored


@pytest.fixture(scope="module")
def tensors(checkpoint):
    basis = {"stft_conv.weight": fourier_basis()}
    return load_file(checkpoint("silero") / "model.safetensors") | basis


def error_of(name):
    samples, expected = stored("silero")
    with speechenc.load(name, device="cpu") as model:
        found = model.vad(samples, sample_rate=16000)
    np.testing.assert_allclose(found.times, 0.032 * np.arange(len(expected["output"])))
    return abs(found.probabilities - expected["output"][:, 0]).max()


@pytest.mark.parametrize("kernels", FASTEST_AND_STOCK)
@pytest.mark.parametrize("frames", [1, 7, 512])
def test_state_and_context_carry_from_pass_to_pass(checkpoint, monkeypatch, kernels, frames):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    monkeypatch.setattr(detection, "_PASS_FRAMES", frames)
    assert error_of(checkpoint("silero")) < 1e-6


def test_each_kind_of_file_opens_and_converts(tensors, tmp_path):
    save_file(tensors, makers := tmp_path / "silero_vad_16k.safetensors")
    halved = write_silero_bin(tensors, tmp_path / "ggml-silero-v6.2.0.bin")
    for path, tolerance in ((makers, 1e-6), (halved, 1e-4)):
        converted = speechenc.convert(path, path.with_suffix(".gguf"), "q8_0")
        assert max(error_of(path), error_of(converted)) < tolerance
        description = speechenc.describe(converted)
        assert (list(description.types), description.commands) == (["f32"], ["encode", "vad"])


def test_the_catalogue_names_a_file_on_the_hub():
    file = HubFile("ggml-org/whisper-vad", "ggml-silero-v6.2.0.bin")
    assert parse_name("silero-vad") == (file, None)


def test_a_file_that_is_another_model_or_damaged_is_refused(cli, tensors, tmp_path):
    whole = write_silero_bin(tensors, tmp_path / "whole.bin").read_bytes()
    (tmp_path / "short.bin").write_bytes(whole[:-9])
    (tmp_path / "header.bin").write_bytes(whole[:30])
    write_silero_bin(tensors, tmp_path / "window.bin", window=256)
    write_silero_bin(tensors | {"stft_conv.weight": 2 * fourier_basis()}, tmp_path / "basis.bin")
    save_file({k: v for k, v in tensors.items() if "conv3" not in k}, tmp_path / "part.safetensors")
    causes = {
        "short.bin": "cut short",
        "header.bin": "cut short",
        "window.bin": "n_window = 256",
        "basis.bin": "not a Hann-windowed DFT",
        "part.safetensors": "conv3.weight is missing",
    }
    for name, cause in causes.items():
        cli("vad", SAMPLE, "-q", "-m", name).assert_fails(1, name, cause)


def test_recordings_that_share_passes_keep_their_own_states(checkpoint, monkeypatch):
    monkeypatch.setattr(detection, "_PASS_FRAMES", 64)
    clips = [voice_like(count, seed) for seed, count in enumerate((40_000, 3000, 70_000, 1) * 4)]
    with speechenc.load(checkpoint("silero"), device="cpu", threads=1) as model:

        def probabilities(clip):
            return model.vad(clip, sample_rate=16000).probabilities

        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(probabilities, clips))
        for clip, found in zip(clips, together, strict=True):
            np.testing.assert_allclose(found, probabilities(clip), atol=1e-6)


def test_samples_far_beyond_full_scale_are_refused(checkpoint):
    with speechenc.load(checkpoint("silero")) as model, pytest.raises(speechenc.AudioError):
        model.vad(voice_like(9000) * np.float32(1e30), sample_rate=16000)
