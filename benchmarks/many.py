"""A `_many` method against a loop over the single one, and against a corpus run. Run it alone.

python -m benchmarks.many MODEL --task transcribe

The clips are LibriSpeech utterances from SPEECHENC_TEST_DATA, in WAV files. Loading is left out.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from statistics import median

import soundfile

import speechenc
from reference.corpus import utterances

RATE = 16000


def write_clips(folder, count, seconds):
    """The paths, and the seconds in all. `seconds` cuts each to about that, no two alike."""
    paths, total = [folder / f"{number:04}.wav" for number in range(count)], 0
    for number, (path, clip) in enumerate(zip(paths, utterances(count), strict=True)):
        clip = clip[: round(seconds * RATE * (0.75 + number / count / 2))] if seconds else clip
        soundfile.write(path, clip, RATE)
        total += len(clip) / RATE
    return paths, total


def timed(results):
    start = time.perf_counter()
    for _ in results:
        pass
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--task", default="encode", choices=["encode", "ctc", "transcribe"])
    parser.add_argument("--clips", type=int, default=48)
    parser.add_argument("--seconds", type=float, help="Cut the clips to about this length.")
    parser.add_argument("--rounds", type=int, default=3)
    settings = parser.parse_args()
    logging.getLogger("speechenc").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as name, speechenc.load(settings.model) as model:
        paths, total = write_clips(Path(name), settings.clips, settings.seconds)
        one, many = getattr(model, settings.task), getattr(model, f"{settings.task}_many")

        def corpus():
            output = tempfile.mkdtemp(dir=name)  # A run into the same folder would skip them all.
            summary = speechenc.run_corpus(
                settings.task, paths, model=settings.model, output=output
            )
            assert summary.done == len(paths)
            return summary.seconds

        ways = {
            "a loop": lambda: timed(map(one, paths)),
            f"{settings.task}_many": lambda: timed(many(paths)),
            "run_corpus": corpus,
        }
        timed(many(paths[:8]))
        rounds = [{way: run() for way, run in ways.items()} for _ in range(settings.rounds)]
    print(f"{settings.clips} clips of {total / settings.clips:.1f} s")
    for way in ways:
        speed = total / median(each[way] for each in rounds)
        ratio = median(each["a loop"] / each[way] for each in rounds)
        print(f"{way:16}{speed:6.0f}x real time, {ratio:.2f} times the loop's speed")


if __name__ == "__main__":
    main()
