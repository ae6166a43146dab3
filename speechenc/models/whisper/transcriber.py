"""Whisper's decoding: language, task, timestamps, the no-speech rule and temperature fallback."""

import math
import statistics
import unicodedata
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice, pairwise, product

from speechenc.arrays import Floats
from speechenc.errors import UsageError
from speechenc.models.decoding.autoregressive import AttentionTranscriber
from speechenc.models.decoding.search import Hypothesis, Request, log_sum_exp, search
from speechenc.models.decoding.streams import Streams
from speechenc.models.decoding.transcriber import ChunkTranscript, Clip
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.whisper.network import DecoderConfig
from speechenc.models.whisper.timestamps import STEP, Stretch, Timestamps
from speechenc.models.whisper.token_times import token_frames
from speechenc.options import DecodeOptions
from speechenc.results import Segment, Word
from speechenc.text.languages import choose_language, likeliest

# The thresholds of Radford et al., section 4.5.
_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_LEAST_MEAN_SCORE, _MOST_COMPRESSION, _NO_SPEECH = -1.0, 2.4, 0.6

_ATTENTION_LEAD = 0.06
"""Seconds. Attention turns to a word while a CTC model still hears the last letter of the one
before; this much later lies the middle of the gap between them."""


def _ends_silently(text: str) -> bool:
    return not text or unicodedata.category(text[-1])[0] in "PZ"


