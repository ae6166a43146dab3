"""What a family provides to turn its encoder's frames into text."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, TypeVar

from speechenc.arrays import Floats
from speechenc.engines.engine import Engine
from speechenc.errors import UsageError
from speechenc.models.decoding.search import Hypothesis, Request, search
from speechenc.models.decoding.streams import Streams, TokenNetwork
from speechenc.models.layers.language_model import LanguageModel
from speechenc.results import Segment
from speechenc.store.model_file import ModelFile

WIDEST_BEAM = 16


@dataclass(frozen=True)
class DecodeOptions:
    language: str | None = None
    translate: bool = False
    prompt: str | None = None
    beam: int = 1
    words: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= WIDEST_BEAM:
            raise UsageError(f"the beam must be from 1 to {WIDEST_BEAM}, not {self.beam}")


@dataclass
class Recording:
    """What the clips of one recording share."""

    language: str | None = None


@dataclass(frozen=True)
class Clip:
    frames: Floats
    """The encoder's output, with any padding."""
    seconds: float
    recording: Recording


@dataclass(frozen=True)
class ChunkTranscript:
    segments: tuple[Segment, ...]
    """Timed from the start of the clip."""
    is_reliable: bool = True
    """False if the decoder looped or ran out of tokens, so that speech may be missing."""
    stopped_at: float | None = None
    """Where the decoder left off, if that is before the end of the clip."""


Config = TypeVar("Config")
Network = TypeVar("Network", bound=TokenNetwork)


class Transcriber(ABC, Generic[Config, Network]):
    longest: float = 30
    """Seconds of audio that the decoder was trained to read at once."""
    tokens_per_second: float = 20
    """Far more than anyone speaks, in any script."""
    times_words: bool = False
    supported_options: Collection[str] = ()
    """Which of `language`, `translate` and `prompt` it can follow."""
    split: str | None = None
    """How a byte-level tokenizer splits text, for files that do not say."""

    def __init__(self, engine: Engine, file: ModelFile, config: Config, network: Network) -> None:
        from speechenc.text.tokenizer import Tokenizer

        self.engine, self.file, self.config, self.network = engine, file, config, network
        self.tokenizer = Tokenizer(file, self.split)

    def tokens(self, *parts: str) -> list[int]:
        """The parts are, in turn, a special token and plain text, of which either may be empty."""
        numbers = []
        for index, part in enumerate(parts):
            if part and index % 2:
                numbers += self.tokenizer.encode(part)
            elif part:
                if (number := self.tokenizer.number(part)) is None:
                    raise self.file.error(f"its vocabulary lacks the token {part}")
                numbers.append(number)
        return numbers

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        """Raise `UsageError` for what cannot be done, and put the language in its usual form."""
        for option in ("language", "translate", "prompt"):
            if getattr(options, option) and option not in self.supported_options:
                raise UsageError(f"this model cannot honour --{option}")
        return options

    @abstractmethod
    def read(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        """Called within `Engine.exclusively`. A clip's reading never depends on the others."""

    def limit(self, clip: Clip, room: int) -> int:
        if room < 1:
            raise UsageError("the prompt leaves the model no room to answer; shorten it")
        return min(room, 32 + int(self.tokens_per_second * clip.seconds))

    def streams(
        self, count: int, length: int, sources: Sequence[Floats] = ()
    ) -> AbstractContextManager[Streams]:
        return Streams.opened(self.engine, self.network, sources, count, length)

    def decode(
        self,
        requests: Sequence[Request],
        ends: Collection[int],
        beam: int,
        sources: Sequence[Floats] = (),
    ) -> list[Hypothesis]:
        length = max(len(request.prompt) + request.limit for request in requests)
        with self.streams(len(requests) * beam, length, sources) as streams:
            return search(streams, requests, ends, beam)

    def whole_clip(
        self, clip: Clip, hypothesis: Hypothesis, first_token: int = 0
    ) -> ChunkTranscript:
        """The reading of a decoder that gives no times."""
        text = self.tokenizer.decode(hypothesis.tokens[first_token:]).strip()
        return ChunkTranscript(
            (Segment(0, clip.seconds, text),) if text else (), hypothesis.ending == "end"
        )


class ChatTranscriber(Transcriber[Config, LanguageModel]):
    """For a language model, which reads the audio as a part of its prompt."""

    def answers(
        self,
        before: Sequence[int],
        clips: Sequence[Clip],
        after: Sequence[int],
        ends: Collection[int],
        beam: int,
    ) -> list[Hypothesis]:
        requests = []
        for clip in clips:
            prompt = self.network.around(before, clip.frames, after)
            room = self.network.config.context - len(prompt)
            requests.append(Request(prompt, self.limit(clip, room)))
        return self.decode(requests, ends, beam)
