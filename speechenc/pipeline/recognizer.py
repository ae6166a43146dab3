"""The one interface from audio to text, and the recognizer that reads a CTC head."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from speechenc.audio.blocks import Audio
from speechenc.errors import UsageError
from speechenc.models.decoding.ctc import GreedyDecoder, log_softmax
from speechenc.options import AudioOptions, DecodeOptions, Name
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.layer_selection import Selection
from speechenc.pipeline.steps import Steps
from speechenc.pipeline.vad.detection import Detection
from speechenc.results import CtcTranscript, Embeddings, Progress, Transcript, Word
from speechenc.text.alphabet import Alphabet
from speechenc.text.segments import must_part, segment_of

_MOST_HELD = 16

_log = logging.getLogger("speechenc")


class Recognizer(Protocol):
    """Turns audio into text. How it cuts the audio, and how it decodes, is its own affair."""

    times_words: bool

    def validate(self, decoding: DecodeOptions, aligner: Name | None) -> DecodeOptions:
        """The options in their usual form. Raises `UsageError` for those that it cannot follow."""

    def guided_by(self, detection: Detection) -> Recognizer:
        """The same, for only the speech that a detector finds, or else `UsageError`."""

    def recognize(
        self, audio: Audio, options: AudioOptions, decoding: DecodeOptions
    ) -> Steps[Transcript]:
        """Pieces that cover the audio without a gap. Wrong options raise before the first."""


class CtcRecognizer:
    """Decodes frame by frame, so it can run over the encoder's overlapping windows."""

    times_words = True

    def __init__(self, frames: FramePipeline, alphabet: Alphabet) -> None:
        self._frames, self._alphabet = frames, alphabet

    def validate(self, decoding: DecodeOptions, aligner: Name | None) -> DecodeOptions:
        if aligner or decoding != DecodeOptions(words=decoding.words):
            name = self._frames.name
            raise UsageError(f"{name} has no decoder, and its CTC head takes no options")
        return decoding

    def guided_by(self, detection: Detection) -> Recognizer:
        raise UsageError(f"--vad is for a text decoder, and {self._frames.name} has none")

    def recognize(
        self, audio: Audio, options: AudioOptions, decoding: DecodeOptions | None = None
    ) -> Steps[CtcTranscript]:
        logits = self._frames.windows(audio, Selection(("ctc",), stacked=False), options)
        steps = greedy_text(logits, self._alphabet)
        return _keeping_drafts(steps) if options.partial else steps


def greedy_text(logits: Steps[Embeddings], alphabet: Alphabet) -> Steps[CtcTranscript]:
    """For each window of CTC logits, the segments that it completes. A draft has the open one."""
    decoder = None
    open_words: list[Word] = []
    for piece, progress in logits:
        decoder = decoder or GreedyDecoder(alphabet, 1 / piece.frame_rate)
        log_probabilities = log_softmax(piece.embeddings)
        reader = decoder if piece.final else copy.deepcopy(decoder)
        words, groups = reader.feed(log_probabilities, piece.times), [[*open_words]]
        if is_ended := progress.is_last or progress.is_pause or not piece.final:
            words += reader.finish()
        for word in words:
            if groups[-1] and must_part(groups[-1], word):
                groups.append([])
            groups[-1].append(word)
        if piece.final:
            open_words = [] if is_ended else groups.pop()
        segments = map(segment_of, filter(None, groups))
        text = CtcTranscript(
            **piece.span(),
            segments=tuple(segments),
            log_probabilities=log_probabilities,
            times=piece.times,
            symbols=alphabet.symbols,
            blank=alphabet.blank,
        )
        yield text, progress


def _keeping_drafts(steps: Steps[CtcTranscript]) -> Steps[CtcTranscript]:
    """A window that ends no segment is joined to later ones, so that it does not clear a draft."""
    held: list[tuple[CtcTranscript, Progress]] = []
    has_draft = False
    for piece, progress in steps:
        if not piece.final:
            has_draft = bool(piece.segments)
            yield piece, progress
            continue
        held.append((piece, progress))
        is_due = piece.segments or progress.is_pause or progress.is_last
        if has_draft and not is_due and len(held) < _MOST_HELD:
            continue
        whole, excerpts = CtcTranscript.join(a for a, _ in held), [b.excerpt for _, b in held]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(each, name) for each in excerpts])
            for name in ("samples", "frames", "times")
        }
        excerpt, held, has_draft = replace(excerpts[0], **arrays), [], False
        yield whole, replace(progress, seconds=whole.duration, excerpt=excerpt)


def warn_if_empty[Text: Transcript](pieces: Iterator[Text], name: str) -> Iterator[Text]:
    """The same pieces. A model that is quantised too far, say, may fail without a word."""
    is_empty = True
    for piece in pieces:
        is_empty = is_empty and not (piece.final and piece.segments)
        yield piece
    if is_empty:
        remedy = "if it holds speech, try another model or a larger weight type"
        _log.warning("%s: no words were recognised; %s", name, remedy)
