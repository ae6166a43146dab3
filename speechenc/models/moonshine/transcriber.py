"""Moonshine has no prompt: it writes what it hears after a start token."""

from collections.abc import Sequence

from speechenc.models.moonshine.network import DecoderConfig
from speechenc.models.search import Request
from speechenc.models.text_decoder import TextDecoder
from speechenc.models.transcriber import Clip, Reading, Transcriber, Wishes


class MoonshineTranscriber(Transcriber[DecoderConfig, TextDecoder]):
    def read(self, clips: Sequence[Clip], wishes: Wishes) -> list[Reading]:
        config, start = self.config, self.network.embed([self.config.start_token])
        requests = [
            Request(start, self.limit(clip, config.positions - 1), n)
            for n, clip in enumerate(clips)
        ]
        found = self.decode(
            requests, {config.end_token}, wishes.beam, [clip.frames for clip in clips]
        )
        return list(map(self.whole_clip, clips, found))
