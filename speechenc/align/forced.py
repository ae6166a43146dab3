"""Word times for a known transcript."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from speechenc.align.spelling import Spelling, spoken_length
from speechenc.align.subwords import frame_ends, in_letters
from speechenc.align.viterbi import AHEAD, best_path
from speechenc.align.word_times import overlapping, place_words
from speechenc.arrays import Floats, Indices, Seconds
from speechenc.errors import AudioError
from speechenc.results import CtcTranscript, Segment, Word
from speechenc.spacing import joined
from speechenc.text.alphabet import Alphabet
from speechenc.text.boundaries import ends_sentence, opens, words_of
from speechenc.text.segments import must_part, parts_of, segment_of

LEAST_AGREEMENT = 0.35
"""Below this the text is not what is said."""
_CHANCE_AGREEMENT, _CHANCE_SYMBOLS = 0.45, 25
"""A text this short needs this much more if far more is said: something will sound like it."""
_PASSAGE = 121
"""Symbols over which agreement is averaged, to find where text and audio part."""
_LONGEST_UNSPOKEN = AHEAD * 3 // 4
"""States. What follows a longer passage might lie beyond the reach of the search."""
_MOST_LOST = 30
"""Words heard during a last passage that is not what is said."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*[a-zA-Z]")
"""In text that was copied from a terminal. Its digits would make a numeral of the word."""


class _Recording:
    """What is kept of the frames once they have gone by."""

    def __init__(self) -> None:
        self.heard: list[Word] = []
        self.duration = 0.0
        self.times: list[Seconds] = []
        self.peaks: list[Floats] = []

    def note(self, pieces: Iterable[CtcTranscript]) -> Iterator[Floats]:
        for piece in pieces:
            self.heard += piece.words
            self.duration += piece.duration
            self.times.append(piece.times)
            self.peaks.append(piece.log_probabilities.max(1))
            yield piece.log_probabilities


def align_words(
    pieces: Iterable[CtcTranscript], text: str, was_heard: bool = False, name: str = "audio"
) -> list[Word]:
    """Every whitespace-separated word of `text`, in order, as it is spelled there.

    A word that is timed from its neighbours has probability 0. Text that is too long, or is not
    what is said, gets such times if a decoder has heard it. Else the error calls the audio `name`.
    """
    given, stream, recording = text.split(), in_letters(pieces), _Recording()
    written = [_COLOUR.sub("", word) or word[0] for word in given]
    if not was_heard and not any(map(spoken_length, written)):
        raise AudioError(f"{name}: its transcript has no words")
    first = next(stream)
    spelling = Spelling(written, Alphabet(first.symbols, first.blank), was_heard)
    if not was_heard and spelling.foreign_letters > (spelling.owners >= 0).sum():
        raise AudioError(
            f"{name}: the model's alphabet cannot spell most of the transcript; "
            "use a CTC model for its language"
        )
    frames = recording.note(chain([first], stream))
    states, scores = best_path(map(spelling.scores, frames), spelling.chain)
    chances = np.exp(scores + np.concatenate(recording.peaks))
    if not was_heard and (fault := _fault(written, spelling, states, scores, recording)):
        raise AudioError(f"{name}: {fault}; check that the two belong together")
    times = np.concatenate(recording.times)
    found = _found_words(written, spelling.owners[states], times, chances, recording.duration)
    start = float(times[0]) if len(times) else 0.0
    span = round(start, 3), round(start + recording.duration, 3)
    words = place_words(written, found, recording.heard, span)
    return [replace(word, word=own) for word, own in zip(words, given, strict=True)]


def timed_segments(pieces: Iterable[CtcTranscript], heard: Sequence[Segment]) -> Iterator[Segment]:
    """A decoder's text in new segments with word times, with its spacing, languages and scores."""
    runs = [
        (reading, joined(segment.text for segment in run))
        for reading, run in groupby(heard, attrgetter("language", "avg_logprob", "no_speech_prob"))
    ]
    written = [words_of(text) for _, text in runs]
    words = iter(align_words(pieces, " ".join(chain(*written)), was_heard=True))
    for ((language, mean, no_speech), text), own in zip(runs, written, strict=True):
        segments = segments_of(list(islice(words, len(own))))
        for part in parts_of(text, [segment.words for segment in segments], language):
            yield replace(part, avg_logprob=mean, no_speech_prob=no_speech)


