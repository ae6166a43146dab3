"""How encoders and decoders gain from more threads, on random weights at the published sizes.

    python -m benchmarks.threads --threads 1,2,4,8,16

The thread counts take turns, and every round has a new length near 11 s.
"""

import argparse
import statistics
import timeit
from contextlib import ExitStack
from functools import partial

import speechenc
from speechenc.bench.workload import decode_fixed, synthetic_speech

MODELS = [
    *("moonshine-tiny", "whisper-base", "wav2vec2-base-960h", "qwen3-asr-0.6b"),
    *("granite-speech-4.1-2b", "w2v-bert-2.0", "parakeet-tdt-0.6b-v3"),
]
_DECODERS = ("moonshine", "whisper", "qwen3", "parakeet")
_TOKENS = 24


def show(name, work, rounds):
    """`rounds` has the seconds of each count. The first round warms up."""
    medians = [statistics.median(each) for each in zip(*rounds[1:], strict=True)]
    gains = " | ".join(f"{medians[0] / each:.1f}" for each in medians[1:])
    print(f"| {name} | {work} | {1000 * medians[0]:.2f} | {gains} |", flush=True)


def sweep(name, options):
    with ExitStack() as stack:
        load = partial(speechenc.load, f"random:{name}:{options.type}", device="cpu")
        models = [stack.enter_context(load(threads=count)) for count in options.threads]
        encoders = [partial(model.encode, sample_rate=16000) for model in models]
        clips = [synthetic_speech(11.3 - 0.1 * number) for number in range(1 + options.rounds)]
        rounds = [[timeit.timeit(partial(run, x), number=1) for run in encoders] for x in clips]
        show(name, "encoder", rounds)
        if not name.startswith(_DECODERS):
            return
        frames = [encoders[0](clips[0]).embeddings]
        decoders = [
            partial(decode_fixed, each.engine, each.find_decoder().load(each.engine)[1], frames)
            for each in models
        ]
        rounds = [[run(_TOKENS).token_seconds for run in decoders] for _ in clips]
        show(name, "one token", rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--threads", type=lambda text: [*map(int, text.split(","))], required=True)
    parser.add_argument("--type", default="q8_0")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    first, *others = options.threads
    print(f"| model | work | ms on {first} | {' | '.join(f'gain on {n}' for n in others)} |")
    print(f"|---|---|{'--:|' * len(options.threads)}")
    for name in options.models:
        sweep(name, options)


if __name__ == "__main__":
    main()
