"""Grouping timed words into segments."""

from speechenc.results import Segment, Word

PAUSE = 0.6
"""Seconds between words that end a segment."""
LONGEST_SEGMENT = 30.0


def segment_of(words: list[Word]) -> Segment:
    return Segment(words[0].start, words[-1].end, " ".join(w.word for w in words), tuple(words))


def must_part(segment: list[Word], word: Word) -> bool:
    """Whether a word comes after a pause, or would make the segment too long."""
    return word.start - segment[-1].end >= PAUSE or word.end - segment[0].start > LONGEST_SEGMENT
