"""Time speechenc beside its peers, on the same weights, audio and threads, taking turns.

    python -m benchmarks.peers moonshine-tiny wav2vec2-base-960h

Each round cuts real speech to a new length near `--seconds`. Every tool runs it twice: the first
time is what a folder of clips costs, and the second lets a tool reuse its plans for that shape.
Times include the front end. Accuracy is the mean cosine to transformers in float32 or, for text,
the share of words that differ from speechenc's at its best precision.
"""

import argparse
import multiprocessing
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import CONTENDERS, Setup, runs
from reference.corpus import cosines, read, trained, transcripts

REST = 0.05
"""Seconds between turns, for the last tool's threads to stop spinning."""


def serve(contender, setup, connection):
    run = CONTENDERS[contender](setup)
    connection.send("ready")
    while (samples := connection.recv()) is not None:
        start = time.perf_counter()
        result = run(samples)
        connection.send(
            result if isinstance(result, tuple) else (result, time.perf_counter() - start)
        )


def prepare(name, folder, task, threads):
    """Random weights at the published size stand in for a model whose own cannot be had."""
    import speechenc
    from reference import family_modules

    folder.mkdir(parents=True, exist_ok=True)
    makers = {
        key: save
        for module in family_modules()
        for key, save in getattr(module, "PUBLISHED", {}).items()
    }
    checkpoint = folder / "random" if name in makers else trained(name)
    if not checkpoint.exists():
        makers[name](checkpoint)
    setup = Setup(checkpoint, folder, task, threads)
    for kind in ("q8_0", "f16", "f32"):
        setup.made(setup.gguf(kind).name, partial(speechenc.convert, checkpoint, type=kind))
    return setup


def measure(setup, contenders, clips):
    """For each contender, a result and two times per clip. The first clip only warms up."""
    context, connections = multiprocessing.get_context("spawn"), {}
    for contender in contenders:
        connections[contender], theirs = context.Pipe()
        context.Process(target=serve, args=(contender, setup, theirs), daemon=True).start()
        theirs.close()
        connections[contender].recv()
    rounds = {contender: [] for contender in contenders}
    for number, clip in enumerate(clips):
        for contender, connection in connections.items():
            time.sleep(REST)
            answers = [
                connection.send(clip) or connection.recv() for _ in range(2 if number else 1)
            ]
            if number:
                rounds[contender].append((answers[0][0], answers[0][1], answers[1][1]))
    for connection in connections.values():
        connection.send(None)
    return rounds


def accuracy(results, expected):
    if results[0] is None or expected is None:
        return ""
    if isinstance(results[0], str):
        import jiwer

        plain = [
            [jiwer.RemovePunctuation()(text.lower()) for text in each]
            for each in (expected, results)
        ]
        return f"{jiwer.wer(*plain):.1%}"
    # Only speechenc cuts off Whisper's padding.
    pairs = [(a[: len(b)], b[: len(a)]) for a, b in zip(results, expected, strict=True)]
    return f"{np.concatenate([cosines(*pair) for pair in pairs]).mean():.5f}"


def report(name, rounds):
    """Ratios are medians over rounds, so that a slow spell of the machine cancels out."""
    judges = [
        rounds[each] for each in ("torch f32", "speechenc f32", "speechenc f16") if each in rounds
    ]
    expected = [result for result, *_ in judges[0]] if judges else None
    ours = rounds["speechenc q8_0"]
    print(f"\n| {name} | new length, ms | ratio | repeated, ms | ratio | accuracy |")
    print("|---|--:|--:|--:|--:|--:|")
    for contender, turns in rounds.items():
        cells = [contender]
        for run in (1, 2):
            ratios = [turn[run] / our[run] for turn, our in zip(turns, ours, strict=True)]
            cells.append(f"{1000 * statistics.median(turn[run] for turn in turns):.1f}")
            cells.append(f"{statistics.median(ratios):.2f}")
        print(
            f"| {' | '.join(cells)} | {accuracy([turn[0] for turn in turns], expected)} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+")
    parser.add_argument("--task", choices=["encode", "transcribe"], default="encode")
    parser.add_argument("--seconds", type=float, default=11)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--skip", nargs="*", default=[], help="leave out contenders with these words"
    )
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    speech, random = np.concatenate([read(path) for path in transcripts()]), np.random.default_rng()
    lengths = (16000 * options.seconds * random.uniform(0.95, 1.05, options.rounds + 1)).astype(int)
    clips = [speech[random.integers(len(speech) - length) :][:length] for length in lengths]
    for name in options.models:
        setup = prepare(name, options.folder / name, options.task, options.threads)
        contenders = [
            each
            for each in CONTENDERS
            if runs(each, name, options.task) and not any(word in each for word in options.skip)
        ]
        report(name, measure(setup, contenders, clips))


if __name__ == "__main__":
    main()
