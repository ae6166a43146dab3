"""Check a GPU: every family's parity with no fallback, then timings beside transformers on it.

    python -m benchmarks.gpu                      # CUDA
    python -m benchmarks.gpu -d metal --torch-device mps moonshine-tiny

It needs the `reference` group and pytest, and no corpus. Times run from samples on the host to
embeddings on the host. transformers gets a batch of one, in float16 unless it is on the CPU.
"""

import argparse
import os
import statistics
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import speechenc
from benchmarks.materials import prepare
from reference.checkpoints import voice_like
from reference.corpus import COSINE, cosines

MODELS = [
    *("moonshine-tiny", "whisper-base", "wav2vec2-base-960h"),
    *("qwen3-asr-0.6b", "granite-speech-4.1-2b", "w2v-bert-2.0"),
]


def check_parity(device):
    # Left to themselves, CUDA and Vulkan multiply float32 with 10-bit mantissas.
    exact = {"NVIDIA_TF32_OVERRIDE": "0", "GGML_VK_DISABLE_F16": "1"}
    environment = os.environ | exact | {"SPEECHENC_TEST_DEVICES": device}
    tests = Path(__file__).parents[1] / "tests" / "backends" / "test_parity.py"
    return subprocess.call([sys.executable, "-m", "pytest", tests], env=environment) == 0


def measured(run, samples, rounds):
    """The result, and the median seconds of a length seen before and of a new one."""
    result = run(samples)
    repeated = timeit.repeat(partial(run, samples), number=1, repeat=rounds)
    clips = [samples[: -640 * (number + 1)] for number in range(rounds)]
    new = [timeit.timeit(partial(run, clip), number=1) for clip in clips]
    return result, statistics.median(repeated), statistics.median(new)


def with_transformers(checkpoint, device, samples, rounds):
    """The output in float32 on the CPU, and the measurements on the device."""
    import torch

    from reference import load_reference

    @torch.inference_mode()
    def run(clip, device="cpu", dtype=torch.float32):
        output = model(front_end.features(clip).to(device, dtype))
        return output.reshape(-1, output.shape[-1]).float().cpu().numpy()

    front_end, model = load_reference(checkpoint), load_reference(checkpoint)
    expected, dtype = run(samples), torch.float32 if device == "cpu" else torch.float16
    model.to(device, dtype)
    return expected, measured(partial(run, device=device, dtype=dtype), samples, rounds)


def compare(name, options):
    """Print a model's rows; return whether they are accurate and free of fallbacks."""
    setup = prepare(name, options.folder / name, threads=None)
    samples, is_reliable = voice_like(round(16000 * options.seconds)), True
    expected, theirs = with_transformers(
        setup.checkpoint, options.torch_device, samples, options.rounds
    )

    def show(tool, result, repeated, new, fallbacks=""):
        cosine = cosines(result, expected[: len(result)]).mean()  # Less Whisper's padding.
        pairs = zip((repeated, new), theirs[1:], strict=True)
        times = " | ".join(f"{1000 * own:.1f} | {other / own:.2f}" for own, other in pairs)
        print(f"| {name} | {tool} | {times} | {cosine:.5f} | {fallbacks} |", flush=True)
        return cosine

    show(f"transformers on {options.torch_device}", *theirs)
    for kind in ("f16", "q8_0"):
        with speechenc.load(setup.gguf(kind), device=options.device) as model:

            def run(clip, model=model):
                return model.encode(clip, sample_rate=16000).embeddings

            ours, fallbacks = measured(run, samples, options.rounds), sorted(model.engine.fallbacks)
        cosine = show(f"speechenc {kind}", *ours, ", ".join(fallbacks) or "none")
        is_reliable &= cosine > COSINE[kind] and not fallbacks
    return is_reliable


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("-d", "--device", default="cuda")
    parser.add_argument("--torch-device", default="cuda")
    parser.add_argument("--seconds", type=float, default=11)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--skip-parity", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    if status := subprocess.call([sys.executable, "-m", "speechenc", "devices", options.device]):
        sys.exit(status)
    verdicts = [options.skip_parity or check_parity(options.device)]
    print("\n| model | tool | repeated, ms | ratio | new length, ms | ratio | cosine | fallbacks |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    verdicts += [compare(name, options) for name in options.models]
    sys.exit(0 if all(verdicts) else "error: some results are wrong, or fell back to the CPU")


if __name__ == "__main__":
    main()
