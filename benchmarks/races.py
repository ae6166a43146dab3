"""Who races whom, and at what. Each suite yields one record per model, case and thread count."""

import os
import re
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.contenders import ONE_ONNX_LENGTH, USUAL_SECONDS, runs
from benchmarks.materials import SPREAD, Jobs
from benchmarks.racing import field
from reference.corpus import cosines, word_error_rate

_ENCODERS = (
    "speechenc q8_0, speechenc f16, speechenc bf16, speechenc f32, torch f32, torch bf16, "
    "torch int8, onnxruntime f32, onnxruntime int8, transcribe.cpp q8_0, transcribe.cpp f16, "
    "faster-whisper int8"
)
_TRANSCRIBERS = (
    "speechenc q8_0, speechenc f16, transcribe.cpp q8_0, transcribe.cpp f16, faster-whisper int8, "
    "moonshine-onnx published encoder, moonshine-onnx exported encoder, "
    "onnx-transducer int8, torch f32, torch int8"
)
_BULK_ENCODERS = (
    "speechenc q8_0, speechenc q8_0 command, onnxruntime int8, onnxruntime int8 batched, "
    "onnxruntime int8 per core"
)
_BULK_TRANSCRIBERS = (
    "speechenc q8_0, speechenc q8_0 command, transcribe.cpp q8_0, transcribe.cpp q8_0 batched, "
    "faster-whisper int8, faster-whisper int8 batched, moonshine-onnx exported encoder, "
    "moonshine-onnx published encoder per core, moonshine-onnx exported encoder per core, "
    "onnx-transducer int8, onnx-transducer int8 per core"
)
_ONE_LENGTH = "speechenc q8_0, speechenc f16, torch f32, onnxruntime f32, onnxruntime int8"
_COMMANDS = (
    "speechenc q8_0 command, transcribe.cpp q8_0 command, "
    "moonshine-onnx published encoder command, moonshine-onnx exported encoder command"
)
_TRAINED_DECODERS = ("moonshine", "whisper", "parakeet")  # Random ones never end.


def _entered(names, model, options, task="encode"):
    able = (each for each in names.split(", ") if runs(each, model, task))
    return [each for each in able if re.search(options.only, each)]


def _accuracy(contender, rounds):
    """The word error rate in percent, or the mean cosine per frame to transformers in float32."""
    jobs, turns = zip(*rounds, strict=True)
    results = [turn[contender][0] for turn in turns]
    if isinstance(results[0], str):
        return jobs[0].text and word_error_rate([job.text for job in jobs], results)
    if results[0] is None or "torch f32" not in turns[0] or len(jobs[0].pieces) > 1:
        return None
    # Only speechenc cuts off Whisper's padding.
    pairs = zip(results, (turn["torch f32"][0] for turn in turns), strict=True)
    return np.concatenate([cosines(a[: len(b)], b[: len(a)]) for a, b in pairs]).mean()


def _race(racers, contenders, setup, case, new_job, budget, least=1):
    rounds = racers.race(contenders, setup, new_job, budget, least)
    return {
        "case": case,
        "threads": setup.threads,
        "seconds": {each: [turn[each][1] for _, turn in rounds] for each in contenders},
        "accuracy": {each: _accuracy(each, rounds) for each in contenders},
    }


def _clips(contenders, setup, options):
    jobs = Jobs(setup)
    with field(contenders) as racers:
        for threads in options.threads:
            setup, is_usual = replace(setup, threads=threads), threads == options.threads[0]
            # The shortest clip has kernels of its own, and the longest grows everyone's buffers.
            extremes = min(options.seconds), 1.05 * max(options.seconds) if is_usual else 2
            for seconds in extremes[len(options.seconds) == 1 :]:
                racers.warm(contenders, setup, jobs.clip(seconds, 0))
            for seconds in options.seconds:
                case, new_job = f"{seconds:g} s", partial(jobs.clip, seconds)
                least = options.rounds if is_usual and seconds == USUAL_SECONDS else 1
                yield _race(racers, contenders, setup, case, new_job, options.budget, least)


def _bulk(contenders, setup, options):
    jobs = Jobs(setup)
    cases = (
        (f"{options.recording / 60:g} min", jobs.recording, options.recording),
        (f"{options.files} files", jobs.files, options.files),
    )
    with field(contenders) as racers:
        racers.warm(contenders, setup, jobs.files(max(2, options.files // 10)))
        for case, make, size in cases:
            if size:
                yield _race(racers, contenders, setup, case, partial(make, size), options.budget)


def encode(name, setup, options):
    yield from _clips(_entered(_ENCODERS, name, options), setup, options)


def bulk_encode(name, setup, options):
    """For the models whose fastest peer, ONNX Runtime, also runs in batches."""
    if name.startswith(("moonshine", "wav2vec2", "whisper")):
        yield from _bulk(_entered(_BULK_ENCODERS, name, options), setup, options)


def _usual_clip(contenders, setup, options, spread, least):
    new_job = partial(Jobs(setup).clip, USUAL_SECONDS, spread)
    with field(contenders) as racers:
        racers.warm(contenders, setup, new_job())
        return _race(
            racers, contenders, setup, f"{USUAL_SECONDS} s", new_job, options.budget, least
        )


def one_length(name, setup, options):
    """For the models whose ONNX exports cannot take part in `encode`."""
    if name.startswith(ONE_ONNX_LENGTH):
        contenders = [each for each in _ONE_LENGTH.split(", ") if re.search(options.only, each)]
        yield _usual_clip(contenders, setup, options, spread=0, least=options.rounds)


def avx2(name, setup, options):
    """Every process is told that the processor has AVX2 and no more, and picks its own path."""
    library = setup.folder.resolve() / "only_avx2.so"
    source = Path(__file__).with_name("only_avx2.c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
    # Without its instruction, bfloat16 is emulated and far slower than float32.
    contenders = [each for each in _entered(_ENCODERS, name, options) if "bf16" not in each]
    with mock.patch.dict(os.environ, LD_PRELOAD=str(library)):
        record = _usual_clip(contenders, setup, options, spread=SPREAD, least=1)
    yield record


def transcribe(name, setup, options):
    if name.startswith(_TRAINED_DECODERS):
        contenders = _entered(f"{_TRANSCRIBERS}, {_COMMANDS}", name, options, "transcribe")
        yield from _clips(contenders, replace(setup, task="transcribe"), options)


def bulk_transcribe(name, setup, options):
    if name.startswith(_TRAINED_DECODERS):
        contenders = _entered(_BULK_TRANSCRIBERS, name, options, "transcribe")
        yield from _bulk(contenders, replace(setup, task="transcribe"), options)
