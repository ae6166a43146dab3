"""Parakeet's transducer takes no prompt: it writes whichever of its languages it hears."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from speechenc.audio import SAMPLE_RATE
from speechenc.engines.engine import Engine
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.decoding.transducer import TransducerTranscriber
from speechenc.models.layers.joint import Transducer, TransducerConfig
from speechenc.models.parakeet.network import HOP, SUBSAMPLING
from speechenc.models.parakeet.vocabulary import languages, pieces
from speechenc.options import DecodeOptions
from speechenc.store.model_file import ModelFile
from speechenc.store.vocabulary import TOKENS
from speechenc.text.languages import choose_language, usual_code

_FEWEST_WORDS, _LEAST_PROBABILITY = 3, 0.7
"""The mean over that many was at least 0.84 on LibriSpeech, and at most 0.65 on Japanese or
Chinese."""


def doubt(transcript: ChunkTranscript) -> str | None:
    """Why a text may be nonsense, if the model is unsure of its words."""
    chances = [word.probability for segment in transcript.segments for word in segment.words]
    if len(chances) >= _FEWEST_WORDS and fmean(chances) < _LEAST_PROBABILITY:
        return "the speech is unclear, or in a language that this model lacks (Whisper has more)"
    return None


class ParakeetTranscriber(TransducerTranscriber):
    longest = 40
    least_score = -1.5
    frame_seconds = SUBSAMPLING * HOP / SAMPLE_RATE
    supported_options = ("language",)

    def __init__(
        self, engine: Engine, file: ModelFile, config: TransducerConfig, network: Transducer
    ) -> None:
        tokens = pieces(file)
        if len(tokens) != config.vocabulary:
            raise file.error(f"it spells {len(tokens)} tokens, but has {config.vocabulary}")
        file = replace(file, metadata=file.metadata | {TOKENS: tokens})
        super().__init__(engine, file, config, network)
        self.languages = languages(file, tokens)

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        """The language only labels the text. A model of one language needs none to be given."""
        language = super().validate(options).language
        if language and self.languages:
            language = choose_language(language, self.languages)
        elif len(self.languages) == 1:
            language = self.languages[0]
        return replace(options, language=language and usual_code(language))

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        return [replace(each, doubt=doubt(each)) for each in super().transcribe(clips, options)]
