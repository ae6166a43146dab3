"""Time and memory of aligning 6 and 60 minutes, without the encoder: a chapter, over and over."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np

import speechenc
from reference.chapters import CHAPTERS, chapters
from reference.corpus import transcripts
from speechenc.align.forced import align_words

with speechenc.load("wav2vec2-base-960h:q8_0") as model:
    once = list(model.ctc_stream(np.concatenate(chapters()[0][0]), sample_rate=16000))
text = " ".join(text for path, text in sorted(transcripts().items()) if CHAPTERS[0] in path.name)
seconds = sum(piece.duration for piece in once)


def align(copies):
    pieces = (
        replace(
            piece,
            times=piece.times + n * seconds,
            segments=tuple(segment.later_by(n * seconds) for segment in piece.segments),
        )
        for n in range(copies)
        for piece in once
    )
    starts = np.array([word.start for word in align_words(pieces, f"{text} " * copies)])
    return np.abs(np.diff(starts.reshape(copies, -1), axis=0) - seconds).max()


for minutes in (6, 60):
    copies, began = round(60 * minutes / seconds), time.perf_counter()
    drift, taken = align(copies), time.perf_counter() - began
    tracemalloc.start()
    align(copies)
    peak = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    length = f"{copies * seconds / 60:.0f} minutes"
    print(f"{length}: {taken:.1f} s, {peak:.0f} MB; copies differ by at most {drift:.2f} s")
