"""Grouping timed words into segments."""

from collections.abc import Iterator, Sequence

from speechenc.results import Segment, Word
from speechenc.spacing import joined

PAUSE = 0.6
"""Seconds between words that end a segment."""
LONGEST_SEGMENT = 30.0


def segment_of(words: Sequence[Word]) -> Segment:
    return Segment(words[0].start, words[-1].end, joined(w.word for w in words), tuple(words))


def must_part(segment: list[Word], word: Word) -> bool:
    """Whether a word comes after a pause, or would make the segment too long."""
    return word.start - segment[-1].end >= PAUSE or word.end - segment[0].start > LONGEST_SEGMENT


def parts_of(
    text: str, groups: Sequence[Sequence[Word]], language: str | None
) -> Iterator[Segment]:
    """A segment for each group of a text's words. They share all of it, spaced as it is."""
    stop = 0
    for number, words in enumerate(groups, 1):
        start = stop
        for word in words:
            if (place := text.find(word.word, stop)) >= 0:
                stop = place + len(word.word)
        own = text[start : stop if number < len(groups) else None].strip()
        yield Segment(words[0].start, words[-1].end, own, tuple(words), language)
