"""The table of `docs/transcription.md`: ten-minute programmes, beside faster-whisper with its VAD.

python -m benchmarks.programmes whisper-base --seeds 11 12 13
"""

import argparse
import json
import time
from functools import cache
from pathlib import Path

import speechenc
from benchmarks.contenders import Setup, faster_whisper_model
from reference.corpus import trained, word_error_rate
from reference.programmes import RATE, faults, programme


def _ours(model, **options):
    def read(programme):
        words = model().transcribe(programme.samples, sample_rate=RATE, words=True, **options).words
        return [(word.word, word.start, word.end) for word in words]

    return read


def _one_by_one(model):
    """Each utterance cut out at its true edges and read alone, which gives no word times."""

    def read(programme):
        return [
            (
                model().transcribe(programme.excerpt(each), sample_rate=RATE).text,
                each.onset,
                each.end,
            )
            for each in programme.utterances
        ]

    return read


def _faster_whisper(setup):
    """Greedy, as we are, and with the settings that suit recordings of several languages."""
    settings = {"multilingual": True, "condition_on_previous_text": False, "beam_size": 1}

    def read(programme):
        segments, _ = faster_whisper_model(setup).transcribe(
            programme.samples, vad_filter=True, word_timestamps=True, **settings
        )
        return [(word.word, word.start, word.end) for each in segments for word in each.words]

    return read


def _row(name, read, programmes, folder):
    """What a reader writes is kept in the folder, and used again by a later run."""
    truths, texts, counts, seconds = [], [], [], 0
    for key, each in programmes.items():
        if not (path := folder / f"{name}.{key}.json").exists():
            began = time.perf_counter()
            path.write_text(json.dumps([read(each), time.perf_counter() - began]))
        words, taken = json.loads(path.read_text())
        truths.append(" ".join(utterance.text for utterance in each.utterances))
        texts.append(" ".join(text for text, *_ in words))
        counts.append([*map(len, faults(each, words))])
        seconds += taken
    cells = [f"{word_error_rate(truths, texts):.2f}%", *map(sum, zip(*counts, strict=True))]
    return f"| {name} | {' | '.join(map(str, cells))} | {seconds:.0f} |"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.programmes", description=__doc__)
    add = parser.add_argument
    add("model")
    add("--seeds", nargs="+", type=int, default=[11, 12, 13], help="thresholds come from 1 to 3")
    add("--vad", help="a detector, for a row with `transcribe --vad`")
    add("--only", nargs="+", help="the rows to make")
    add("--threads", type=int, default=2)
    add("--folder", type=Path, default=Path("build/programmes"))
    options = parser.parse_args()
    (folder := options.folder / options.model).mkdir(parents=True, exist_ok=True)
    checkpoint, is_english = trained(options.model), options.model.startswith("moonshine")
    model = cache(lambda: speechenc.load(f"{checkpoint}:q8_0", threads=options.threads))
    readers = {"one by one": _one_by_one(model), "speechenc": _ours(model)}
    if options.vad:
        readers["speechenc --vad"] = _ours(model, vad=options.vad)
    if options.model.startswith("whisper"):
        setup = Setup(checkpoint, folder, threads=options.threads)
        readers["faster-whisper"] = _faster_whisper(setup)
    programmes = {seed: programme(seed, other_languages=not is_english) for seed in options.seeds}
    print(sum(len(each.utterances) for each in programmes.values()), "utterances\n")
    print("| | Word errors | Lost utterances | Invented words | Early first words | Seconds |")
    print("|---" + "|--:" * 5 + "|")
    for name in options.only or readers:
        print(_row(name, readers[name], programmes, folder), flush=True)


if __name__ == "__main__":
    main()
