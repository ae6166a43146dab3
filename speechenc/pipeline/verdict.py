"""The one place that decides what was heard: whether a text is speech, and what it leaves in doubt.

The thresholds come from `benchmarks/programmes.py` with seeds 1 to 3, and from short excerpts of
speech and of other sounds.
"""

import math
import re
import statistics
from collections.abc import Iterable, Sequence

from speechenc.audio.phrases import Loudness, Phrase, Span
from speechenc.models.decoding.transcriber import SURE, ChunkTranscript, Voice
from speechenc.results import Segment

_CERTAIN, _PROBABLE, _LIKELY, _POSSIBLE = 0.85, 0.6, 0.5, 0.3
"""Degrees of `Voice.speech`, beside `SURE`."""
_UNKNOWN = Voice(speech=0.55, fit=1.0)
"""Stands in for a model that cannot tell."""
_LEAST_OPENING = 0.2
"""A decoder that hears no words is unsure of its first token, however fluent the rest."""
_SILENCE_LABEL = "you"
"""What Whisper, and models that learnt from it, write with confidence for no sound at all."""
_SOUND_NOTE = re.compile(r"\[[^]]*\]?|♪.*♪")
_PHRASE_TOKENS, _SENTENCE_TOKENS = 4, 12
_TOKENS_PER_SECOND = 1.2
"""Invented text is mostly sparser."""
_MOST_REPETITION = 2.5
"""Words, for each different one."""
_BYTES_PER_SECOND = 16
"""Of text, in loud audio. Nine utterances in ten have more."""
_OTHER_LANGUAGE = 0.2

# In seconds.
_WORD_REACH = 0.2
_SHORTEST_WORD, _SEVERAL_WORDS, _CLAUSE, _TWO_SENTENCES = 0.25, 0.8, 1.5, 5.0


def is_sure(transcript: ChunkTranscript) -> bool:
    """Whether the model knew, before it wrote, that someone speaks."""
    return (transcript.voice or _UNKNOWN).speech >= _CERTAIN


def is_speech(transcript: ChunkTranscript, loudness: Loudness, least_score: float | None) -> bool:
    """Whether the text was heard, and not invented."""
    text, scores = transcript.text, transcript.log_probabilities
    if least_score is None or not (text and scores):
        return bool(text)
    if not any(map(str.isalnum, text)) or text.lower() == _SILENCE_LABEL:
        return False
    seconds, speech = loudness.seconds, (transcript.voice or _UNKNOWN).speech
    if not (transcript.voice or loudness.has_syllables(0, seconds)):
        speech = _POSSIBLE
    # A lone phrase is judged twice, and a short one sounds less like speech beside the padding.
    twice = (speech + transcript.voices[0].speech) / 2 if len(transcript.voices) == 1 else 0
    if is_sure(transcript) or max(speech, twice) * math.exp(scores[0]) >= _LEAST_OPENING:
        return True
    if len(scores) < max(_PHRASE_TOKENS, _TOKENS_PER_SECOND * seconds):
        return False
    if speech >= (_PROBABLE if transcript.is_reliable else SURE):
        return True
    # A language that it knows badly scores low, and two languages leave it unsure of either.
    least = least_score if speech >= _POSSIBLE else least_score / 3
    words = text.lower().split()
    is_varied = transcript.is_reliable and _MOST_REPETITION * len(set(words)) > len(words)
    return is_varied and len(scores) >= _SENTENCE_TOKENS and statistics.fmean(scores) > least


def spoken(segments: Iterable[Segment]) -> tuple[Segment, ...]:
    """Those that are not a subtitler's note on a sound, which decoders have learnt to write too."""
    return tuple(each for each in segments if not _SOUND_NOTE.fullmatch(each.text))


def _runs(phrases: Iterable[Phrase]) -> list[Span]:
    """The spans of those that follow each other."""
    spans: list[Span] = []
    for start, end in phrases:
        spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans


