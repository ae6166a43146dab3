"""Check `speechenc bench` against a stopwatch, and copies of a command against one. Run it alone.

python -m benchmarks.bench_checks
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

COMMAND = [sys.executable, "-m", "speechenc"]
SAMPLE = Path(__file__).parents[1] / "samples" / "hello.flac"
ROUNDS, COPIES = 3, 4

STOPWATCH = """
import statistics, timeit, numpy, speechenc
model = speechenc.load("random:moonshine-base", device="cpu")
samples = numpy.random.default_rng(0).normal(0, 0.1, 160000).astype("f4")
times = timeit.repeat(lambda: model.encode(samples, sample_rate=16000), number=1, repeat=6)
print(statistics.median(times[1:]))
"""


def timed(command):
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True).stdout
    return time.perf_counter() - start, output


def agreement():
    print(f"bare bench, empty cache: {timed([*COMMAND, 'bench'])[0]:.1f} s")
    for _ in range(ROUNDS):
        seconds, output = timed([*COMMAND, "bench", "-d", "cpu", "--format", "json"])
        ours = json.loads(output)["results"][0]["times"]["encode"]["median"]
        outside = float(timed([sys.executable, "-c", STOPWATCH])[1])
        figures = f"it says {1000 * ours:.1f} ms, and a stopwatch {1000 * outside:.1f} ms"
        print(f"warm cache: {seconds:.1f} s; {figures}")


def at_once(command):
    start = time.perf_counter()
    copies = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(COPIES)]
    assert [copy.wait() for copy in copies] == [0] * COPIES
    return time.perf_counter() - start


def sharing(folder):
    samples, rate = soundfile.read(SAMPLE)
    cases = (("encode", 180, ["--pool", "mean"]), ("transcribe", 10, []))
    for task, seconds, options in cases:
        soundfile.write(path := folder / f"{task}.wav", np.resize(samples, seconds * rate), rate)
        command = [*COMMAND, task, path, "-m", "random:moonshine-base", "-q", *options]
        timed(command)
        rounds = [(timed(command)[0], at_once(command)) for _ in range(ROUNDS)]
        shares = [COPIES * alone / together for alone, together in rounds]
        print(
            f"{task}, {statistics.median(alone for alone, _ in rounds):.2f} s alone: "
            f"{COPIES} copies keep {', '.join(f'{share:.0%}' for share in shares)} of its rate"
        )


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"SPEECHENC_CACHE": f"{folder}/cache", "HF_HUB_OFFLINE": "1"}
        agreement()
        sharing(Path(folder))


if __name__ == "__main__":
    main()
