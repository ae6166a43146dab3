"""SeamlessM4T writes in whichever language its prompt names: a transcript, or a translation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechenc.arrays import Floats
from speechenc.models.decoding.autoregressive import AttentionTranscriber
from speechenc.models.decoding.search import Request, search
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.seamless.decoder import DecoderConfig
from speechenc.options import DecodeOptions
from speechenc.text.languages import choose_language, likeliest, usual_code

_PADDING = 0


def _never_pad(tokens: Sequence[int], logits: Floats) -> None:
    logits[_PADDING] = -np.inf


class SeamlessTranscriber(AttentionTranscriber[DecoderConfig, TextDecoder]):
    supported_options = ("language", "translate")

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        if not self.config.languages:
            raise self.file.error("it lists no languages; convert a source that has its tokenizer")
        if len(self.config.languages) != len(self.config.language_tokens):
            raise self.file.error("its languages and their tokens differ in number")
        self.check_tokens(self.config.start_token, *self.config.language_tokens)
        target = options.language or ("eng" if options.translate else None)
        return replace(
            super().validate(options),
            language=target and choose_language(target, self.config.languages),
        )

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        config, embed = self.config, self.network.embed
        numbers = dict(zip(map(usual_code, config.languages), config.language_tokens, strict=True))
        limits = [self.limit(clip, config.positions - 2) for clip in clips]
        with self.streams(
            len(clips) * options.beam, max(limits) + 2, [clip.frames for clip in clips]
        ) as streams:
            requests = []
            for source, (clip, limit) in enumerate(zip(clips, limits, strict=True)):
                recording = clip.recording
                if options.language:
                    recording.language = usual_code(options.language)
                if not recording.language:
                    (logits,) = streams.begin([embed([config.start_token])], [source])
                    recording.language = likeliest(logits, numbers)
                prompt = embed([config.start_token, numbers[recording.language]])
                requests.append(Request(prompt, limit, source, _never_pad))
            found = search(streams, requests, {config.end_token}, options.beam)
        return list(map(self.whole_clip, clips, found))
