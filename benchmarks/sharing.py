"""What a short call waits for beside other threads' work, and how soon that work can be cancelled.

`python -m benchmarks.sharing MODEL` prints a row for each kind of company. Run it alone.
"""

import argparse
import logging
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

import numpy as np

import speechenc
from reference.corpus import data_folder, read, utterances

RATE, REST = 16000, 0.2


def _seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def beside(short, others, seconds):
    """The times of short calls while the others repeat, and the time that those take to cancel."""
    cancel, times = threading.Event(), []

    def repeat(call):
        with suppress(speechenc.CancelledError):
            while True:
                call(cancel=cancel)

    with ThreadPoolExecutor(len(others) + 1) as pool:
        futures, end = [pool.submit(repeat, call) for call in others], time.monotonic() + seconds
        while not times or time.monotonic() < end:
            time.sleep(REST)
            times.append(_seconds(short))
        cancel.set()
        leaving = _seconds(partial(wait, futures))
    for future in futures:
        future.result()
    return times, leaving


def throughput(transcribe, clips, options):
    """Seconds of audio per second, from 8 threads that take the sets of options in turn."""
    calls = [partial(transcribe, c, **options[n % len(options)]) for n, c in enumerate(clips)]
    with ThreadPoolExecutor(8) as pool:
        taken = _seconds(lambda: [*pool.map(lambda call: call(), calls)])
    return sum(map(len, clips)) / RATE / taken


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=4, help="for each row")
    parser.add_argument("--recordings", type=int, default=8, help="in the queue of long ones")
    parser.add_argument("--prompts", action="store_true", help="also time 8 prompts against one")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    clips = utterances(16)
    talk = np.resize(np.concatenate(clips), 240 * RATE)
    hard = [read(path) for path in sorted((data_folder() / "hard-audio").glob("*-then-*.flac"))]
    with speechenc.load(options.model) as model:
        transcribe = partial(model.transcribe, sample_rate=RATE)
        short = partial(transcribe, clips[0][: 2 * RATE])
        company = {
            "nothing": [],
            "a recording of 4 minutes": [partial(transcribe, talk)],
            "one that is read again in parts": [partial(transcribe, np.concatenate(hard))],
            f"{options.recordings} recordings": [partial(transcribe, talk)] * options.recordings,
        }
        short()
        print("| 2 s beside | Calls | Median, ms | Worst, ms | Cancelling, ms |")
        print("|---|--:|--:|--:|--:|")
        for name, others in company.items():
            times, leaving = beside(short, others, options.seconds if others else 1)
            cells = [
                f"{1000 * each:.0f}" for each in (statistics.median(times), max(times), leaving)
            ]
            print(f"| {name} | {len(times)} | {' | '.join(cells)} |", flush=True)
        if options.prompts:
            prompts = [{"prompt": f"Chapter {number}."} for number in range(8)]
            for name, sets in ("one prompt", prompts[:1]), ("8 prompts", prompts):
                print(f"{name}: {throughput(transcribe, clips, sets):.1f} s of audio per second")


if __name__ == "__main__":
    main()
