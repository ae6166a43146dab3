"""Silero VAD on trained weights, against the ONNX model and the region rules of its makers."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

import speechenc
from reference.corpus import data_folder, read
from speechenc.options import Vad
from speechenc.pipeline.vad.regions import Padder, RegionFinder, samples_in
from tests.silero_files import write_silero_bin
from tests.test_families import FASTEST_AND_STOCK

DATA = Path(find_spec("silero_vad").origin).with_name("data")
WEIGHTS = DATA / "silero_vad_16k.safetensors"


def makers_regions(probabilities, length, task):
    from silero_vad.utils_vad import get_speech_timestamps_from_probs

    found = get_speech_timestamps_from_probs(
        probabilities.tolist(),
        threshold=task.threshold,
        min_speech_duration_ms=round(1000 * task.min_speech),
        max_speech_duration_s=task.max_speech or np.inf,
        min_silence_duration_ms=round(1000 * task.min_silence),
        speech_pad_ms=round(1000 * task.speech_pad),
        audio_length_samples=length,
    )
    return [(each["start"], each["end"]) for each in found]


@pytest.fixture(scope="module")
def recording():
    """Speech, music and noise, with the makers' probabilities from one frame at a time."""
    names = ("quiet-speaker", "jazz-then-english", "speech-over-music")
    samples = np.concatenate([read(data_folder() / "hard-audio" / f"{n}.flac") for n in names])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(DATA / "silero_vad.onnx", options)
    padded, state, found = np.pad(samples, (64, 511)), np.zeros((2, 1, 128), np.float32), []
    for first in range(0, len(samples), 512):
        inputs = {"input": padded[None, first : first + 576], "state": state, "sr": np.array(16000)}
        probability, state = session.run(None, inputs)
        found.append(probability.item())
    return samples, np.array(found)


@pytest.mark.parametrize("kernels", FASTEST_AND_STOCK)
def test_probabilities_and_regions(recording, monkeypatch, kernels):
    monkeypatch.setenv("SPEECHENC_KERNELS", kernels)
    samples, expected = recording
    with speechenc.load(WEIGHTS, device="cpu") as model:
        found = model.vad(samples, sample_rate=16000)
    assert abs(found.probabilities - expected).max() < 1e-3
    regions = [(samples_in(each.start), samples_in(each.end)) for each in found.regions]
    assert regions == makers_regions(expected, len(samples), Vad()) != []


def test_the_file_of_whisper_cpp(recording, tmp_path):
    """It rounds the convolutions to float16, so it is held to the same rounding in safetensors."""
    tensors = load_file(WEIGHTS)
    path = write_silero_bin(tensors, tmp_path / "ggml-silero.bin")
    assert path.stat().st_size == 885_098  # That of ggml-silero-v6.2.0.bin on the hub.
    rounded = {k: v.astype(np.float16) if v.ndim == 3 else v for k, v in tensors.items()}
    save_file(rounded, tmp_path / "rounded.safetensors")
    found = []
    for name in (path, tmp_path / "rounded.safetensors"):
        with speechenc.load(name, device="cpu") as model:
            found.append(model.vad(recording[0], sample_rate=16000).probabilities)
    np.testing.assert_array_equal(*found)
    assert abs(found[0] - recording[1]).mean() < 1e-3


@pytest.mark.parametrize("seed", range(4))
def test_the_rules_for_regions_on_random_probabilities(seed):
    random = np.random.default_rng(seed)
    for _ in range(250):
        probabilities = np.repeat(random.random(60), random.integers(1, 12, 60))
        length = 512 * len(probabilities) - int(random.integers(512))
        task = Vad(
            threshold=random.choice([0.1, 0.5, 0.8]),
            min_speech=random.choice([0, 0.25, 0.512]),
            max_speech=random.choice([None, 1.5, 3]),
            min_silence=random.choice([0, 0.1, 0.32, 2]),
            speech_pad=random.choice([0, 0.03, 0.4]),
        )
        finder, padder, found = RegionFinder(task, 512), Padder(samples_in(task.speech_pad)), []
        blocks = np.array_split(probabilities, random.integers(1, 90))
        for block, end in zip(blocks, [None] * (len(blocks) - 1) + [length], strict=True):
            found += padder.feed(finder.feed(block, end), finder.horizon, end)
        assert found == makers_regions(probabilities, length, task), task
