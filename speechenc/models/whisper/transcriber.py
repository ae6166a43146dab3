"""Whisper's decoding: its language and task, and word times from the steps that wrote them."""

import math
import statistics
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from speechenc.align.forced import segments_of
from speechenc.arrays import Floats
from speechenc.engines.batching.jobs import Work
from speechenc.errors import UsageError
from speechenc.models.decoding.autoregressive import AttentionTranscriber
from speechenc.models.decoding.search import Hypothesis, Search, log_sum_exp
from speechenc.models.decoding.streams import SharedDecoder
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.whisper.network import STEP, DecoderConfig
from speechenc.models.whisper.timestamps import Timestamps
from speechenc.models.whisper.token_times import token_frames
from speechenc.models.whisper.voices import Hearing, Listener
from speechenc.options import DecodeOptions
from speechenc.results import Segment, Word
from speechenc.store.model_file import setting
from speechenc.text.languages import choose_language

LANGUAGE_KEY = "speechenc.whisper.language"
"""The code of the language that a fine-tune was made for."""

_MOST_COMPRESSION = 2.4  # As in Radford et al., section 4.5.
_ATTENTION_LEAD = 0.06
"""Seconds. Attention turns to a word while a CTC model still hears the last letter of the one
before; this much later lies the middle of the gap between them."""


def _ends_silently(text: str) -> bool:
    return not text or unicodedata.category(text[-1])[0] in "PZ"


class _Reading(NamedTuple):
    """All that the engine gives for a clip."""

    hearing: Hearing
    found: Hypothesis
    no_speech: float
    """The probability of that token, at the start of the transcript."""
    queries: list[Floats]
    """For each token, those of the layers that follow the audio, side by side."""
    keys: list[Floats]
    """For each of those layers, `[frames, width]`."""


