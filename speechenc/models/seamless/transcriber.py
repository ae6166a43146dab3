"""SeamlessM4T writes in whichever language its prompt names: a transcript, or a translation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from speechenc.arrays import Floats
from speechenc.models.languages import choose_language, likeliest, usual_code
from speechenc.models.seamless.text import DecoderConfig
from speechenc.models.search import Request, search
from speechenc.models.text_decoder import TextDecoder
from speechenc.models.transcriber import Clip, Reading, Transcriber, Wishes

_PADDING = 0


def _never_pad(tokens: Sequence[int], logits: Floats) -> None:
    logits[_PADDING] = -np.inf


class SeamlessTranscriber(Transcriber[DecoderConfig, TextDecoder]):
    honours = ("language", "translate")

    def settle(self, wishes: Wishes) -> Wishes:
        if not self.config.languages:
            raise self.file.error("it lists no languages; convert a source that has its tokenizer")
        target = wishes.language or ("eng" if wishes.translate else None)
        return replace(
            super().settle(wishes),
            language=target and choose_language(target, self.config.languages),
        )

    def read(self, clips: Sequence[Clip], wishes: Wishes) -> list[Reading]:
        config, embed = self.config, self.network.embed
        numbers = dict(zip(map(usual_code, config.languages), config.language_tokens, strict=True))
        limits = [self.limit(clip, config.positions - 2) for clip in clips]
        with self.streams(
            len(clips) * wishes.beam, max(limits) + 2, [clip.frames for clip in clips]
        ) as streams:
            requests = []
            for source, (clip, limit) in enumerate(zip(clips, limits, strict=True)):
                recording = clip.recording
                if wishes.language:
                    recording.language = usual_code(wishes.language)
                if not recording.language:
                    (logits,) = streams.begin([embed([config.start_token])], [source])
                    recording.language = likeliest(logits, numbers)
                prompt = embed([config.start_token, numbers[recording.language]])
                requests.append(Request(prompt, limit, source, _never_pad))
            found = search(streams, requests, {config.end_token}, wishes.beam)
        return list(map(self.whole_clip, clips, found))
