"""Qwen3-ASR answers a chat turn of audio with `language NAME<asr_text>` and then the text."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from speechenc.models.decoding.autoregressive import ChatTranscriber
from speechenc.models.decoding.search import Hypothesis
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.language_model import LanguageModelConfig
from speechenc.options import DecodeOptions
from speechenc.text.languages import choose_language, usual_code

_START, _END, _TEXT = "<|im_start|>", "<|im_end|>", "<asr_text>"
_SPECIAL_TOKENS = {
    151643: "<|endoftext|>",
    151644: _START,
    151645: _END,
    151669: "<|audio_start|>",
    151670: "<|audio_end|>",
    151704: _TEXT,
}
"""By their numbers in the published vocabulary."""
_NAMES = """
    Chinese English Cantonese Arabic German French Spanish Portuguese Indonesian Italian Korean
    Russian Thai Vietnamese Japanese Turkish Hindi Malay Dutch Swedish Danish Finnish Polish Czech
    Filipino Persian Greek Romanian Hungarian Macedonian
"""
LANGUAGES = _NAMES.split()


class Qwen3AsrTranscriber(ChatTranscriber[LanguageModelConfig]):
    supported_options = ("language", "prompt")
    split = "qwen2"
    special_tokens = tuple(_SPECIAL_TOKENS.values())

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self.tokenizer.name_placeholders(_SPECIAL_TOKENS)  # CrispASR's early files lack them.

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        return replace(
            super().validate(options),
            language=options.language and choose_language(options.language, LANGUAGES),
        )

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        system = f"system\n{options.prompt or ''}"
        before = self.tokens(_START, system, _END, "\n", _START, "user\n", "<|audio_start|>")
        answer = (
            (f"assistant\nlanguage {options.language}", _TEXT)
            if options.language
            else ("assistant\n",)
        )
        after = self.tokens("<|audio_end|>", "", _END, "\n", _START, *answer)
        ends = self.tokens(_END, "", "<|endoftext|>")
        found = self.answers(before, clips, after, ends, options.beam)
        return [
            self._transcript(*each, options.language) for each in zip(clips, found, strict=True)
        ]

    def _transcript(
        self, clip: Clip, hypothesis: Hypothesis, language: str | None
    ) -> ChunkTranscript:
        tokens, marker, first = hypothesis.tokens, self.tokenizer.number(_TEXT), 0
        if marker in tokens:
            first = tokens.index(marker) + 1
            language = self.tokenizer.decode(tokens[: first - 1]).strip().removeprefix("language ")
        if language and language != "None":  # Its word for no speech.
            clip.recording.language = usual_code(language)
        return self.whole_clip(clip, hypothesis, first)
