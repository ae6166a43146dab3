"""What `.ci/windows` runs first: the commands as a user calls them, on trained weights."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[1] / "samples" / "hello.flac"
SAID = "The small boat left the harbor just before the rain began."
COMMAND = [sys.executable, "-m", "speechenc"]
MODEL = ["-m", "whisper-tiny:q8_0"]


def speechenc(*arguments, piped=b"", model=MODEL):
    print("speechenc", *arguments, flush=True)
    done = subprocess.run([*COMMAND, *arguments, *model], input=piped, capture_output=True)
    print(notes := done.stderr.decode(), end="", flush=True)
    done.check_returncode()
    return done.stdout.decode(), notes


def check_devices():
    print(table := speechenc("devices", model=[])[0], end="")
    assert re.search(r"(?m)^cpu .* avx\w+ *$", table)


def check_encode():
    _, notes = speechenc("encode", SAMPLE, "-o", "tuned.npy", "--timing")
    assert " kernels" in notes and "stock kernels" not in notes
    os.environ["SPEECHENC_KERNELS"] = "stock"
    speechenc("encode", SAMPLE, "-o", "stock.npy")
    del os.environ["SPEECHENC_KERNELS"]
    tuned, stock = (np.load(f"{name}.npy").ravel() for name in ("tuned", "stock"))
    assert tuned @ stock / np.linalg.norm(tuned) / np.linalg.norm(stock) > 0.99


def check_transcribe():
    assert speechenc("transcribe", SAMPLE)[0] == f"{SAID}\n"
    assert speechenc("transcribe", "-", piped=SAMPLE.read_bytes())[0] == f"{SAID}\n"


def check_resuming(count=12):
    ids = [f"{'ab'[number % 2]}/grüße 日本 {number:02}" for number in range(count)]
    for id in ids:
        Path("in", id).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE, f"in/{id}.flac")
    line = ["transcribe", "in", "-o", "all.jsonl", "-j", "1"]
    with subprocess.Popen([*COMMAND, *line, *MODEL]) as first:
        while first.poll() is None and not any(Path("all.jsonl.run").glob("parts/*")):
            time.sleep(0.01)
        first.kill()
    finished = len(list(Path("all.jsonl.run").glob("parts/*")))
    assert 0 < finished < count
    assert f"{count - finished} done, {finished} skipped, 0 failed" in speechenc(*line)[1]
    rows = map(json.loads, Path("all.jsonl").read_bytes().splitlines())
    assert [(row["id"], row["text"]) for row in rows] == [(id, SAID) for id in sorted(ids)]


if __name__ == "__main__":
    assert sys.platform == "win32"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        check_devices()
        check_encode()
        check_transcribe()
        check_resuming()
    print("The commands work on Windows.")
