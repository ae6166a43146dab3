"""Race the encoders on a GPU against transformers on it. `.ci/gpu` builds ggml and runs this.

    python -m benchmarks.gpu                      # CUDA
    python -m benchmarks.gpu -d metal --torch-device mps moonshine-tiny

It needs the `reference` group, and no download: the weights are random, at the published sizes.
Times run from samples on the host to embeddings on the host. transformers is in float16, and gets
a corpus sorted by length, in padded batches without masks.
"""

import argparse
import statistics
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

import speechenc
from reference import load_reference, save_published
from reference.checkpoints import voice_like
from reference.corpus import COSINE, cosines

MODELS = [
    *("moonshine-tiny", "whisper-base", "whisper-large-v3-turbo", "wav2vec2-base-960h"),
    *("qwen3-asr-0.6b", "granite-speech-4.1-2b", "w2v-bert-2.0", "parakeet-tdt-0.6b-v3"),
]
KINDS = ("f16", "q8_0")
RATE, CORPUS, BATCH = 16000, 48, 16


def prepare(name, folder):
    if not (checkpoint := folder / name).exists():
        save_published(name, checkpoint)
    for kind in KINDS:
        if not (path := folder / f"{name}.{kind}.gguf").exists():
            speechenc.convert(checkpoint, path, type=kind)


def seconds(run, clips):
    return timeit.timeit(partial(run, clips), number=1)


def measured(run, samples, rounds):
    """Median seconds of a clip at a length seen before and at a new one, and those of a corpus."""
    random, speech = np.random.default_rng(0), voice_like(20 * RATE)
    corpora = [[speech[:end] for end in random.integers(2 * RATE, 20 * RATE, CORPUS)] for _ in "ab"]
    repeated = [seconds(run, [samples]) for _ in range(3 + rounds)][3:]
    new = [seconds(run, [samples[: -1280 * (number + 1)]]) for number in range(rounds)]
    corpus = min(seconds(run, each) for each in corpora)
    return statistics.median(repeated), statistics.median(new), corpus


def with_transformers(checkpoint, device, samples, rounds):
    """Its output in float32, its times, and the seconds of one clip without the front end."""
    import torch

    reference = load_reference(checkpoint)

    def features(clips, dtype=torch.float16):
        padded = [np.pad(clip, (0, len(clips[-1]) - len(clip))) for clip in clips]
        return torch.cat([reference.features(clip) for clip in padded]).to(device, dtype)

    @torch.inference_mode()
    def network(batch):
        output = reference(batch)
        return output.reshape(-1, output.shape[-1]).float().cpu().numpy()

    def run(clips):
        clips = sorted(clips, key=len)
        for first in range(0, len(clips), size):
            network(features(clips[first : first + size]))

    size = 1 if checkpoint.name.startswith("qwen3") else BATCH  # Its reference takes one clip.
    reference.to(device)
    expected = network(features([samples], torch.float32))
    reference.half()
    times, batch = measured(run, samples, rounds), features([samples])
    return expected, times, statistics.median(seconds(network, batch) for _ in range(rounds))


def compare(name, options):
    """Print a model's rows; return whether they are accurate and free of fallbacks."""
    samples, is_reliable = voice_like(round(RATE * options.seconds)), True
    expected, theirs, alone = with_transformers(
        options.folder / name, options.torch_device, samples, options.rounds
    )

    def show(tool, times, *notes):
        pairs = zip(times, theirs, strict=True)
        cells = (f"{1000 * own:.1f} | {other / own:.2f}" for own, other in pairs)
        print("|", " | ".join([name, tool, *cells, *notes]), "|", flush=True)

    show("transformers", theirs, "", f"{1000 * alone:.1f} ms without the front end")
    for kind in KINDS:
        path = options.folder / f"{name}.{kind}.gguf"
        with speechenc.load(path, device=options.device) as model, ThreadPoolExecutor(32) as pool:
            encode = partial(model.encode, sample_rate=RATE)

            def run(clips, encode=encode):
                return list((pool.map if clips[1:] else map)(encode, clips))

            result = encode(samples).embeddings
            times, fallbacks = measured(run, samples, options.rounds), model.engine.fallbacks
        cosine = cosines(result, expected[: len(result)]).mean()  # Less Whisper's padding.
        notes = " ".join(f"{each} on the CPU" for each in fallbacks)
        show(f"speechenc {kind}", times, f"{cosine:.5f}", notes)
        is_reliable &= cosine > COSINE[kind] and not fallbacks
    return is_reliable


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("-d", "--device", default="cuda")
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--seconds", type=float, default=11)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--prepare", action="store_true", help="only write the model files")
    parser.add_argument("--folder", type=Path, default=Path("build/gpu/models"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(prepare, options.models, repeat(options.folder)))
    if options.prepare:
        return
    print("| model | tool | repeated, ms | ratio | new length, ms | ratio ", end="")
    print(f"| {CORPUS} clips, ms | ratio | cosine | |\n|---|---|{'--:|' * 7}---|")
    verdicts = [compare(name, options) for name in options.models]
    sys.exit(0 if all(verdicts) else "error: some results are wrong, or fell back to the CPU")


if __name__ == "__main__":
    main()
