"""Decoders that write token by token, and attend to the audio or read it in their prompt."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeVar

from speechenc.arrays import Floats
from speechenc.errors import UsageError
from speechenc.models.decoding.search import Hypothesis, Request, search
from speechenc.models.decoding.streams import Streams, TokenNetwork
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip, Transcriber
from speechenc.models.layers.language_model import LanguageModel
from speechenc.results import Segment

Config = TypeVar("Config")
Network = TypeVar("Network", bound=TokenNetwork)

_TOKENS_PER_SECOND = 20
"""Far more than anyone speaks, in any script."""


class AttentionTranscriber(Transcriber, Generic[Config, Network]):
    config: Config
    network: Network

    def check_tokens(self, *numbers: int) -> None:
        """Refuse a file whose settings or vocabulary name tokens that its network lacks."""
        config: Any = self.config
        if (highest := max(numbers, default=0)) >= config.vocabulary:
            raise self.file.error(f"it names token {highest}, but has only {config.vocabulary}")

    def tokens(self, *parts: str) -> list[int]:
        """The token numbers of special tokens and plain texts in turn. Any may be empty."""
        numbers = []
        for index, part in enumerate(parts):
            if part and index % 2:
                numbers += self.tokenizer.encode(part)
            elif part:
                if (number := self.tokenizer.number(part)) is None:
                    raise self.file.error(f"its vocabulary lacks the token {part}")
                numbers.append(number)
        self.check_tokens(*numbers)
        return numbers

    def limit(self, clip: Clip, room: int) -> int:
        """The most tokens to write for a clip, given the room that its prompt leaves."""
        if room < 1:
            raise UsageError("the prompt leaves the model no room to answer; shorten it")
        return min(room, 32 + int(_TOKENS_PER_SECOND * clip.seconds))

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
        """The transcript of a decoder that gives no times."""
        text = self.tokenizer.decode(hypothesis.tokens[first_token:]).strip()
        language = clip.recording.language
        return ChunkTranscript(
            (Segment(0, clip.seconds, text, language=language),) if text else (),
            hypothesis.ending == "end",
            hypothesis.log_probabilities[first_token:],
            language,
        )


class ChatTranscriber(AttentionTranscriber[Config, LanguageModel]):
    """A language model, which reads the audio as a part of its prompt."""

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
