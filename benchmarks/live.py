"""Live input: its delay, its word errors against a file, and its memory behind a slow model.

    python -m benchmarks.live delay transcribe -m whisper-base:q8_0 --partial
    python -m benchmarks.live errors ctc -m wav2vec2-base-960h:q8_0
    python -m benchmarks.live behind transcribe -m moonshine-tiny:q8_0

Each fails if it misses its target. The speech is that of `SPEECHENC_TEST_DATA`.
"""

import argparse
import json
import subprocess
import sys
import threading
import time
from itertools import pairwise
from statistics import median
from unittest import mock

import numpy as np
import psutil

import speechenc
from reference.chapters import CHAPTERS, chapters
from reference.corpus import read, transcripts, word_error_rate
from speechenc.audio.feed import LULL, Feed

RATE, PACKET, LEAD_IN = 16000, 320, 2
MOST_DELAY, MOST_POINTS, MOST_MEGABYTES = 1.0, 1.0, 10
TIMING_SLACK = 0.35
"""Seconds by which a model may place the end of a sentence too early."""
READ = (*CHAPTERS, "367-", "1688-", "2033-", "2414-", "3080-")
"""Two whole chapters, and the speakers of test-other, who suffer most from a cut."""


def noisy(samples, decibels):
    """With white noise that far below the speech, if any."""
    hiss = np.random.default_rng(0).standard_normal(len(samples), np.float32)
    return samples if decibels is None else samples + hiss * samples.std() / 10 ** (decibels / 20)


def sentences(seconds):
    """A chapter's first utterances after a silence, and the end of each one's last word."""
    parts, ends = [np.zeros(LEAD_IN * RATE, np.float32)], []
    with speechenc.load("wav2vec2-base-960h:q8_0") as aligner:
        for samples in chapters()[0][0]:
            if (start := sum(map(len, parts)) / RATE) + len(samples) / RATE > seconds:
                break
            ends.append(start + aligner.ctc(samples, sample_rate=RATE).words[-1].end)
            parts.append(samples)
    return np.concatenate([*parts, parts[0][:RATE]]), ends


def timed_lines(command, samples):
    """The JSON lines for samples that are spoken from the command's start, each with its time."""
    pcm, pipe = (samples.clip(-1, 1) * 32767).astype("<i2"), subprocess.PIPE
    process, began = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0), time.monotonic()

    def speak():
        with process.stdin:
            for first in range(0, len(pcm), PACKET):
                time.sleep(max(began + (first + PACKET) / RATE - time.monotonic(), 0))
                process.stdin.write(pcm[first : first + PACKET])

    with process:
        threading.Thread(target=speak, daemon=True).start()
        lines = [(time.monotonic() - began, json.loads(line)) for line in process.stdout]
    if process.returncode:
        sys.exit(process.returncode)
    return lines


def delay(options):
    samples, ends = sentences(options.seconds)
    command = [sys.executable, "-m", "speechenc", options.task, "-", "-m", options.model]
    command += ["--raw", "s16le", "--rate", str(RATE), "-f", "jsonl", "-t", str(options.threads)]
    command += ["--partial"] * options.partial + ["--vad", options.vad] * bool(options.vad)
    warm_up = (samples[: 6 * RATE] * 32767).astype("<i2").tobytes()  # It compiles the kernels.
    subprocess.run(command, input=warm_up, capture_output=True, check=True)
    lines = timed_lines(command, noisy(samples, options.noise))
    finals = [(at, line["start"] + line["duration"]) for at, line in lines if line["final"]]
    delays = [next(at for at, to in finals if to > end - TIMING_SLACK) - end for end in ends]
    print(f"{len(ends)} sentences in {len(finals)} lines:", *(f"{each:.2f}" for each in delays))
    print(f"delay: median {median(delays):.2f} s, worst {max(delays):.2f} s")
    gaps = [later - at for (at, line), (later, _) in pairwise(lines) if not line["final"]]
    if gaps:
        print(
            f"{len(gaps)} drafts, replaced in: median {median(gaps):.2f}, worst {max(gaps):.2f} s"
        )
    return max(delays + gaps) <= MOST_DELAY


def errors(options):
    """A model that keeps up meets a lull after every packet, so no time need pass for this."""
    texts = {
        path: text for path, text in sorted(transcripts().items()) if path.name.startswith(READ)
    }
    samples = noisy(np.concatenate([read(path) for path in texts]), options.noise)
    usual, own = Feed.pieces, {"vad": options.vad} if options.vad else {}

    def keeping_up(feed):
        whole = np.concatenate([*usual(feed)])
        return (each for part in np.array_split(whole, len(whole) // 1024) for each in (part, LULL))

    with speechenc.load(options.model, threads=options.threads) as model:
        run = getattr(model, options.task)
        results = {"file": run(samples, sample_rate=RATE, **own)}
        with mock.patch.object(Feed, "pieces", keeping_up):
            results["live"] = run(iter([samples]), sample_rate=RATE, **own)
    truth = " ".join(texts.values())
    rates = {name: word_error_rate([truth], [result.text]) for name, result in results.items()}
    print(f"{len(truth.split())} words:", *(f"{name} {rate:.2f}%" for name, rate in rates.items()))
    return rates["live"] - rates["file"] <= MOST_POINTS


def behind(options):
    """Speech comes at nearly twice real time to a model that is held back, and then let go."""
    speech, sizes = np.concatenate(chapters()[0][0]), []
    has_ended, packets = threading.Event(), round(options.seconds * 1.9 * RATE / 4096)

    def recorder():
        for number in range(packets):
            time.sleep(options.seconds / packets)
            sizes.append(psutil.Process().memory_info().rss / 1e6)
            yield speech.take(range(4096 * number, 4096 * (number + 1)), mode="wrap")
        has_ended.set()

    with speechenc.load(options.model, threads=options.threads) as model:
        stream, done, waiting = getattr(model, f"{options.task}_stream"), 0.0, 0.0
        [*stream(speech, sample_rate=RATE)]  # The largest passes come first.
        for piece in stream(recorder(), sample_rate=RATE):
            done += piece.duration
            if not has_ended.wait(max(8 * piece.duration, 2)):
                continue
            waiting = waiting or 4096 * packets / RATE - done
    early, late = (max(part) for part in np.array_split(sizes, 2))
    print(f"{waiting:.0f} s behind at the end; peaks of {early:.0f}, then {late:.0f} MB")
    print(f"{done:.2f} s of {4096 * packets / RATE:.2f} s were read")
    return late - early < MOST_MEGABYTES and abs(done - 4096 * packets / RATE) < 0.01


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["delay", "errors", "behind"])
    parser.add_argument("task", choices=["transcribe", "ctc", "vad"])
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--seconds", type=float, default=110, help="how long the speaker goes on")
    parser.add_argument("--noise", type=float, help="decibels below the speech")
    parser.add_argument("--partial", action="store_true")
    parser.add_argument("--vad")
    parser.add_argument("-t", "--threads", type=int, default=2)
    options = parser.parse_args()
    return 0 if globals()[options.measure](options) else 1


if __name__ == "__main__":
    sys.exit(main())
