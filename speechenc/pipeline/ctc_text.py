"""From a stream of CTC logits to a stream of text."""

from collections.abc import Iterable, Iterator

from speechenc.models.decoding.ctc import GreedyDecoder, log_softmax
from speechenc.pipeline.frames import Step
from speechenc.results import CtcTranscript, Word
from speechenc.text.alphabet import Alphabet
from speechenc.text.segments import must_part, segment_of


def decoded(steps: Iterable[Step], alphabet: Alphabet) -> Iterator[CtcTranscript]:
    """Each window of logits gives the segments that it completes."""
    decoder = None
    open_words: list[Word] = []
    for step in steps:
        piece, is_last = step.frames, step.is_last
        decoder = decoder or GreedyDecoder(alphabet, 1 / piece.frame_rate)
        log_probabilities, segments = log_softmax(piece.embeddings), []
        words = decoder.feed(log_probabilities, piece.times)
        for word in words + decoder.finish() if is_last else words:
            if open_words and must_part(open_words, word):
                segments.append(segment_of(open_words))
                open_words = []
            open_words.append(word)
        if is_last and open_words:
            segments.append(segment_of(open_words))
        yield CtcTranscript(
            model=piece.model,
            start=piece.start,
            duration=piece.duration,
            channel=piece.channel,
            window=piece.window,
            segments=tuple(segments),
            log_probabilities=log_probabilities,
            times=piece.times,
            symbols=alphabet.symbols,
            blank=alphabet.blank,
        )
