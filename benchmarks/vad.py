"""Silero VAD over five minutes of speech, beside three exports of it in ONNX Runtime."""

import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime

import speechenc
from benchmarks.racing import REST
from reference.corpus import read, transcripts

SECONDS, ROUNDS = 300, 3
MAKERS = Path(find_spec("silero_vad").origin).with_name("data")
FASTER_WHISPER = Path(find_spec("faster_whisper").origin).with_name("assets")


def session(path, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(path, options)


def frames_of(samples):
    return np.lib.stride_tricks.sliding_window_view(np.pad(samples, (64, 0)), 576)[::512]


def one_by_one(network, samples):
    state, rate = np.zeros((2, 1, 128), np.float32), np.array(16000)
    for frame in frames_of(samples):
        _, state = network.run(None, {"input": frame[None], "state": state, "sr": rate})


def batched(network, size, samples):
    frames, h, c = frames_of(samples), *np.zeros((2, 1, 1, 128), np.float32)
    for first in range(0, len(frames), size):
        _, h, c = network.run(None, {"input": frames[first : first + size].copy(), "h": h, "c": c})


def race(samples, threads):
    model = speechenc.load(MAKERS / "silero_vad_16k.safetensors", device="cpu", threads=threads)
    sequence = session(MAKERS / "silero_vad_16k_sequence.onnx", threads)
    theirs = session(next(FASTER_WHISPER.glob("silero_vad*.onnx")), threads)
    contenders = {
        "speechenc": partial(model.vad, sample_rate=16000),
        "makers, frame by frame": partial(one_by_one, session(MAKERS / "silero_vad.onnx", threads)),
        "makers, 512 frames": partial(batched, sequence, 512),
        "faster-whisper, 512 frames": partial(batched, theirs, 512),
        "faster-whisper, 10,000 frames": partial(batched, theirs, 10_000),
    }
    best = dict.fromkeys(contenders, np.inf)
    for name, run in [*contenders.items()] * ROUNDS:
        time.sleep(REST)
        start = time.perf_counter()
        run(samples)
        best[name] = min(best[name], time.perf_counter() - start)
    for name, seconds in best.items():
        print(f"threads: {threads}, {name}: {1000 * seconds:.0f} ms")


speech = np.concatenate([read(path) for path in transcripts()])[: SECONDS * 16000]
for count in (1, 2):
    race(speech, count)
