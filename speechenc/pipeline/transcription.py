"""The recognizer for text decoders, which take audio in chunks that are cut at pauses."""

import copy
import itertools
from collections.abc import Iterator
from functools import partial

from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio
from speechenc.audio.pauses import Utterance, utterances
from speechenc.audio.speech import Speech, probe_liveness
from speechenc.errors import AudioError, UsageError
from speechenc.models.decoding.transcriber import Recording, Transcriber
from speechenc.options import AudioOptions, DecodeOptions, Name
from speechenc.pipeline.chunks import MOST_STREAMS, Chunk, ChunkResult, ChunkTranscriber
from speechenc.pipeline.frames import FramePipeline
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

    def guided_by(self, detection: Detection) -> "ChunkRecognizer":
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
            for utterance, chunk, result in self._results(
                speech, longest, decoding, is_one_pass=options.chunk == 0
            ):
                is_whole = utterance.is_last and not utterance.start
                piece = Transcript(
                    model=name,
                    start=speech.start + reached / SAMPLE_RATE,
                    duration=(utterance.end - reached) / SAMPLE_RATE,
                    channel=speech.channel,
                    window=None if is_whole else longest,
                    segments=result.segments,
                    language=result.language,
                )
                reached = utterance.end
                frames = result.frames[: grid.frames_before(len(chunk.samples))]
                times = chunk.start + grid.times(0, len(frames))
                excerpt = Excerpt(chunk.start, chunk.samples, "output", frames, times)
                yield piece, Progress(piece.duration, speech.length, utterance.is_last, excerpt)

        return self._frames.read(audio, options, steps)

    def _results(
        self, speech: Speech, longest: float, decoding: DecodeOptions, is_one_pass: bool
    ) -> Iterator[tuple[Utterance, Chunk, ChunkResult]]:
        """Chunks are read in batches, but those of live audio as soon as each is there."""
        stopwatch, recording = self._frames.stopwatch, Recording()
        samples, is_live = (speech.pieces, False) if is_one_pass else probe_liveness(speech)
        detection = self._detection
        cut = partial(detected_utterances, detection, speech.name) if detection else utterances
        stream = stopwatch.pulling("audio", cut(samples, longest, eager=is_live))
        while batch := list(itertools.islice(stream, 1 if is_live else MOST_STREAMS)):
            if is_one_pass and (batch[0].start or not batch[0].is_last):
                limit = f"{self._frames.name} reads at most {longest:g} s in one pass"
                raise AudioError(f"{speech.name}: {limit}; leave out --chunk 0")
            chunks = [
                Chunk(speech.name, speech.start + each.start / SAMPLE_RATE, each.samples, recording)
                for each in batch
            ]
            transcribe = partial(self._chunks.transcribe, options=decoding)
            share = len(chunks) * decoding.beam / MOST_STREAMS
            with stopwatch.stage("waiting"):
                results = self._frames.batcher(decoding, transcribe, chunks, share)
            yield from zip(batch, chunks, results, strict=True)
