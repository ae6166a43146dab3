"""Word times from a CTC head: for a known transcript, or for a decoder's text."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from speechenc.align.forced import align_words, segments_of, timed_segments
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.phrases import Loudness
from speechenc.options import AudioOptions
from speechenc.pipeline.recognizer import CtcRecognizer
from speechenc.pipeline.steps import Steps
from speechenc.results import CtcTranscript, Tally, Transcript


def aligned(pieces: Iterator[CtcTranscript], text: str, name: str) -> Iterator[Transcript]:
    """One piece, with the words of `text`, or with its cues if it is SRT or WebVTT."""
    from speechenc.align.retiming import retimed  # Other commands start faster without these.
    from speechenc.text.captions import parse_captions

    if captions := parse_captions(text, f"{name}: its transcript"):
        yield retimed(pieces, captions, name)
        return
    tally = Tally(pieces)
    segments = tuple(segments_of(align_words(tally, text, name=name)))
    yield Transcript(**tally.whole().span(), segments=segments)


def with_word_times(steps: Steps[Transcript], aligner: CtcRecognizer) -> Steps[Transcript]:
    """The same text, in segments whose words the aligner has timed."""
    for piece, progress in steps:
        if piece.segments and piece.final:
            start, samples = progress.excerpt.start, progress.excerpt.samples
            # No CTC model takes a chunk of a few milliseconds.
            samples = np.pad(samples, (0, max(0, SAMPLE_RATE // 10 - len(samples))))
            samples = Loudness(samples).levelled().samples
            heard = aligner.recognize(samples, AudioOptions(sample_rate=SAMPLE_RATE))
            timed = timed_segments((each for each, _ in heard), piece.segments)
            piece = replace(piece, segments=tuple(each.later_by(start) for each in timed))
        yield piece, progress
