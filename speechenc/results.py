"""What the tasks return. A long recording comes as a stream of these, which `join` adds up."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats, Seconds

Layer = int | Literal["features", "encoder", "output", "ctc"]


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float
    probability: float
    """The mean, over the word's frames, of the probability of the chosen symbol."""


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    words: tuple[Word, ...] = ()

    def later_by(self, seconds: float) -> "Segment":
        def times(span: Segment | Word) -> dict[str, Any]:
            return {"start": round(span.start + seconds, 3), "end": round(span.end + seconds, 3)}

        words = tuple(replace(word, **times(word)) for word in self.words)
        return replace(self, words=words, **times(self))


def _appended(arrays: Iterator[NDArray[Any]]) -> NDArray[Any]:
    """One array that grows in place, where `concatenate` would hold all the values twice."""
    whole = next(arrays).copy()
    for array in arrays:
        start = len(whole)
        whole.resize((start + len(array), *array.shape[1:]), refcheck=False)
        whole[start:] = array
    return whole


@dataclass(frozen=True, kw_only=True)
class Result:
    model: str
    start: float = 0.0
    """Where it begins in the recording, in seconds."""
    duration: float
    """Seconds of audio."""
    channel: int | None = None
    """`None` for the mix."""
    window: float | None
    """Seconds per window if the audio was too long for one pass."""


@dataclass(frozen=True, kw_only=True)
class Embeddings(Result):
    embeddings: NDArray[np.floating[Any]]
    """`[frames, width]`, or `[layers, frames, width]`. Pooling removes the frames axis."""
    times: Seconds
    """Where each frame starts. Pooled embeddings have the start of their first."""
    layers: tuple[Layer, ...]
    frame_rate: float
    pool: str | None = None

    @classmethod
    def join(cls, pieces: Iterable[Self]) -> Self:
        first = next(rest := iter(pieces))
        if (second := next(rest, None)) is None:
            return first
        times, durations = [], []

        def values() -> Iterator[NDArray[Any]]:
            for piece in chain([first, second], rest):
                times.append(piece.times)
                durations.append(piece.duration)
                yield piece.embeddings

        is_stacked = first.embeddings.ndim == 3
        whole = np.concatenate(list(values()), 1) if is_stacked else _appended(values())
        return replace(
            first, embeddings=whole, times=np.concatenate(times), duration=sum(durations)
        )


@dataclass(frozen=True, kw_only=True)
class Transcript(Result):
    segments: tuple[Segment, ...]
    language: str | None = None

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    @classmethod
    def join(cls, pieces: Iterable[Self]) -> Self:
        parts = list(pieces)
        return replace(
            parts[0],
            segments=tuple(segment for part in parts for segment in part.segments),
            duration=sum(part.duration for part in parts),
            language=parts[-1].language,
        )


@dataclass(frozen=True, kw_only=True)
class CtcTranscript(Transcript):
    log_probabilities: Floats
    """`[frames, symbols]`."""
    times: Seconds
    symbols: tuple[str, ...]
    blank: int

    @classmethod
    def join(cls, pieces: Iterable[Self]) -> Self:
        parts = list(pieces)
        return replace(
            super().join(parts),
            log_probabilities=np.concatenate([part.log_probabilities for part in parts]),
            times=np.concatenate([part.times for part in parts]),
        )
