"""Decoders that write token by token, and attend to the audio or read it in their prompt."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from speechenc.arrays import Floats
from speechenc.engines.batching.jobs import Work
from speechenc.errors import UsageError
from speechenc.models.decoding.search import Hypothesis, Search
from speechenc.models.decoding.streams import SharedDecoder, TokenNetwork
from speechenc.models.decoding.transcriber import MOST_STREAMS, ChunkTranscript, Clip, Transcriber
from speechenc.models.layers.language_model import LanguageModel
from speechenc.results import Segment

_TOKENS_PER_SECOND = 20
"""Far more than anyone speaks, in any script."""


class AttentionTranscriber[Config, Network: TokenNetwork](Transcriber):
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

    @cached_property
    def decoder(self) -> SharedDecoder:
        return SharedDecoder(self.engine, self.network)

    def together[Result](self, works: Sequence[Work[Result]], beam: int) -> list[Result]:
        """Run the work of each clip, beside any that is under way."""
        return self.engine.batcher.streams(works, beam / MOST_STREAMS)

    def continued(self, frames: Floats, prompt: Sequence[int], search: Search) -> Work[Hypothesis]:
        """What a decoder that attends to the frames writes after the prompt."""
        with self.decoder.opened() as streams:
            yield streams.attend_to(frames)
            return (yield from search.run(streams, (yield streams.begin(prompt))))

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


class ChatTranscriber[Config](AttentionTranscriber[Config, LanguageModel]):
    """A language model, which reads the audio as a part of its prompt."""

    def answers(
        self,
        before: Sequence[int],
        clips: Sequence[Clip],
        after: Sequence[int],
        ends: Collection[int],
        beam: int,
    ) -> list[Hypothesis]:
        def answer(clip: Clip) -> Work[Hypothesis]:
            prompt = self.network.around(before, clip.frames, after)
            search = Search(self.limit(clip, self.network.config.context - len(prompt)), ends, beam)
            with self.decoder.opened() as streams:
                return (yield from search.run(streams, (yield streams.prefill(prompt))))

        return self.together([*map(answer, clips)], beam)
