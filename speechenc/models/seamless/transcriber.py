"""SeamlessM4T writes in whichever language its prompt names: a transcript, or a translation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechenc.arrays import Floats
from speechenc.errors import UsageError
from speechenc.models.decoding.autoregressive import AttentionTranscriber
from speechenc.models.decoding.search import Search
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.seamless.decoder import DecoderConfig
from speechenc.options import DecodeOptions
from speechenc.text.languages import choose_language, usual_code

_PADDING = 0


def _never_pad(tokens: Sequence[int], logits: Floats) -> None:
    logits[_PADDING] = -np.inf


class SeamlessTranscriber(AttentionTranscriber[DecoderConfig, TextDecoder]):
    supported_options = ("language", "translate")
    advised = 15  # Its makers' advice. In longer parts it leaves sentences out.

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        if not self.config.languages:
            raise self.file.error("it lists no languages; convert a source that has its tokenizer")
        if len(self.config.languages) != len(self.config.language_tokens):
            raise self.file.error("its languages and their tokens differ in number")
        self.check_tokens(self.config.start_token, *self.config.language_tokens)
        if not (target := options.language or ("eng" if options.translate else None)):
            # It was never trained to predict that token, and a wrong one makes it translate.
            raise UsageError(
                "SeamlessM4T cannot detect a language; give --language: "
                "the spoken one for a transcript, or another for a translation"
            )
        language = choose_language(target, self.config.languages)
        return replace(super().validate(options), language=language)

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        config, language = self.config, options.language
        assert language, "`validate` asks for it"
        token = config.language_tokens[config.languages.index(language)]
        works = []
        for clip in clips:
            clip.recording.language = usual_code(language)
            limit = self.limit(clip, config.positions - 2)
            search = Search(limit, {config.end_token}, options.beam, _never_pad)
            works.append(self.continued(clip.frames, [config.start_token, token], search))
        found = self.together(works, options.beam)
        return list(map(self.whole_clip, clips, found, strict=True))
