"""The frames of a CTC head over SentencePiece symbols, as a head over letters would give them.

Aligning letters needs no tokenizer, and holds however the model happens to cut a word into pieces.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from speechenc.arrays import Seconds
from speechenc.results import CtcTranscript
from speechenc.text.alphabet import Alphabet

_CANDIDATES = 16
"""The likeliest symbols of a frame, which are spelled out. Other letters score as the last does."""
_PLAUSIBLE = 6.0
"""Nats below the likeliest symbol, within which a frame makes room for a symbol's letters."""
_LONGEST_FRAME = 0.02
"""Seconds. This leaves room for letters that are written but not heard."""


def frame_ends(times: Seconds, duration: float) -> Seconds:
    """Each frame ends where the next begins, and the last is as long as the one before it."""
    last = np.diff(times[-2:]) if len(times) > 1 else duration
    return np.append(times[1:], times[-1:] + last)


class _Speller:
    """Cuts each frame into shorter ones, with a blank before each letter of its symbols."""

    def __init__(self, alphabet: Alphabet) -> None:
        spellings = [alphabet.spelling(number) for number in range(len(alphabet.symbols))]
        self._symbols = ("", *sorted(set("".join(spellings))))
        numbers = {letter: number for number, letter in enumerate(self._symbols)}
        rows = [[n for letter in each for n in (0, numbers[letter])] or [0] for each in spellings]
        self._lengths = np.array([len(row) for row in rows])
        # The last letter lasts until the symbol ends.
        width = self._lengths.max()
        self._letters = np.array([row + row[-1:] * (width - len(row)) for row in rows])
        self._previous = alphabet.blank

    def spelled(self, piece: CtcTranscript) -> CtcTranscript:
        logs, count = piece.log_probabilities, min(_CANDIDATES, len(self._lengths))
        candidates = np.argpartition(logs, -count, axis=1)[:, -count:]
        scores = np.take_along_axis(logs, candidates, 1)
        best = np.append(self._previous, logs.argmax(1))
        is_held, self._previous = candidates == best[:-1, None], int(best[-1])
        is_plausible = scores >= scores.max(1, keepdims=True) - _PLAUSIBLE
        seconds = frame_ends(piece.times, piece.duration) - piece.times
        needed = np.where(is_plausible & ~is_held, self._lengths[candidates], 1).max(1)
        cuts = np.maximum(needed, np.round(seconds / _LONGEST_FRAME).astype(int))

        frames = np.repeat(np.arange(len(logs)), cuts)
        rows, last = np.arange(len(frames)), self._letters.shape[1] - 1
        places = rows - (np.cumsum(cuts) - cuts)[frames]
        columns = np.where(is_held[frames], last, np.minimum(places, last)[:, None])
        letters = self._letters[candidates[frames], columns]
        spelled = np.repeat(scores.min(1)[frames, None], len(self._symbols), 1)
        np.maximum.at(spelled, (rows[:, None], letters), scores[frames])
        times = piece.times[frames] + (seconds / cuts)[frames] * places
        return replace(
            piece, log_probabilities=spelled, times=times, symbols=self._symbols, blank=0
        )


def in_letters(pieces: Iterable[CtcTranscript]) -> Iterator[CtcTranscript]:
    """The same pieces, with symbols that are single letters if they were parts of words."""
    rest = iter(pieces)
    first = next(rest)
    alphabet, whole = Alphabet(first.symbols, first.blank), chain([first], rest)
    return map(_Speller(alphabet).spelled, whole) if alphabet.has_pieces else whole