def _fault(
    written: list[str], spelling: Spelling, states: Indices, scores: Floats, recording: _Recording
) -> str | None:
    is_letter = spelling.owners >= 0
    if is_letter.sum() + len(written) - 1 > len(states):
        return f"{len(written)} words cannot be said in {recording.duration:.1f} s"
    if not is_letter.any():
        return None if recording.heard else "no speech is heard"
    symbols, agreement = spelling.agreement(states, scores)
    unwritten = max(0, 1 - len(symbols) / max(1, sum(len(w.word) + 1 for w in recording.heard)))
    chance = _CHANCE_AGREEMENT * unwritten * min(1, _CHANCE_SYMBOLS / len(symbols))
    lost = _lost_from(symbols, agreement, states, is_letter[states], recording)
    if lost and lost > symbols[0]:
        first = spelling.owners[lost:][is_letter[lost:]][0]
        return f"the transcript is not what is said from about {' '.join(written[first:][:8])!r}"
    if lost or agreement.mean() < LEAST_AGREEMENT + chance:
        return "the transcript is not what is said"
    return None


def _lost_from(
    symbols: Indices,
    agreement: Floats,
    states: Indices,
    on_letter: NDArray[np.bool_],
    recording: _Recording,
) -> int | None:
    """The first state of a passage that is not heard, if words after it may be misplaced."""
    padded = np.pad(agreement, _PASSAGE // 2, "reflect")
    is_lost = np.convolve(padded, np.ones(_PASSAGE), "valid") < LEAST_AGREEMENT * _PASSAGE
    times = np.concatenate(recording.times)
    for start, stop in np.flatnonzero(np.diff(is_lost, prepend=False, append=False)).reshape(-1, 2):
        reached = times[on_letter & (states < symbols[start])].max(initial=-np.inf)
        heard_after = overlapping(recording.heard, reached, np.inf)
        if symbols[stop - 1] - symbols[start] > _LONGEST_UNSPOKEN or (
            stop == len(symbols) and len(heard_after) > _MOST_LOST
        ):
            return int(symbols[start])
    return None


def _found_words(
    written: list[str], owners: Indices, times: Seconds, chances: Floats, duration: float
) -> dict[int, Word]:
    """By their number, the words whose letters the path passes through."""
    ends = frame_ends(times, duration)
    words = {}
    for number, group in groupby(np.flatnonzero(owners >= 0), lambda frame: int(owners[frame])):
        frames = list(group)
        start, end = float(times[frames[0]]), float(ends[frames[-1]])
        chance = round(float(chances[frames].mean()), 4)
        words[number] = Word(written[number], round(start, 3), round(end, 3), chance)
    return words


def segments_of(words: Sequence[Word]) -> list[Segment]:
    """A segment ends with a sentence or at a pause, and before it grows too long."""
    groups: list[list[Word]] = []
    for word in words:
        if (
            not groups
            or must_part(groups[-1], word)
            or (_may_open(word.word) and _is_finished(groups[-1], word))
        ):
            groups.append([])
        groups[-1].append(word)
    return [segment_of(group) for group in groups]


def _may_open(word: str) -> bool:
    """Punctuation that stands alone belongs to what came before, unless it opens something."""
    return bool(spoken_length(word)) or opens(word[0])


def _is_finished(sentence: list[Word], following: Word) -> bool:
    """A closing quote may stand alone after the full stop, as in French."""
    last = sentence[-1].word
    if not spoken_length(last) and _may_open(last):
        return False
    if not spoken_length(last) and len(sentence) > 1:
        last = f"{sentence[-2].word} {last}"
    return ends_sentence(last, following.word)
