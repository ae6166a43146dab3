"""Corpus runs: short clips against long ones, memory, a large manifest, and a rerun.

`python -m benchmarks.corpus MODEL` fails if 1,000 clips of 1 to 3 s run at under 70% of the speed
of 11 s clips or need 50 MB more than a fifth of them, if a manifest of 100,000 entries takes over
5 s to give its first result, or if a rerun with nothing to do loads the model.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.long_audio import SAMPLE

LEAST_SPEED, MOST_MEGABYTES, MOST_SECONDS = 0.7, 50, 5


def write_clips(folder, lengths):
    (speech, rate), chance = soundfile.read(SAMPLE, dtype="int16"), np.random.default_rng(0)
    folder.mkdir()
    for number, seconds in enumerate(lengths):
        samples = np.resize(np.roll(speech, chance.integers(len(speech))), round(seconds * rate))
        soundfile.write(folder / f"{number:04}.wav", samples, rate)
    return folder


def measure(command, inputs):
    """What the command says of itself, its seconds and its peak megabytes."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [*command, inputs, "-o", f"{inputs}-out/", "--timing"], stderr=subprocess.PIPE, text=True
    )
    with process.stderr:
        report = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(report)
    return report, seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def throughput(command, folder, count):
    lengths, speeds, peaks = np.random.default_rng(1).uniform(1, 3, count), {}, {}
    corpora = {"long": [11] * (count // 20), "few": lengths[: count // 5], "short": lengths}
    for name, clips in corpora.items():
        report, _, peaks[name] = measure(command, write_clips(folder / name, clips))
        speeds[name] = float(re.search(r"([\d.]+)x real time", report)[1])
        label = f"{len(clips):5} clips of {np.mean(clips):4.1f} s"
        print(f"{label}: {speeds[name]:4.0f}x real time, {peaks[name]:4.0f} MB")
    report, seconds, _ = measure(command, folder / "short")
    ratio, has_loaded = speeds["short"] / speeds["long"], " kernels" in report
    print(f"short clips run at {ratio:.0%} of the speed of long ones")
    print(f"a rerun takes {seconds:.2f} s, and loads {'the' if has_loaded else 'no'} model")
    is_flat = peaks["short"] - peaks["few"] < MOST_MEGABYTES
    return ratio >= LEAST_SPEED and is_flat and not has_loaded


def large_manifest(command, folder):
    manifest, output = folder / "manifest.jsonl", folder / "large"
    entries = (
        {"audio_filepath": f"clips/{n // 1000}/{n % 1000:04}.wav", "duration": 2, "text": "a b"}
        for n in range(100_000)
    )
    manifest.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    (folder / "clips").mkdir()
    write_clips(folder / "clips" / "0", [2] * 1000)
    began = time.perf_counter()
    with subprocess.Popen([*command, "--manifest", manifest, "-o", f"{output}/", "-q"]) as process:
        while not any(output.glob("0/*")) and process.poll() is None:
            time.sleep(0.01)
        seconds, is_running = time.perf_counter() - began, process.poll() is None
        process.terminate()
    print(f"a manifest of 100,000 entries gives its first result after {seconds:.2f} s")
    return is_running and seconds <= MOST_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed on.")
    parser.add_argument("model")
    parser.add_argument("--task", default="encode")
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--only", choices=["throughput", "manifest"])
    settings, others = parser.parse_known_args()
    command = [sys.executable, "-m", "speechenc", settings.task, "-m", settings.model, *others]
    with tempfile.TemporaryDirectory() as name:
        folder, passed = Path(name), True
        measure(command, write_clips(folder / "warm", [1, 2, 3, 11]))  # Fills the cache.
        if settings.only != "manifest":
            passed &= throughput(command, folder, settings.clips)
        if settings.only != "throughput":
            passed &= large_manifest(command, folder)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
