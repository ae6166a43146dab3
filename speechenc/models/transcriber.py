"""What a family provides to turn its encoder's frames into text."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from speechenc.arrays import Floats
from speechenc.engines.engine import Engine
from speechenc.errors import UsageError
from speechenc.models.ctc import Word
from speechenc.models.search import Hypothesis, Request, search
from speechenc.models.streams import Streams, TokenNetwork


@dataclass(frozen=True)
class Wishes:
    language: str | None = None
    translate: bool = False
    prompt: str | None = None
    beam: int = 1
    words: bool = False


@dataclass
class Recording:
    """What the clips of one recording share."""

    language: str | None = None


@dataclass(frozen=True)
class Clip:
    frames: Floats
    seconds: float
    recording: Recording


@dataclass(frozen=True)
class Span:
    """Text, with times in seconds from the start of its clip."""

    start: float
    end: float
    text: str
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Reading:
    spans: tuple[Span, ...]
    is_sound: bool = True
    """False if the decoder looped or ran out of tokens, so that speech may be missing."""
    stopped_at: float | None = None
    """Where the decoder left off, if that is before the end of the clip."""


class Transcriber(ABC):
    longest: float = 30
    """Seconds of audio that the decoder was trained to read at once."""
    tokens_per_second: float = 20
    """Far more than anyone speaks, in any script."""
    times_words: bool = False
    honours: Collection[str] = ()
    """Which of `language`, `translate` and `prompt` it can follow."""

    def __init__(self, engine: Engine, network: TokenNetwork) -> None:
        self.engine, self.network = engine, network

    def settle(self, wishes: Wishes) -> Wishes:
        """Raise `UsageError` for what cannot be done, and put the language in its usual form."""
        for option in ("language", "translate", "prompt"):
            if getattr(wishes, option) and option not in self.honours:
                raise UsageError(f"this model cannot honour --{option}")
        return wishes

    @abstractmethod
    def read(self, clips: Sequence[Clip], wishes: Wishes) -> list[Reading]:
        """Called within `Engine.exclusively`. A clip's reading never depends on the others."""

    def limit(self, clip: Clip, room: int) -> int:
        if room < 1:
            raise UsageError("the prompt leaves the model no room to answer; shorten it")
        return min(room, 32 + int(self.tokens_per_second * clip.seconds))

    def decode(
        self,
        requests: Sequence[Request],
        ends: Collection[int],
        beam: int,
        sources: Sequence[Floats] = (),
    ) -> list[Hypothesis]:
        length = max(len(request.prompt) + request.limit for request in requests)
        with Streams.opened(
            self.engine, self.network, sources, len(requests) * beam, length
        ) as streams:
            return search(streams, requests, ends, beam)


def whole_clip(clip: Clip, text: str, hypothesis: Hypothesis) -> Reading:
    """The reading of a decoder that gives no times."""
    spans = (Span(0, clip.seconds, text.strip()),) if text.strip() else ()
    return Reading(spans, is_sound=hypothesis.ending == "end")
