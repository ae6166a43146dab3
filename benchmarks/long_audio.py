"""Time and peak memory for 60 minutes from a pipe to an `.npy`, against 6 minutes.

`python -m benchmarks.long_audio MODEL` fails if the long run takes over 10.5 times as long as the
short one, or needs 50 MB more.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

SAMPLE = Path(__file__).parents[1] / "samples" / "hello.flac"
MOST_TIME, MOST_MEGABYTES = 10.5, 50


def measure(model, minutes, output):
    """Seconds, and peak megabytes, of the whole command."""
    samples, rate = soundfile.read(SAMPLE, dtype="int16")
    second_of = np.resize(samples, 60 * rate).astype("<i2").reshape(60, rate)
    command = [sys.executable, "-m", "speechenc", "encode", "-", "-m", model, "-o", output, "-q"]
    began = time.perf_counter()
    process = subprocess.Popen(
        [*command, "--raw", "s16le", "--rate", str(rate)], stdin=subprocess.PIPE
    )
    with process.stdin as pipe:
        for second in range(60 * minutes):
            pipe.write(second_of[second % 60].data)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(process.returncode)
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="moonshine-tiny:q8_0")
    model, figures = parser.parse_args().model, []
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.npy")
        measure(model, 1, output)  # Converts the model and compiles its kernels.
        for minutes in (6, 60):
            figures.append(measure(model, minutes, output))
            seconds, megabytes = figures[-1]
            shape = np.load(output, mmap_mode="r").shape
            print(f"{minutes:2} minutes: {seconds:6.2f} s, {megabytes:4.0f} MB, shape {shape}")
    (short_time, short_memory), (long_time, long_memory) = figures
    ratio, growth = long_time / short_time, long_memory - short_memory
    print(f"{ratio:.2f} times as long, {growth:+.1f} MB")
    return 0 if ratio <= MOST_TIME and growth < MOST_MEGABYTES else 1


if __name__ == "__main__":
    sys.exit(main())
