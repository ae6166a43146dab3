"""Running a sweep: a row for each configuration, judged against the CPU at `f32`."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.speech import open_speech
from speechenc.bench.isolation import isolated
from speechenc.bench.sweep import Configuration
from speechenc.bench.trial import Method, Trial, run_trial
from speechenc.bench.workload import synthetic_speech
from speechenc.engines.engine import thread_counts
from speechenc.errors import AudioError, SpeechencError
from speechenc.options import AudioOptions

# Relative errors. Those of 16 and 8 bits match the cosines that each type must reach, and that of
# `f32` allows for GPUs, which multiply it with 10-bit mantissas.
_MOST_DEVIATION = {"f32": 0.005, "f16": 0.014, "bf16": 0.045, "q8_0": 0.1}
_MOST_AT_FEWER_BITS = 0.5
_PREPARING_SECONDS = 1
_TOKENS_PER_SECOND = 4
"""Of read English, with its punctuation."""
_LONGEST_ESTIMATED = 30
"""Seconds. Longer audio is decoded in batches, whose speed one stream does not tell."""


@dataclass(frozen=True)
class Timing:
    """The seconds that one stage took."""

    median: float
    spread: float
    """The samples' standard deviation."""
    samples: list[float]


@dataclass(frozen=True)
class Comparison:
    """Speed ratios to another report's row. Above one, this machine is faster."""

    device: str
    threads: dict[str, int]
    encode: float
    token: float | None
    transcribe: float | None = None
    is_estimate: bool = False
    """Whether `transcribe` compares estimates."""


@dataclass(frozen=True)
class Row(Configuration):
    kernels: str | None = None
    fallbacks: list[str] = field(default_factory=list)
    times: dict[str, Timing] = field(default_factory=dict)
    times_real_time: float | None = None
    transcribe_real_time: float | None = None
    """From `times["transcribe"]` if that is there, and otherwise an estimate."""
    gflops: float | None = None
    peak_bytes: int | None = None
    device_bytes: int | None = None
    deviation: dict[str, float | None] = field(default_factory=dict)
    """The relative error against the CPU at `f32`; `None` where a result is not finite."""
    profile: dict[str, dict[str, float]] = field(default_factory=dict)
    comparison: Comparison | None = None
    error: str | None = None


def read_recording(path: str) -> Floats:
    with open_speech(path, AudioOptions()) as speech:
        samples = np.concatenate([np.zeros(0, np.float32), *speech.pieces])
    if not len(samples):
        raise AudioError(f"{speech.name}: no samples")
    return samples


def _timing(samples: list[float]) -> Timing:
    spread = statistics.stdev(samples) if len(samples) > 1 else 0.0
    return Timing(statistics.median(samples), spread, samples)


def estimated_transcription(row: Row) -> float | None:
    """The seconds to encode the clip and decode it once, were it speech at a usual pace."""
    if "token" not in row.times or row.seconds > _LONGEST_ESTIMATED:
        return None
    encode, prompt, token = (row.times[stage].median for stage in ("encode", "prompt", "token"))
    return encode + prompt + _TOKENS_PER_SECOND * row.seconds * token


def transcription_speed(row: Row) -> float | None:
    timing = row.times.get("transcribe")
    seconds = timing.median if timing else estimated_transcription(row)
    return row.jobs * row.seconds / seconds if seconds else None


def _measured(configuration: Configuration, trial: Trial) -> Row:
    times = {stage: _timing(samples) for stage, samples in trial.samples.items()}
    row = Row(
        **vars(replace(configuration, type=configuration.type or trial.types["encoder"])),
        kernels=trial.kernels,
        fallbacks=trial.fallbacks,
        times=times,
        times_real_time=configuration.jobs * configuration.seconds / times["encode"].median,
        gflops=configuration.jobs * trial.operations / times["encoder"].median / 1e9,
        peak_bytes=trial.peak_bytes,
        device_bytes=trial.device_bytes,
        profile=trial.profile,
    )
    return replace(row, transcribe_real_time=transcription_speed(row))


def judged(row: Row, trial: Trial, expected: dict[str, Floats]) -> Row:
    deviation: dict[str, float | None] = {}
    faults = []
    for half, values in trial.outputs.items():
        reference = expected[half].astype(np.float64)
        error = float(np.linalg.norm(values - reference) / np.linalg.norm(reference))
        deviation[half] = error if np.isfinite(error) else None
        if not error <= (most := _MOST_DEVIATION.get(trial.types[half], _MOST_AT_FEWER_BITS)):
            faults.append(f"the {half} is off by {error:.2g}, where {most:g} is allowed")
    fault = f"wrong results: {'; '.join(faults)}" if faults else None
    return replace(row, deviation=deviation, error=fault)


def run_sweep(
    configurations: Sequence[Configuration],
    method: Method,
    recording: Floats | None = None,
    announce: Callable[[int, Configuration, str], object] = lambda *_: None,
) -> Iterator[Row]:
    """A row for each configuration, on the recording (cut or repeated) or on synthetic audio."""
    untimed = replace(method, repetitions=0, warm_ups=0, profiles=False)
    prepared = set()

    def trial(configuration: Configuration, how: Method) -> Trial:
        if recording is None:
            clip = synthetic_speech(configuration.seconds)
        else:
            clip = np.resize(recording, round(configuration.seconds * SAMPLE_RATE))
        return isolated(partial(run_trial, configuration, clip, how, recording is not None))

    @cache
    def reference(model: str, seconds: float) -> dict[str, Floats]:
        plain = Configuration(model, "f32", "cpu", thread_counts("cpu", None), 1, seconds)
        return trial(plain, untimed).outputs

    def measure(number: int, configuration: Configuration) -> Row:
        # Converting and compiling happen once, and must count in neither time nor memory.
        if (key := (configuration.full_name, configuration.device)) not in prepared:
            announce(number, configuration, "preparing")
            short = replace(configuration, jobs=1, seconds=_PREPARING_SECONDS)
            trial(short, replace(untimed, tokens=min(1, method.tokens)))
            prepared.add(key)
        announce(number, configuration, "timing")
        result = trial(configuration, method)
        row = _measured(configuration, result)
        if not method.checks:
            return row
        announce(number, configuration, "checking")
        try:
            return judged(row, result, reference(configuration.model, configuration.seconds))
        except SpeechencError as error:
            return replace(row, error=f"not checked, since the CPU failed at f32: {error}")

    for number, configuration in enumerate(configurations):
        try:
            yield measure(number, configuration)
        except SpeechencError as error:
            yield Row(**vars(configuration), error=str(error))