class WhisperTranscriber(AttentionTranscriber[DecoderConfig, TextDecoder]):
    supported_options = ("language", "translate", "prompt")
    times_words = True
    least_score = -1.5
    split = "gpt2"
    special_tokens = ("<|en|>",)

    @cached_property
    def _timestamps(self) -> Timestamps:
        return Timestamps(self.config)

    @cached_property
    def _language_tokens(self) -> dict[str, int]:
        return {code: self.tokens(f"<|{code}|>")[0] for code in self.config.languages}

    @cached_property
    def _alignment_heads(self) -> list[tuple[int, int]]:
        """The layer and number of each head that follows the audio; if unknown, the later half."""
        config, listed = self.config, self.config.alignment_heads
        every = list(product(range(config.layers), range(config.heads)))
        heads = [each for each in zip(listed[::2], listed[1::2], strict=False) if each in every]
        return heads or every[config.layers // 2 * config.heads :]

    @cached_property
    def _alignment_layers(self) -> list[int]:
        return sorted({layer for layer, _ in self._alignment_heads})

    @cached_property
    def _listener(self) -> Listener:
        return Listener(self.network, self.config, self._language_tokens)

    @cached_property
    def decoder(self) -> SharedDecoder:
        return SharedDecoder(self.engine, self.network, self._alignment_layers)

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        config = self.config
        self.check_tokens(config.start_token, config.end_token, config.no_timestamps_token)
        self.check_tokens(config.no_speech_token, *config.suppressed, *config.suppressed_first)
        if options.translate and not config.multilingual:
            raise UsageError("an English-only model cannot honour --translate")
        if len(self._earlier_text(options)) > config.positions // 2:
            raise UsageError(
                f"--prompt is too long: Whisper takes {config.positions // 2 - 1} tokens"
            )
        own = setting(self.file, LANGUAGE_KEY) if config.multilingual else "en"
        language = options.language or (own and str(own))
        return replace(options, language=language and choose_language(language, config.languages))

    def _earlier_text(self, options: DecodeOptions) -> list[int]:
        if not options.prompt:
            return []
        return [self.config.previous_text_token, *self.tokens("", f" {options.prompt.strip()}")]

    def _task(self, language: str, options: DecodeOptions) -> list[int]:
        config = self.config
        task = config.translate_token if options.translate else config.transcribe_token
        choices = [self._language_tokens[language], task] if config.multilingual else []
        return [config.start_token, *choices]

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        earlier = self._earlier_text(options)
        works = [self._read(clip, earlier, options) for clip in clips]
        return list(map(self._transcript, clips, self.together(works, options.beam), strict=True))

    def _read(self, clip: Clip, earlier: list[int], options: DecodeOptions) -> Work[_Reading]:
        config, hearing = self.config, Hearing("en", ChunkTranscript((), language="en"))
        with self.decoder.opened() as streams:
            keys = yield streams.attend_to(clip.frames, math.ceil(clip.seconds / STEP))
            if config.multilingual:
                hearing = yield from self._listener.listen(streams, clip, options.language)
            prompt = earlier + self._task(hearing.language, options)
            limit = self.limit(clip, config.positions - len(prompt) - 1)
            search = Search(limit, {config.end_token}, options.beam, self._timestamps.adjust)
            logits = yield streams.begin(prompt, scored=(len(earlier), -1))
            no_speech = math.exp(logits[0, config.no_speech_token] - log_sum_exp(logits[0]))
            found = yield from search.run(streams, logits[1:])
        queries = [streams.source_queries[1 + row] for row in found.rows[: len(found.tokens) + 1]]
        return _Reading(hearing, found, no_speech, queries, keys)

    def _transcript(self, clip: Clip, reading: _Reading) -> ChunkTranscript:
        hearing, found, times = reading.hearing, reading.found, self._token_times(clip, reading)
        places = [n for n, token in enumerate(found.tokens) if token < self.config.end_token]
        text = Hypothesis(
            tuple(found.tokens[n] for n in places),
            tuple(found.log_probabilities[n] for n in places),
        )
        segments = self._segments(text, [times[n] for n in places], hearing.language)
        mean, no_speech = round(found.mean_score, 4), round(reading.no_speech, 4)
        return replace(
            hearing.evidence,
            segments=tuple(
                replace(each, avg_logprob=mean, no_speech_prob=no_speech) for each in segments
            ),
            is_reliable=not self._repeats_itself(found),
            log_probabilities=text.log_probabilities,
        )

    def _repeats_itself(self, hypothesis: Hypothesis) -> bool:
        text = self.tokenizer.decode(hypothesis.tokens).encode()
        compression = len(text) / len(zlib.compress(text))
        return hypothesis.ending != "end" or compression > _MOST_COMPRESSION

    def _token_times(self, clip: Clip, reading: _Reading) -> list[list[float]]:
        """The start and end of each token."""
        layers, size = self._alignment_layers, self.network.head_size
        queries = np.split(np.stack(reading.queries), len(layers), 1)
        by_layer = dict(zip(layers, zip(queries, reading.keys, strict=True), strict=True))
        heads = (
            (each[:, head * size :][:, :size] for each in by_layer[layer])
            for layer, head in self._alignment_heads
        )
        times = np.array(token_frames(heads)) * STEP + _ATTENTION_LEAD
        spans: list[list[float]] = times.clip(max=clip.seconds).tolist()
        return spans

    def _segments(
        self, hypothesis: Hypothesis, times: list[list[float]], language: str
    ) -> Iterator[Segment]:
        tokens, decode = hypothesis.tokens, self.tokenizer.decode
        written = self.tokenizer.words(tokens)
        edges, words = [0, *accumulate(count for _, count in written)], []
        for (text, _), first, stop in zip(written, edges, edges[1:], strict=False):
            # Punctuation takes the pause that follows a word, which is no part of it.
            spoken = [n for n in range(first, stop) if not _ends_silently(decode([tokens[n]]))]
            start, end = times[(spoken or [first])[0]][0], times[(spoken or [stop - 1])[-1]][1]
            chance = statistics.fmean(map(math.exp, hypothesis.log_probabilities[first:stop]))
            words.append(Word(text, start, end, round(chance, 4)))
        for segment in segments_of(words):
            first, stop, edges = edges[0], edges[len(segment.words)], edges[len(segment.words) :]
            yield replace(segment, text=decode(tokens[first:stop]).strip(), language=language)
