"""Parakeet's transducer takes no prompt: it writes whichever of its languages it hears."""

from collections.abc import Sequence
from dataclasses import replace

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


class ParakeetTranscriber(TransducerTranscriber):
    longest = 40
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
        for clip in clips:
            clip.recording.language = options.language
        return super().transcribe(clips, options)
