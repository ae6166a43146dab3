"""Granite is told what to do with the audio, in one of two chat formats."""

import re
from collections.abc import Sequence
from dataclasses import replace

from speechenc.errors import UsageError
from speechenc.models.decoding.autoregressive import ChatTranscriber
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.granite.decoder import GRANITE_3, DecoderConfig
from speechenc.options import DecodeOptions
from speechenc.store.model_file import setting
from speechenc.text.languages import choose_language, usual_code

_TRANSCRIBE = "can you transcribe the speech into a written format?"
_PUNCTUATE = "transcribe the speech with proper punctuation and capitalization."
_TARGETS = "English French German Spanish Portuguese Japanese Italian Chinese"
_SYSTEM = (
    "Knowledge Cutoff Date: April 2024.\nToday's Date: December 19, 2024.\n"
    "You are Granite, developed by IBM. You are a helpful AI assistant"
)
_PUNCTUATING = re.compile(r"speech[-_ ]4[._]1[-_ ]2b(?![-_ ]plus)", re.IGNORECASE)
_ROLE, _ROLE_END, _END = "<|start_of_role|>", "<|end_of_role|>", "<|end_of_text|>"


class GraniteTranscriber(ChatTranscriber[DecoderConfig]):
    supported_options = ("language", "translate", "prompt")
    split = "granite"
    special_tokens = (_ROLE, _ROLE_END, _END)

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        if options.language and not options.translate:
            raise UsageError("Granite takes --language only as the target of --translate")
        if not options.translate:
            return options
        if options.prompt:
            raise UsageError("Granite's --prompt is its whole instruction; leave out --translate")
        if setting(self.file, "stt.capability.translate") is False:
            raise UsageError("this Granite model was not trained to translate")
        return replace(
            options, language=choose_language(options.language or "en", _TARGETS.split())
        )

    def _instruction(self, options: DecodeOptions) -> str:
        if options.translate:
            return f"translate the speech to {options.language}."
        return options.prompt or (_PUNCTUATE if self._punctuates() else _TRANSCRIBE)

    def _punctuates(self) -> bool:
        """Whether it is 4.1, which only a name tells from 4.0. CrispASR stores none."""
        if variant := setting(self.file, "stt.variant"):
            names = [variant]
        else:
            names = [setting(self.file, "general.name"), self.file.path.name]
        return not self._has_roles() and any(_PUNCTUATING.search(str(name)) for name in names)

    def _has_roles(self) -> bool:
        """Whether its chat format has role tokens, as those of 3.x and `-plus` do."""
        if (template := setting(self.file, "tokenizer.chat_template")) is not None:
            return _ROLE in str(template)
        # CrispASR stores no template. There the taps mark `-plus`, and the vocabulary 3.x.
        is_plus = bool(setting(self.file, "granite_speech.proj.cat_layers"))
        return is_plus or self.config.vocabulary in GRANITE_3

    def _prompt(self, instruction: str) -> tuple[list[int], list[int]]:
        """The tokens before the audio, and those after it."""
        if not self._has_roles():
            # transformers 5 splits text as GPT-2 does, so `?` never joins the line break.
            return self.tokens("", "USER: "), self.tokens("", instruction, "", "\n ASSISTANT:")
        is_plus = self.config.vocabulary not in GRANITE_3
        return (
            self.tokens(_ROLE, "system", _ROLE_END, _SYSTEM, _END, "\n", _ROLE, "user", _ROLE_END),
            self.tokens("", " " * is_plus + instruction, _END, "\n", _ROLE, "assistant", _ROLE_END),
        )

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        before, after = self._prompt(self._instruction(options))
        for clip in clips:
            clip.recording.language = options.language and usual_code(options.language)
        found = self.answers(before, clips, after, {self.config.end_token}, options.beam)
        return list(map(self.whole_clip, clips, found, strict=True))
