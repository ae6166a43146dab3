"""Compare windows for long audio: `python -m benchmarks.window_choice MODEL 10/2 20/2 40/2`.

Two chapters are each joined into one recording, and held against their utterances run one by one:
by the mean cosine per frame and, for a model with a CTC head, by word error rate. Each utterance is
first cut to a whole number of frames, so that both runs share one grid.
Needs SPEECHENC_TEST_DATA.
"""

import argparse
import time
from dataclasses import replace

import jiwer
import numpy as np

import speechenc
from reference.chapters import chapters
from reference.corpus import cosines


def run(model, samples):
    """The frames of the last layer that the model has, and its text if that is a CTC head."""
    if not model.network.encoder.alphabet:
        return model.encode(samples, sample_rate=16000).embeddings, None
    result = model.ctc(samples, sample_rate=16000)
    return np.exp(result.log_probabilities), result.text


def word_errors(truths, texts):
    if None in texts:
        return "-"
    return f"{100 * jiwer.wer([t.lower() for t in truths], [t.lower() for t in texts]):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("windows", nargs="+", metavar="LENGTH/CONTEXT", help="in seconds")
    arguments = parser.parse_args()
    model = speechenc.load(arguments.model)
    encoder = model.network.encoder
    grid = encoder.grid("ctc" if encoder.alphabet else "output")
    recordings, truths = zip(*chapters(), strict=True)
    recordings = [[c[: len(c) - len(c) % grid.period] for c in clips] for clips in recordings]
    seconds = sum(len(clip) for clips in recordings for clip in clips) / 16000

    alone = [[run(model, clip) for clip in clips] for clips in recordings]
    texts = [encoder.alphabet and " ".join(text for _, text in results) for results in alone]
    print("| window | context | cosine | word errors, % | x real time |\n|---|---|---|---|---|")
    print(f"| one by one | | | {word_errors(truths, texts)} | |")
    for window in arguments.windows:
        length, context = map(float, window.split("/"))
        encoder.windowing = replace(encoder.windowing, length=length, context=context)
        began = time.perf_counter()
        joined = [run(model, np.concatenate(clips)) for clips in recordings]
        speed, likeness = seconds / (time.perf_counter() - began), []
        for clips, results, (frames, _) in zip(recordings, alone, joined, strict=True):
            starts = np.cumsum([0, *map(len, clips[:-1])])
            for start, (expected, _) in zip(starts, results, strict=True):
                likeness += [
                    cosines(frames[grid.frames_before(start) :][: len(expected)], expected)
                ]
        errors = word_errors(truths, [text for _, text in joined])
        cosine = np.concatenate(likeness).mean()
        print(
            f"| {length:g} s | {context:g} s | {cosine:.4f} | {errors} | {speed:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
