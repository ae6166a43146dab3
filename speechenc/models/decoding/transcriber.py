"""The interface of a text decoder, which turns the frames of whole clips into text."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from speechenc.arrays import Floats
from speechenc.engines.engine import Engine
from speechenc.errors import UsageError
from speechenc.options import DecodeOptions
from speechenc.results import Segment
from speechenc.store.model_file import ModelFile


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


class Transcriber(ABC):
    longest: float = 30
    """Seconds of audio that the decoder was trained to read at once."""
    times_words: bool = False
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
        """The text of each clip, whatever the others are. Called within `Engine.exclusively`."""
