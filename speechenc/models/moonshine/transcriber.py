"""Moonshine has no prompt: it writes what it hears after a start token."""

from collections.abc import Sequence

from speechenc.models.decoding.autoregressive import AttentionTranscriber
from speechenc.models.decoding.search import Request
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.moonshine.network import DecoderConfig
from speechenc.options import DecodeOptions


class MoonshineTranscriber(AttentionTranscriber[DecoderConfig, TextDecoder]):
    least_score = -0.75

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        self.check_tokens(self.config.start_token)
        config, start = self.config, self.network.embed([self.config.start_token])
        requests = [
            Request(start, self.limit(clip, config.positions - 1), n)
            for n, clip in enumerate(clips)
        ]
        found = self.decode(
            requests, {config.end_token}, options.beam, [clip.frames for clip in clips]
        )
        return list(map(self.whole_clip, clips, found))