class WhisperTranscriber(AttentionTranscriber[DecoderConfig, TextDecoder]):
    supported_options = ("language", "translate", "prompt")
    times_words = True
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
        heads = list(zip(listed[::2], listed[1::2], strict=False))
        if not set(heads) <= set(every):
            raise self.file.error("it names alignment heads that its decoder lacks")
        return heads or every[config.layers // 2 * config.heads :]

    def validate(self, options: DecodeOptions) -> DecodeOptions:
        config = self.config
        if config.vocabulary <= config.no_timestamps_token + 1:
            raise self.file.error("its vocabulary has no timestamp tokens, which decoding needs")
        self.check_tokens(config.start_token, config.end_token, *config.suppressed)
        if options.translate and not config.multilingual:
            raise UsageError("an English-only model cannot honour --translate")
        if len(self._earlier_text(options)) > config.positions // 2:
            raise UsageError(
                f"--prompt is too long: Whisper takes {config.positions // 2 - 1} tokens"
            )
        language = options.language or (None if config.multilingual else "en")
        return replace(options, language=language and choose_language(language, config.languages))

    def _earlier_text(self, options: DecodeOptions) -> list[int]:
        if not options.prompt:
            return []
        return [self.config.previous_text_token, *self.tokens("", f" {options.prompt.strip()}")]

    def _task(self, clip: Clip, options: DecodeOptions) -> list[int]:
        config = self.config
        if not config.multilingual:
            return [config.start_token]
        task = config.translate_token if options.translate else config.transcribe_token
        return [config.start_token, self._language_tokens[str(clip.recording.language)], task]

    def transcribe(self, clips: Sequence[Clip], options: DecodeOptions) -> list[ChunkTranscript]:
        config, embed, earlier = self.config, self.network.embed, self._earlier_text(options)
        sources = [clip.frames for clip in clips]
        with self.streams(len(clips) * options.beam, config.positions + 1, sources) as streams:
            openings = streams.begin([embed([config.start_token])] * len(clips), range(len(clips)))
            no_speech = config.no_timestamps_token - 1
            doubts = [
                each[no_speech] - log_sum_exp(each) > math.log(_NO_SPEECH) for each in openings
            ]
            clips = [
                self._with_language(*each, options)
                for each in zip(clips, openings, doubts, strict=True)
            ]
            requests = []
            for source, clip in enumerate(clips):
                prompt = embed(earlier + self._task(clip, options))
                limit = self.limit(clip, config.positions - len(prompt) - 1)
                requests.append(Request(prompt, limit, source, self._timestamps.adjust))
            found = self._with_fallback(streams, requests, doubts, options.beam)
            return [
                self._transcript(streams, source, clip, hypothesis, options)
                for source, (clip, hypothesis) in enumerate(zip(clips, found, strict=True))
            ]

    def _with_language(
        self, clip: Clip, logits: Floats, is_doubtful: bool, options: DecodeOptions
    ) -> Clip:
        """The clip with its language, which the first that surely holds speech fixes for all."""
        language = (
            options.language or clip.recording.language or likeliest(logits, self._language_tokens)
        )
        if is_doubtful and not options.language:
            return replace(clip, recording=replace(clip.recording, language=language))
        clip.recording.language = language
        return clip

    def _repeats_itself(self, hypothesis: Hypothesis) -> bool:
        text = self.tokenizer.decode(hypothesis.tokens).encode()
        compression = len(text) / len(zlib.compress(text))
        return hypothesis.ending != "end" or compression > _MOST_COMPRESSION

    def _with_fallback(
        self, streams: Streams, requests: Sequence[Request], doubts: Sequence[bool], beam: int
    ) -> list[Hypothesis]:
        """The best hypothesis for each request. A poor one is sampled again, ever more freely."""
        tries: list[list[Hypothesis]] = [[] for _ in requests]
        for temperature in _TEMPERATURES:
            found = search(
                streams, requests, {self.config.end_token}, 1 if temperature else beam, temperature
            )
            unsettled = []
            for request, hypothesis in zip(requests, found, strict=True):
                is_unsure = hypothesis.mean_score < _LEAST_MEAN_SCORE
                if is_unsure and doubts[request.source]:
                    tries[request.source] = [Hypothesis(ending="end")]
                elif is_unsure and not self._repeats_itself(hypothesis):
                    tries[request.source].append(hypothesis)
                    unsettled.append(request)
                elif not tries[request.source] or not self._repeats_itself(hypothesis):
                    # Sampling could lose a repetition that is real, so the caller cuts it instead.
                    tries[request.source] = [hypothesis]
            if not (requests := unsettled):
                break
        return [max(each, key=lambda hypothesis: hypothesis.mean_score) for each in tries]

    def _transcript(
        self,
        streams: Streams,
        source: int,
        clip: Clip,
        hypothesis: Hypothesis,
        options: DecodeOptions,
    ) -> ChunkTranscript:
        tokens, decode = hypothesis.tokens, self.tokenizer.decode
        stretches = list(self._timestamps.stretches(tokens, clip.seconds))
        stopped_at = self._timestamps.left_open_at(tokens)
        segments = [
            Segment(s.start, s.end, decode(tokens[n] for n in s.places).strip()) for s in stretches
        ]
        if options.words and segments:
            text = [tokens[place] for stretch in stretches for place in stretch.places]
            # What follows a stop is read anew, so none of these words may reach into it.
            read = replace(clip, seconds=min(clip.seconds, stopped_at or math.inf))
            times = iter(self._token_times(streams, source, read, self._task(clip, options), text))
            for number, stretch in enumerate(stretches):
                words = self._words(hypothesis, stretch, list(islice(times, len(stretch.places))))
                segments[number] = replace(segments[number], words=words)
        return ChunkTranscript(
            tuple(segment for segment in segments if segment.text),
            is_reliable=not self._repeats_itself(hypothesis),
            stopped_at=stopped_at,
        )

    def _token_times(
        self, streams: Streams, source: int, clip: Clip, task: list[int], text: list[int]
    ) -> list[tuple[float, float]]:
        config, network = self.config, self.network
        prompt = network.embed([*task, config.no_timestamps_token, *text, config.end_token])
        (queries,) = streams.source_queries([prompt], [source])
        heads = self._alignment_heads
        layers = sorted({layer for layer, _ in heads})
        (found,) = self.engine.run(
            "alignment keys",
            lambda x: [network.blocks[n].cross_attention.keys_and_values(x)[0] for n in layers],
            [clip.frames[: math.ceil(clip.seconds / STEP)]],
        )
        keys, size = dict(zip(layers, found, strict=True)), network.head_size
        pairs = (
            (queries[layer][:, head * size :][:, :size], keys[layer][:, head * size :][:, :size])
            for layer, head in heads
        )
        edges = token_frames(pairs, len(task)) * STEP + _ATTENTION_LEAD
        return list(pairwise(edges.clip(max=clip.seconds).tolist()))

    def _words(
        self, hypothesis: Hypothesis, stretch: Stretch, times: list[tuple[float, float]]
    ) -> tuple[Word, ...]:
        tokens = [hypothesis.tokens[place] for place in stretch.places]
        chances = [math.exp(hypothesis.log_probabilities[place]) for place in stretch.places]
        written = self.tokenizer.words(tokens)
        words = []
        for (text, count), stop in zip(written, accumulate(n for _, n in written), strict=True):
            places = range(stop - count, stop)
            # Punctuation takes the pause that follows a word, which is no part of it.
            spoken = [n for n in places if not _ends_silently(self.tokenizer.decode([tokens[n]]))]
            start, end = times[places[0]][0], times[(spoken or places)[-1]][1]
            chance = round(statistics.fmean(chances[stop - count : stop]), 4)
            words.append(Word(text, start, end, chance))
        return tuple(words)
