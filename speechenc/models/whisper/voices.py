"""Whether someone speaks, and in which language, in a clip and in each phrase of it.

Whisper's first token names the language. Shown only a phrase's frames, it names that phrase's, for
the price of one more row in a decoder step. That fails for turbo, whose encoder gathers the
language into a few frames.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from speechenc.arrays import Floats, Indices
from speechenc.engines import ops
from speechenc.engines.batching.jobs import Work
from speechenc.models.decoding.ctc import log_softmax
from speechenc.models.decoding.search import NotFiniteError
from speechenc.models.decoding.streams import ClipStreams
from speechenc.models.decoding.transcriber import SURE, ChunkTranscript, Clip, Voice
from speechenc.models.layers.text_decoder import TextDecoder
from speechenc.models.whisper.network import STEP, DecoderConfig

_SINKS = 30
"""Heads with nothing to look for rest on the frames of least norm. Without them they go astray."""
_NEVER = 1e-7
"""A no-speech probability below this is that of a model which has unlearnt it, as turbo has."""
_SIBLINGS = ("bs hr sr", "id ms", "hi ur", "nn no", "yue zh", "gl pt", "cs sk")
"""Languages that it mistakes for each other, which is no doubt that someone speaks."""
_CHANGE_COST = 5.0
"""Another language must be `exp(this / seconds)` times as likely as the last: 150 times for one
second of speech, and twice for seven."""
_LEAST_DECIDING = 1.5
"""Seconds of sure speech that set the language of what follows."""


class Hearing(NamedTuple):
    language: str
    """The one to write the clip in."""
    evidence: ChunkTranscript
    """With no text yet."""


def _views(clip: Clip) -> list[Indices]:
    """The frames of the whole clip, and those of each phrase."""
    norms = np.einsum("fw,fw->f", clip.frames, clip.frames)
    every = np.arange(len(norms), dtype=np.int32)
    sinks = np.sort(every[np.argpartition(norms, _SINKS)[:_SINKS]])
    spans = [(round(each.start / STEP), math.ceil(each.end / STEP)) for each in clip.phrases]
    return [every, *(np.r_[every[a:b], sinks] for a, b in spans)]


def hearing(clip: Clip, logits: Floats, codes: list[str], forced: str | None) -> Hearing:
    """From the `[1 + phrases, languages + 1]` logits of each language, and then of no speech."""
    silent, log_chances = np.exp(log_softmax(logits)[:, -1]), log_softmax(logits[:, :-1])
    chances = np.exp(log_chances)
    for group in _SIBLINGS:
        columns = [codes.index(code) for code in group.split() if code in codes]
        chances[:, columns] = chances[:, columns].sum(1, keepdims=True)
    # Music gets a language too, but no sure one.
    likeliest, knows_silence = chances.max(1), silent[0] > _NEVER
    speech = likeliest * (1 - silent / 2) if knows_silence else likeliest**4
    knows_phrases = knows_silence and (speech[0] < SURE or speech[1:].max() > 0.5)
    lengths = np.array([each.end - each.start for each in clip.phrases])
    seconds = float(lengths @ (speech[1:] > 0.5)) if knows_phrases else clip.seconds
    scores = log_chances[0] * max(0.5, seconds)
    if (last := clip.recording.language) in codes:
        scores[codes.index(last)] += _CHANGE_COST
    language = forced or codes[scores.argmax()]
    if forced or (speech[0] >= SURE and (not last or seconds >= _LEAST_DECIDING)):
        clip.recording.language = language
    fits = likeliest if forced else chances[:, codes.index(language)]
    whole, *voices = map(Voice, speech.tolist(), fits.tolist(), strict=True)
    voices = voices if knows_phrases else []
    known = clip.recording.language
    return Hearing(language, ChunkTranscript((), language=known, voice=whole, voices=voices))


class Listener:
    def __init__(
        self, network: TextDecoder, config: DecoderConfig, languages: Mapping[str, int]
    ) -> None:
        """`languages` has the token of each code."""
        self._start, self._codes = config.start_token, list(languages)
        self._norm = partial(ops.layer_norm, norm=network.final_norm)
        self._heads = network.embeddings.rows([*languages.values(), config.no_speech_token])

    def listen(self, streams: ClipStreams, clip: Clip, forced: str | None) -> Work[Hearing]:
        """What is heard in the clip that the streams attend to."""
        states = yield streams.glance(self._start, _views(clip), self._norm)
        # Unlike a matrix product, this sums each row in the same order whatever the batch.
        logits = np.einsum("vw,tw->vt", states, self._heads)
        if not np.isfinite(logits).all():
            raise NotFiniteError
        return hearing(clip, logits, self._codes, forced)
