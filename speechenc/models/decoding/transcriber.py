"""The interface of a text decoder, which turns the frames of whole clips into text."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from speechenc.arrays import Floats
from speechenc.audio.phrases import Phrase
from speechenc.engines.engine import Engine
from speechenc.errors import UsageError
from speechenc.options import DecodeOptions
from speechenc.results import Segment
from speechenc.store.model_file import ModelFile

MOST_STREAMS = 8
"""Decoded at once. Eight cost far less than eight times one, since a step waits on its weights."""
SURE = 0.7
"""The `Voice.speech` that music and noise stay below, and that may decide a language."""


@dataclass
class Recording:
    """What the clips of one recording share."""

    language: str | None = None
    """The last that was surely heard."""


@dataclass(frozen=True)
class Clip:
    frames: Floats
    """The encoder's output, with any padding."""
    seconds: float
    recording: Recording
    phrases: Sequence[Phrase] = ()


@dataclass(frozen=True)
class Voice:
    """What a model hears in some audio before it writes anything."""

    speech: float
    """How sure it is that someone speaks, from 0 to 1."""
    fit: float
    """The probability of the language that the clip is written in."""


@dataclass(frozen=True)
class ChunkTranscript:
    """A decoder's text, with what it knows of how far to trust it."""

    segments: tuple[Segment, ...]
    """Timed from the start of the clip, with words if the decoder `times_words`."""
    is_reliable: bool = True
    """False if the decoder looped or ran out of tokens, so that speech may be missing."""
    log_probabilities: Sequence[float] = ()
    """Of each token."""
    language: str | None = None
    """That of the recording, as far as it is known after this clip."""
    voice: Voice | None = None
    """Of the whole clip, if the model can tell."""
    voices: Sequence[Voice] = ()
    """Of each phrase, likewise."""
    doubt: str | None = None
    """Why the text may be nonsense, if the decoder's scores say so. It is kept, with a warning."""

    @property
    def text(self) -> str:
        return " ".join(segment.text for segment in self.segments)


class Transcriber(ABC):
    longest: float = 30
    """Seconds of audio that the decoder was trained to read at once."""
    advised: float | None = None
    """Seconds in a part by default, if that is less."""
    times_words: bool = False
    least_score: float | None = None
    """The mean log-probability below which its text is likely invented, if that was measured."""
    supported_options: Collection[str] = ()
    """Which of `language`, `translate` and `prompt` it can follow."""
    split: str | None = None
    """How a byte-level tokenizer splits text, for files that do not say."""
    special_tokens: Sequence[str] = ()
    """Those that its prompts hold, which a `random:` model's vocabulary must have too."""

    def __init__(self, engine: Engine, file: ModelFile, config: Any, network: Any) -> None:
        from speechenc.text.tokenizer import Tokenizer

        self.engine, self.file, self.config, self.network = engine, file, config, network
        self.tokenizer = Tokenizer(file, self.split)

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        """The options, with the language in its usual form. Raises for what cannot be done."""
        for option in ("language", "translate", "prompt"):
            if getattr(options, option) and option not in self.supported_options:
                raise UsageError(f"this model cannot honour --{option}")
        return options

    @abstractmethod
    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        """The text of each clip, whatever the others are. Threads may call it at once."""
