"""Moonshine has no prompt: it writes what it hears after a start token."""

from collections.abc import Sequence

from speechenc.models.decoding.autoregressive import AttentionTranscriber
from speechenc.models.decoding.search import Search
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.moonshine.network import DecoderConfig
from speechenc.options import DecodeOptions


class MoonshineTranscriber(AttentionTranscriber[DecoderConfig, TextDecoder]):
    least_score = -0.75

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        config, works = self.config, []
        self.check_tokens(config.start_token)
        for clip in clips:
            search = Search(
                self.limit(clip, config.positions - 1), {config.end_token}, options.beam
            )
            works.append(self.continued(clip.frames, [config.start_token], search))
        found = self.together(works, options.beam)
        return list(map(self.whole_clip, clips, found, strict=True))
