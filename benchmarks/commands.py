"""Whole processes of each command, beside the same work in a program that is already running."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import speechenc
from benchmarks.contenders import COMMAND, RATE
from benchmarks.materials import Jobs

# A child's peak memory starts at its parent's, so a small process stands between.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _process(*command):
    """Its seconds, and its peak memory in bytes."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", _WATCHER, *command]).split()
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _sizes(peak, gguf):
    return {"bytes": {"peak memory": peak, "GGUF": gguf.stat().st_size}}


def whole_processes(name, setup, options):
    jobs, threads, gguf = Jobs(setup), setup.threads, setup.gguf("q8_0")
    tasks = {"encode": "x.npy"}
    if name.startswith(("moonshine", "whisper", "parakeet")):
        tasks |= {"transcribe": "x.txt"}
    if name.startswith("wav2vec2"):
        tasks |= {"ctc": "x.txt", "align": "x.json"}
    with tempfile.TemporaryDirectory() as folder, speechenc.load(gguf, threads=threads) as model:
        for (task, output), length in product(tasks.items(), options.seconds):
            rounds = []
            for _ in range(options.rounds + 1):
                job = jobs.clip(length)
                call, files = partial(getattr(model, task), job.clips[0]), job.paths
                if task == "align":
                    text = model.ctc(job.paths[0]).text
                    (script := Path(folder, "script.txt")).write_text(text)
                    call, files = partial(call, text), [*files, script]
                settings = ["-m", gguf, "-t", str(threads), "-o", Path(folder, output), "-q"]
                whole, peak = _process(*COMMAND, task, *files, *settings)
                numpy, _ = _process(sys.executable, "-c", "import numpy")
                rounds.append((whole, _seconds(partial(call, sample_rate=RATE)), numpy))
            columns = zip(*rounds[1:], strict=True)
            seconds = dict(zip(("command", "compute", "import numpy"), columns, strict=True))
            case = f"{task} {length:g} s"
            yield {"case": case, "threads": threads, "seconds": seconds, **_sizes(peak, gguf)}
        converted = Path(folder, "x.gguf")
        whole, peak = _process(
            *COMMAND, "convert", setup.checkpoint, "-o", converted, "--type", "q8_0", "-q"
        )
        sizes = _sizes(peak, converted)
        yield {"case": "convert", "threads": threads, "seconds": {"command": [whole]}, **sizes}
