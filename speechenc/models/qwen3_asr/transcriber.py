"""Qwen3-ASR answers a chat turn of audio with `language NAME<asr_text>` and then the text."""

from collections.abc import Sequence
from dataclasses import replace

from speechenc.models.language_model import LanguageModelConfig
from speechenc.models.languages import LANGUAGES, choose_language, usual_code
from speechenc.models.search import Hypothesis
from speechenc.models.transcriber import ChatTranscriber, Clip, Reading, Wishes

_START, _END, _TEXT = "<|im_start|>", "<|im_end|>", "<asr_text>"


class Qwen3AsrTranscriber(ChatTranscriber[LanguageModelConfig]):
    honours = ("language", "prompt")
    split = "qwen2"

    def settle(self, wishes: Wishes) -> Wishes:
        names = [language.name for language in LANGUAGES]
        return replace(
            super().settle(wishes),
            language=wishes.language and choose_language(wishes.language, names),
        )

    def read(self, clips: Sequence[Clip], wishes: Wishes) -> list[Reading]:
        system = f"system\n{wishes.prompt or ''}"
        before = self.tokens(_START, system, _END, "\n", _START, "user\n", "<|audio_start|>")
        answer = (
            (f"assistant\nlanguage {wishes.language}", _TEXT)
            if wishes.language
            else ("assistant\n",)
        )
        after = self.tokens("<|audio_end|>", "", _END, "\n", _START, *answer)
        ends = self.tokens(_END, "", "<|endoftext|>")
        found = self.answers(before, clips, after, ends, wishes.beam)
        return [self._reading(*each, wishes.language) for each in zip(clips, found, strict=True)]

    def _reading(self, clip: Clip, hypothesis: Hypothesis, language: str | None) -> Reading:
        tokens, marker, first = hypothesis.tokens, self.tokenizer.number(_TEXT), 0
        if marker in tokens:
            first = tokens.index(marker) + 1
            language = self.tokenizer.decode(tokens[: first - 1]).strip().removeprefix("language ")
        if language and language != "None":  # Its word for no speech.
            clip.recording.language = clip.recording.language or usual_code(language)
        return self.whole_clip(clip, hypothesis, first)
