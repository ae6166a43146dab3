"""What the tasks return. A long recording comes as a stream of these, which `join` adds up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from speechenc.arrays import Floats, Seconds
from speechenc.options import FormatOptions, Name
from speechenc.spacing import joined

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
    language: str | None = None
    """As heard there, if the model says."""
    avg_logprob: float | None = None
    """Whisper's mean log-probability per token, over the part that the segment was read in."""
    no_speech_prob: float | None = None
    """Whisper's probability that this part holds no speech."""

    def later_by(self, seconds: float) -> Segment:
        def times(span: Segment | Word) -> dict[str, Any]:
            return {"start": round(span.start + seconds, 3), "end": round(span.end + seconds, 3)}

        words = tuple(replace(word, **times(word)) for word in self.words)
        return replace(self, words=words, **times(self))


def _appended(arrays: Iterator[NDArray[Any]]) -> NDArray[Any]:
    """One array that grows in place, where `concatenate` would hold all the values twice."""
    whole = first = next(arrays)
    for array in arrays:
        whole, start = whole.copy() if whole is first else whole, len(whole)
        whole.resize((start + len(array), *array.shape[1:]), refcheck=False)
        whole[start:] = array
    return whole


def _stacked(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """Pieces of `[layers, frames, width]` as one."""
    return np.concatenate(arrays, 1) if len(arrays) > 1 else arrays[0]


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
    live: bool = False
    """Whether the audio was taken as it came."""
    final: bool = True
    """If not, it is a first reading of speech that goes on, and the next piece replaces it."""

    def span(self) -> dict[str, Any]:
        """The fields that every kind of result has, by name."""
        return {each.name: getattr(self, each.name) for each in fields(Result)}

    def save(self, path: Name, *, id: str | None = None, source: Name = "", **options: Any) -> None:
        """Write it as its command would, in the format of the suffix.

        `source` is the audio's path, for formats that name it. `id` is by default the stem of that,
        or else of `path`. The options are those of `FormatOptions`.
        """
        from speechenc.output.whole_results import save

        save(self, path, FormatOptions(**options), id, source)


class Tally[Piece: Result]:
    """Passes a result's final pieces on, once, and adds up what describes the whole of it."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._rest = (piece for piece in pieces if piece.final)
        self.first = self.last = next(self._rest)
        self.duration, self.frames = 0.0, 0

    def __iter__(self) -> Iterator[Piece]:
        for piece in chain([self.first], self._rest):
            self.last = piece
            self.duration += piece.duration
            self.frames += len(getattr(piece, "times", ()))
            yield piece

    def whole(self, **contents: Any) -> Piece:
        """The result so far, given its joined contents. What else it has is the last piece's."""
        return replace(self.last, start=self.first.start, duration=self.duration, **contents)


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
        tally, times = Tally(pieces), []

        def values() -> Iterator[NDArray[Any]]:
            for piece in tally:
                times.append(piece.times)
                yield piece.embeddings

        is_stacked = tally.first.embeddings.ndim == 3
        whole = _stacked(list(values())) if is_stacked else _appended(values())
        return tally.whole(embeddings=whole, times=np.concatenate(times))


@dataclass(frozen=True, kw_only=True)
class Transcript(Result):
    segments: tuple[Segment, ...]
    language: str | None = None
    """The one that is spoken longest."""

    @property
    def text(self) -> str:
        return joined(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    @classmethod
    def join(cls, pieces: Iterable[Self]) -> Self:
        tally = TranscriptTally(pieces)
        return tally.whole(segments=tuple(each for piece in tally for each in piece.segments))


class TranscriptTally[Text: Transcript](Tally[Text]):
    """A tally that also adds up how long each language is spoken."""

    def __init__(self, pieces: Iterable[Text]) -> None:
        super().__init__(pieces)
        self._seconds: dict[str, float] = defaultdict(float)
        self._last_named: str | None = None

    def __iter__(self) -> Iterator[Text]:
        for piece in super().__iter__():
            self._last_named = piece.language or self._last_named
            for segment in piece.segments:
                if language := segment.language or piece.language:
                    self._seconds[language] += segment.end - segment.start
            yield piece

    def whole(self, **contents: Any) -> Text:
        longest = max(self._seconds, key=self._seconds.__getitem__, default=self._last_named)
        return super().whole(language=longest, **contents)


@dataclass(frozen=True, kw_only=True)
class CtcTranscript(Transcript):
    log_probabilities: Floats
    """`[frames, symbols]`."""
    times: Seconds
    symbols: tuple[str, ...]
    blank: int

    @classmethod
    def join(cls, pieces: Iterable[Self]) -> Self:
        parts = list(Tally(pieces))
        return replace(
            super().join(parts),
            log_probabilities=np.concatenate([part.log_probabilities for part in parts]),
            times=np.concatenate([part.times for part in parts]),
        )


@dataclass(frozen=True)
class Region:
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class VoiceActivity(Result):
    regions: tuple[Region, ...]
    """Where speech is. A piece has those that it completes, which may begin before it."""
    probabilities: Floats
    """Of speech, in each frame."""
    times: Seconds

    @classmethod
    def join(cls, pieces: Iterable[Self]) -> Self:
        parts = list(tally := Tally(pieces))
        return tally.whole(
            regions=tuple(region for part in parts for region in part.regions),
            probabilities=np.concatenate([part.probabilities for part in parts]),
            times=np.concatenate([part.times for part in parts]),
        )


@dataclass(frozen=True)
class Excerpt:
    """The audio that a piece was made from, and what the encoder made of it."""

    start: float
    samples: Floats
    layer: Layer
    frames: NDArray[np.floating[Any]]
    """`[frames, width]`."""
    times: Seconds


@dataclass(frozen=True)
class Progress:
    """What `watch` is told after each window."""

    seconds: float
    """Of audio since the last one, with any silence that was skipped."""
    length: float | None
    """The seconds that all should add up to, if the recording says."""
    is_last: bool
    excerpt: Excerpt
    is_pause: bool = False
    """Whether live speech has paused at the end of this window."""


def layers_of(piece: Result) -> tuple[Layer, ...]:
    """The distinct layers in a result, of which text has none."""
    return tuple(dict.fromkeys(piece.layers)) if isinstance(piece, Embeddings) else ()
