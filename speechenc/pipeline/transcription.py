"""The recognizer for text decoders, which take audio in chunks that are cut at pauses."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio
from speechenc.audio.endpoints import Drafts, endpointed_utterances
from speechenc.audio.pauses import Utterance
from speechenc.audio.speech import Speech
from speechenc.errors import AudioError, UsageError
from speechenc.models.decoding.transcriber import MOST_STREAMS, Recording, Transcriber
from speechenc.options import AudioOptions, DecodeOptions, Name
from speechenc.pipeline.chunks import Chunk, ChunkResult, ChunkTranscriber
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.lead_in import LeadIn
from speechenc.pipeline.steps import Steps
from speechenc.pipeline.vad.detection import Detection
from speechenc.pipeline.vad.gathering import detected_utterances
from speechenc.results import Excerpt, Progress, Transcript


class ChunkRecognizer:
    _detection: Detection | None = None

    def __init__(self, frames: FramePipeline, transcriber: Transcriber) -> None:
        self.transcriber, self.times_words = transcriber, transcriber.times_words
        self._frames, self._chunks = frames, ChunkTranscriber(frames, transcriber)

    def validate(self, decoding: DecodeOptions, aligner: Name | None) -> DecodeOptions:
        return self.transcriber.validate(decoding)

    def guided_by(self, detection: Detection) -> ChunkRecognizer:
        guided = copy.copy(self)
        guided._detection = detection
        return guided

    def recognize(
        self, audio: Audio, options: AudioOptions, decoding: DecodeOptions
    ) -> Steps[Transcript]:
        name, trained = self._frames.name, self.transcriber.longest
        if options.chunk and not 1 <= options.chunk <= trained:
            raise UsageError(f"--chunk must be from 1 to {trained:g} s for {name}")
        chosen = self.transcriber.advised if options.chunk is None else options.chunk
        longest, grid = chosen or trained, self._frames.encoder.grid("output")

        def steps(speech: Speech) -> Steps[Transcript]:
            reached = 0
            for utterance, chunk, result in self._results(speech, longest, options, decoding):
                is_whole = utterance.is_last and not utterance.start
                piece = Transcript(
                    model=name,
                    start=speech.start + reached / SAMPLE_RATE,
                    duration=(utterance.end - reached) / SAMPLE_RATE,
                    channel=speech.channel,
                    window=None if is_whole else longest,
                    live=speech.is_live(),
                    final=not utterance.is_open,
                    segments=result.segments,
                    language=result.language,
                )
                reached = utterance.end if piece.final else reached
                frames = result.frames[: grid.frames_before(len(chunk.samples))]
                times = chunk.start + grid.times(0, len(frames))
                excerpt = Excerpt(chunk.start, chunk.samples, "output", frames, times)
                yield piece, Progress(piece.duration, speech.length, utterance.is_last, excerpt)

        return self._frames.read(audio, options, steps)

    def _results(
        self, speech: Speech, longest: float, options: AudioOptions, decoding: DecodeOptions
    ) -> Iterator[tuple[Utterance, Chunk, ChunkResult]]:
        recording, detection = Recording(), self._detection
        lead_in = LeadIn(self._chunks, self.times_words, self._frames.encoder.grid("output"))
        cut: Callable[[Iterable[Floats], float], Iterator[Utterance]] = endpointed_utterances
        if detection:
            cut = partial(detected_utterances, detection, speech.name)

        def chunk_of(utterance: Utterance) -> Chunk:
            start = speech.start + utterance.start / SAMPLE_RATE
            own = replace(recording) if utterance.is_open else recording
            return Chunk(speech.name, start, utterance.samples, own, final=not utterance.is_open)

        stream = self._frames.stopwatch.pulling("audio", cut(speech.pieces, longest))
        for batch in _batches(stream, Drafts(options.partial)):
            if options.chunk == 0 and (batch[0].start or not batch[0].is_last):
                limit = f"{self._frames.name} reads at most {longest:g} s in one pass"
                raise AudioError(f"{speech.name}: {limit}; leave out --chunk 0")
            chunks = [chunk_of(each) for each in batch]
            reader = lead_in if speech.is_live() else self._chunks
            yield from zip(batch, chunks, reader.transcribe(chunks, decoding), strict=True)


def _batches(utterances: Iterator[Utterance], drafts: Drafts) -> Iterator[list[Utterance]]:
    """Full batches, or whatever is there once live audio has been caught up with.

    A draft is made only with time to spare. Silence comes as an empty utterance each second.
    """
    batch: list[Utterance] = []
    reached = -SAMPLE_RATE
    for each in utterances:
        if not each.is_open:
            batch.append(each)
        elif not batch and each.start - reached >= SAMPLE_RATE:
            batch.append(Utterance(each.samples[:0], each.start))
        elif not batch and drafts.is_due(each.start, each.end):
            yield [each]
        if batch and (each.is_open or each.is_last or len(batch) == MOST_STREAMS):
            yield batch
            batch, reached = [], batch[-1].end