class Account:
    """A chunk's audio, phrase by phrase, beside the text that was believed of it."""

    def __init__(
        self, loudness: Loudness, phrases: Sequence[Phrase], transcript: ChunkTranscript
    ) -> None:
        self._loudness, self._transcript = loudness, transcript
        voices = transcript.voices or [_UNKNOWN] * len(phrases)
        self._voices = dict(zip(phrases, voices, strict=True))
        self._words = [word for segment in transcript.segments for word in segment.words]

    def unread(self, is_translation: bool) -> list[Span]:
        """The stretches that sound like speech, and got no words."""
        if not self._transcript.segments and self._transcript.voices:
            likely = _runs(phrase for phrase, v in self._voices.items() if v.speech >= _LIKELY)
            return [span for span in likely if self._surest(*span) >= SURE]
        if self._transcript.segments and not self._words:
            return []
        # A translation's words need not follow the order of the speech.
        shortest = 2 * _CLAUSE if is_translation else 2 * _SHORTEST_WORD
        ends = [0.0, *(word.end + _WORD_REACH for word in self._words)]
        starts = [*(word.start - _WORD_REACH for word in self._words), self._loudness.seconds]
        gaps = [gap for gap in zip(ends, starts, strict=True) if gap[1] - gap[0] >= shortest]
        return [self._at_pauses(*gap) for gap in gaps if self._may_be_speech(*gap)]

    def misheard(self) -> list[Span]:
        """The stretches that got words, and seem to be in another language or not to be speech."""
        foreign = _runs(
            phrase
            for phrase, voice in self._voices.items()
            if voice.fit < _OTHER_LANGUAGE and voice.speech >= _POSSIBLE
        )
        spans = [(a, b) for a, b in foreign if b - a >= _CLAUSE and self._has_words(a, b)]
        for segment in self._transcript.segments if self._transcript.voices else ():
            own = self._within(segment.start, segment.end + 0.01)
            is_unsure = _LIKELY * segment.words[0].probability < _LEAST_OPENING
            if is_unsure and all(voice.speech < _LIKELY for voice in own.values()):
                spans += _runs(own)
        return spans

    def is_sparse(self) -> bool:
        """Whether a text without times is too short for the sound, wherever the gap may be."""
        if self._words or not (text := self._transcript.text):
            return False
        loud = self._loudness.loud_seconds(0, self._loudness.seconds)
        return loud - len(text.encode()) / _BYTES_PER_SECOND > _SEVERAL_WORDS

    def is_mixed(self) -> bool:
        """Whether a model that cannot tell phrases apart is torn between languages."""
        transcript = self._transcript
        if not transcript.voice or transcript.voices or not transcript.segments:
            return False
        return not is_sure(transcript) and self._loudness.seconds > _TWO_SENTENCES

    def sounds_like_speech(self) -> bool:
        is_voice = (self._transcript.voice or _UNKNOWN).speech >= SURE
        return is_voice or self._loudness.has_syllables(0, self._loudness.seconds)

    def _within(self, start: float, end: float, least: float = 0) -> dict[Phrase, Voice]:
        """The phrases of which more than that share lies in a span."""
        return {
            phrase: voice
            for phrase, voice in self._voices.items()
            if min(end, phrase.end) - max(start, phrase.start) > least * (phrase.end - phrase.start)
        }

    def _surest(self, start: float, end: float) -> float:
        return max((voice.speech for voice in self._within(start, end, 0.5).values()), default=0)

    def _has_words(self, start: float, end: float) -> bool:
        return any(start <= (word.start + word.end) / 2 < end for word in self._words)

    def _may_be_speech(self, start: float, end: float) -> bool:
        """A long sound is worth a reading of its own. A short one needs a sign of a voice."""
        loud, speech = self._loudness.loud_seconds(start, end), self._surest(start, end)
        return loud >= _CLAUSE or speech >= SURE or (loud >= _SHORTEST_WORD and speech >= _LIKELY)

    def _at_pauses(self, start: float, end: float) -> Span:
        """The span, widened to any pause that lies between it and the words beside it."""
        edges = [phrase.start for phrase in self._voices]
        before = [edge for edge in edges if start - _WORD_REACH <= edge < start]
        after = [edge for edge in edges if end < edge <= end + _WORD_REACH]
        return min(before, default=start), max(after, default=end)
