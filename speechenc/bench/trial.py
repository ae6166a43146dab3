"""One configuration, measured in this process."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import numpy as np

from speechenc.api import load
from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.bench.sweep import Configuration
from speechenc.bench.workload import Decoded, decode_fixed
from speechenc.engines.meter import Meter
from speechenc.errors import UsageError
from speechenc.models.decoding.streams import TokenNetwork
from speechenc.models.layers.joint import Transducer
from speechenc.models.parameters import Parameters
from speechenc.system import peak_memory

_DECODED_SECONDS = 30
"""The most audio that any decoder reads at once."""
_API_STAGES = {"front_end": "front end", "encoder": "encoder"}


@dataclass(frozen=True)
class Method:
    repetitions: int
    warm_ups: int
    tokens: int
    profiles: bool
    checks: bool


@dataclass(frozen=True)
class Trial:
    types: dict[str, str]
    """The coarsest type of the weights in the `encoder` and any `decoder`."""
    kernels: str
    fallbacks: list[str]
    samples: dict[str, list[float]]
    """Seconds, by stage."""
    operations: int
    peak_bytes: int
    device_bytes: int | None
    profile: dict[str, dict[str, float]]
    outputs: dict[str, Floats]
    """The results of the `encoder` and any `decoder`."""


def _coarsest_type(parameters: Parameters) -> str:
    kinds = (parameter.stored.type for parameter in parameters.used.values())
    return min(kinds, key=lambda kind: kind.block_bytes / kind.block_values).name


class _Job:
    def __init__(
        self, configuration: Configuration, number: int, tokens: int, stack: ExitStack
    ) -> None:
        shares = configuration.threads.items()
        threads = {name: (count + number) // configuration.jobs for name, count in shares}
        if not all(threads.values()):
            raise UsageError("more jobs than threads; raise -t")
        name, self._tokens = configuration.full_name, tokens
        self.model = stack.enter_context(load(name, device=configuration.device, threads=threads))
        self.types = {"encoder": _coarsest_type(self.model.network.parameters)}
        self.decoder: TokenNetwork | Transducer | None = None
        if tokens and (found := self.model.find_decoder()):
            _, self.decoder, parameters = found.load(self.model.engine)
            self.types["decoder"] = _coarsest_type(parameters)

    def encode(self, samples: Floats) -> None:
        self.model.stopwatch.seconds.clear()
        result = self.model.encode(samples, sample_rate=SAMPLE_RATE)
        self.frames, self._samples = result.embeddings, len(samples)

    def decode(self) -> Decoded:
        assert self.decoder
        encoder, most = self.model.network.encoder, _DECODED_SECONDS * SAMPLE_RATE
        grid, samples = encoder.grid("output"), min(self._samples, most)
        frames = self.frames[: int(_DECODED_SECONDS * grid.rate)]
        if (padded := encoder.padded_length(samples)) > samples:  # A decoder attends to it too.
            frames = np.resize(frames, (grid.frames_before(padded), frames.shape[1]))
        return decode_fixed(self.model.engine, self.decoder, [frames], self._tokens)

    @contextmanager
    def metered(self, profiles: bool = False) -> Iterator[Meter]:
        self.model.engine.meter = meter = Meter(profiles)
        yield meter
        self.model.engine.meter = None


def _at_once[Result](work: Callable[[_Job], Result], jobs: Sequence[_Job]) -> list[Result]:
    if len(jobs) == 1:
        return [work(jobs[0])]
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(work, jobs))


def _encoding(jobs: Sequence[_Job], clip: Floats) -> dict[str, float]:
    start = time.perf_counter()
    _at_once(lambda job: job.encode(clip), jobs)
    seconds = {"encode": time.perf_counter() - start}
    for stage, name in _API_STAGES.items():
        seconds[stage] = fmean(job.model.stopwatch.seconds[name] for job in jobs)
    return seconds


def _decoding(jobs: Sequence[_Job]) -> dict[str, float]:
    if not jobs[0].decoder:
        return {}
    decoded = _at_once(_Job.decode, jobs)
    return {
        "prompt": fmean(each.prompt_seconds for each in decoded),
        "token": fmean(each.token_seconds for each in decoded),
    }


def _transcribing(jobs: Sequence[_Job], clip: Floats) -> float:
    start = time.perf_counter()
    _at_once(lambda job: job.model.transcribe(clip, sample_rate=SAMPLE_RATE), jobs)
    return time.perf_counter() - start


def run_trial(
    configuration: Configuration, clip: Floats, method: Method, is_recorded: bool = False
) -> Trial:
    samples: dict[str, list[float]] = defaultdict(list)

    def loaded(stack: ExitStack, number: int) -> _Job:
        start = time.perf_counter()
        job = _Job(configuration, number, method.tokens, stack)
        samples["load"].append(time.perf_counter() - start)
        return job

    with ExitStack() as stack:
        jobs = [loaded(stack, number) for number in range(configuration.jobs)]
        # Were they to take turns, each would have to build its graph again.
        for work in (partial(_encoding, jobs, clip), partial(_decoding, jobs)):
            rounds = [work() for _ in range(method.warm_ups + method.repetitions)]
            for seconds in rounds[method.warm_ups :]:
                for stage in seconds:
                    samples[stage].append(seconds[stage])
        trial = _examined(jobs, clip, method.profiles, samples)
    # A decoder that is random, or hears no speech, loops or stops at once: its time means nothing.
    model = jobs[0].model
    is_real = is_recorded and not model.name.lower().startswith("random:")
    can_transcribe = is_real if jobs[0].decoder else model.network.encoder.alphabet
    if can_transcribe and method.tokens and method.repetitions:
        with ExitStack() as stack, suppress(UsageError):  # Such as a model that needs a language.
            jobs = [_Job(configuration, number, 0, stack) for number in range(configuration.jobs)]
            runs = max(method.warm_ups, 1) + method.repetitions  # The first loads the decoder.
            times = [_transcribing(jobs, clip) for _ in range(runs)]
            samples["transcribe"] = times[-method.repetitions :]
    while len(samples["load"]) < method.repetitions:
        with ExitStack() as stack:
            loaded(stack, configuration.jobs - 1)
    return trial


def _examined(
    jobs: Sequence[_Job], clip: Floats, profiles: bool, samples: dict[str, list[float]]
) -> Trial:
    """The trial, with its outputs, counts and profile from one more pass that is not timed."""
    job, engine, peak_bytes = jobs[0], jobs[0].model.engine, peak_memory()
    meters, outputs = {}, {}
    with job.metered(profiles) as meters["encoder"]:
        job.encode(clip)
    outputs["encoder"] = job.frames
    if job.decoder:
        with job.metered(profiles) as meters["decoder"]:
            outputs["decoder"] = job.decode().logits
    device_bytes = len(jobs) * max(meter.device_bytes for meter in meters.values())
    return Trial(
        types=job.types,
        kernels=engine.path,
        fallbacks=sorted(engine.fallbacks),
        samples=samples,
        operations=meters["encoder"].operations,
        peak_bytes=peak_bytes,
        device_bytes=device_bytes if engine.device.is_gpu else None,
        profile={half: dict(meter.seconds) for half, meter in meters.items() if profiles},
        outputs=outputs,
    )
