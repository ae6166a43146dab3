"""Greedy CTC decoding: from frames of log-probabilities to timed words."""

import re
from unicodedata import category

import numpy as np

from speechenc.arrays import Floats, Seconds
from speechenc.results import Word
from speechenc.text.alphabet import Alphabet


def log_softmax(logits: Floats) -> Floats:
    shifted = logits - logits.max(1, keepdims=True)
    result: Floats = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    return result


class GreedyDecoder:
    """Takes frames in pieces. Where they are cut makes no difference to the words."""

    def __init__(self, alphabet: Alphabet, frame_seconds: float) -> None:
        spellings = map(alphabet.spelling, range(len(alphabet.symbols)))
        self._parts = [re.split(r"\s", spelling) for spelling in spellings]
        self._has_pieces = alphabet.has_pieces
        self._frame_seconds = frame_seconds
        self._previous = alphabet.blank
        self._letters = ""
        self._frames: list[tuple[float, float]] = []

    def feed(self, log_probabilities: Floats, times: Seconds) -> list[Word]:
        """The words that these frames complete."""
        words = []
        best, chances = log_probabilities.argmax(1), np.exp(log_probabilities.max(1))
        for number, chance, time in zip(
            best.tolist(), chances.tolist(), times.tolist(), strict=True
        ):
            parts = self._parts[number]
            if number == self._previous:
                self._note_frame(parts[-1], time, chance)
                continue
            for place, part in enumerate(parts):
                words += self.finish() if place else []
                self._letters += part
                self._note_frame(part, time, chance)
            self._previous = number
        return words

    def _note_frame(self, text: str, time: float, chance: float) -> None:
        # A model of pieces may emit a word's punctuation anywhere in the pause after it.
        is_mark = self._has_pieces and all(category(each)[0] == "P" for each in text)
        if text and not (is_mark and self._frames):
            self._frames.append((time, chance))

    def finish(self) -> list[Word]:
        """The word in progress, if any."""
        if not self._frames:
            return []
        times, chances = zip(*self._frames, strict=True)
        start, end = round(times[0], 3), round(times[-1] + self._frame_seconds, 3)
        word = Word(self._letters, start, end, round(sum(chances) / len(chances), 4))
        self._letters, self._frames = "", []
        return [word]
