"""The way from audio to a decoder's text: samples, parts cut at pauses, readings, segments."""

import itertools
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Unpack

import numpy as np

from speechenc.align.forced import align_words, segments_of, timed_segments
from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio
from speechenc.audio.pauses import Utterance, utterances
from speechenc.audio.pipes import is_pipe
from speechenc.audio.speech import Speech, open_speech
from speechenc.engines.engine import Engine
from speechenc.engines.threads.numpy_pool import serially
from speechenc.errors import AudioError, UsageError
from speechenc.loading.open import DecoderFile
from speechenc.models.decoding.transcriber import DecodeOptions, Recording
from speechenc.models.family import Grid
from speechenc.models.registry import Network, as_model_error
from speechenc.pipeline.batching import Batcher
from speechenc.pipeline.chunks import MOST_STREAMS, Chunk, ChunkResult, ChunkTranscriber
from speechenc.pipeline.frames import AudioOptions, FramePipeline, Step, split_options
from speechenc.pipeline.stopwatch import Stopwatch
from speechenc.results import CtcTranscript, Embeddings, Segment, Transcript

Aligner = Callable[[Floats], Iterator[CtcTranscript]]

_LIVE_PROBE = 1.0  # Seconds that a pipe is watched, to tell a recorder from a program.
_LIVE_SPEED = 8  # A recorder's first second comes with a backlog, so it seems faster than it is.


def _with_liveness(pieces: Iterator[Floats]) -> tuple[Iterator[Floats], bool]:
    """Whether samples arrive about as fast as they are spoken. `cat` must give what a file does."""
    held, began, seconds = [next(pieces)], time.monotonic(), 0.0
    for piece in pieces:
        held.append(piece)
        seconds += len(piece) / SAMPLE_RATE
        if seconds > _LIVE_SPEED * _LIVE_PROBE or time.monotonic() - began > _LIVE_PROBE:
            return itertools.chain(held, pieces), seconds <= _LIVE_SPEED * _LIVE_PROBE
    return iter(held), False


class Transcription:
    def __init__(
        self,
        name: str,
        reader: ChunkTranscriber,
        grid: Grid,
        stopwatch: Stopwatch,
        batcher: Batcher,
    ) -> None:
        self.times_words, self._batcher = reader.transcriber.times_words, batcher
        self._name, self.reader, self._grid, self._stopwatch = name, reader, grid, stopwatch

    def __call__(
        self,
        audio: Audio,
        wishes: DecodeOptions,
        aligner: Aligner | None,
        **options: Unpack[AudioOptions],
    ) -> Iterator[Transcript]:
        """Wrong options raise at once; the audio is opened when the first piece is asked for."""
        reading, chunk, watch = split_options(audio, options)
        wishes = self.reader.transcriber.validate(wishes)
        trained = self.reader.transcriber.longest
        if chunk and not 1 <= chunk <= trained:
            raise UsageError(f"--chunk must be from 1 to {trained:g} s for {self._name}")
        longest = chunk or trained

        def pieces() -> Generator[Transcript, None, None]:
            with ExitStack() as stack:
                with self._stopwatch.stage("audio"):
                    speech = stack.enter_context(open_speech(audio, reading))
                reached = 0
                for utterance, part, heard in self._heard(
                    audio, speech, longest, wishes, chunk == 0
                ):
                    segments = heard.segments
                    if aligner and segments:
                        segments = _with_words(part, segments, aligner)
                    is_whole = utterance.is_last and not utterance.start
                    piece = Transcript(
                        model=self._name,
                        start=speech.start + reached / SAMPLE_RATE,
                        duration=(utterance.end - reached) / SAMPLE_RATE,
                        channel=reading.channel_number,
                        window=None if is_whole else longest,
                        segments=segments,
                        language=part.recording.language,
                    )
                    reached = utterance.end
                    if watch:
                        for step in self._steps(speech, piece, part, heard, utterance.is_last):
                            watch(step)
                    yield piece

        return serially(pieces())

    def _heard(
        self, audio: Audio, speech: Speech, longest: float, wishes: DecodeOptions, is_one_pass: bool
    ) -> Iterator[tuple[Utterance, Chunk, ChunkResult]]:
        samples, is_live, recording = speech.pieces, False, Recording()
        if not isinstance(audio, np.ndarray) and is_pipe(os.fspath(audio)) and not is_one_pass:
            samples, is_live = _with_liveness(samples)
        stream = self._stopwatch.pulling("audio", utterances(samples, longest, eager=is_live))
        while batch := list(itertools.islice(stream, 1 if is_live else MOST_STREAMS)):
            if is_one_pass and (batch[0].start or not batch[0].is_last):
                limit = f"{self._name} reads at most {longest:g} s in one pass"
                raise AudioError(f"{speech.name}: {limit}; leave out --chunk 0")
            parts = [
                Chunk(speech.name, speech.start + each.start / SAMPLE_RATE, each.samples, recording)
                for each in batch
            ]
            share = len(parts) * wishes.beam / MOST_STREAMS
            with self._stopwatch.stage("waiting"):
                heard = self._batcher(wishes, partial(self.reader, wishes=wishes), parts, share)
            yield from zip(batch, parts, heard, strict=True)

    def _steps(
        self, speech: Speech, piece: Transcript, part: Chunk, heard: ChunkResult, is_last: bool
    ) -> Iterator[Step]:
        """For a progress bar or a plot: any silence that was skipped, and then the part."""
        count = self._grid.frames_before(len(part.samples))
        frames = np.zeros((0, 1), np.float32) if heard.frames is None else heard.frames[:count]
        spoken = Embeddings(
            model=piece.model,
            start=part.start,
            duration=part.seconds,
            channel=piece.channel,
            window=piece.window,
            embeddings=frames,
            times=part.start + self._grid.times(0, len(frames)),
            layers=("output",),
            frame_rate=self._grid.rate,
        )
        if not math.isclose(part.start, piece.start):
            nothing = replace(spoken, embeddings=frames[:0], times=spoken.times[:0])
            gap = replace(nothing, start=piece.start, duration=part.start - piece.start)
            yield Step(part.samples[:0], gap, speech.length, False)
        yield Step(part.samples, spoken, speech.length, is_last)


def _with_words(
    part: Chunk, segments: tuple[Segment, ...], aligner: Aligner
) -> tuple[Segment, ...]:
    """Time the words of a decoder that cannot, with a CTC model."""
    # No CTC model takes a part of a few milliseconds.
    samples = np.pad(part.samples, (0, max(0, SAMPLE_RATE // 10 - len(part.samples))))
    timed = timed_segments(aligner(samples), " ".join(each.text for each in segments))
    return tuple(segment.later_by(part.start) for segment in timed)


def load_transcription(
    name: str,
    network: Network,
    decoder: DecoderFile,
    engine: Engine,
    frames: FramePipeline,
    stopwatch: Stopwatch,
) -> Transcription:
    kind, encoder = network.family.decoder, network.encoder
    assert kind
    config, tokens, parameters = decoder.build(kind)
    with as_model_error(decoder.file):
        transcriber = kind.transcriber(engine, decoder.file, config, tokens)
    engine.prepare(parameters.matrices, decoder.key)

    def encode(samples: Floats) -> Floats:
        long_enough = np.pad(samples, (0, max(0, encoder.shortest - len(samples))))
        return frames.layers_of(long_enough, ("output",))[0]

    reader = ChunkTranscriber(transcriber, encode, stopwatch)
    return Transcription(name, reader, encoder.grid("output"), stopwatch, frames.batcher)


def aligned(pieces: Iterator[CtcTranscript], text: str, name: str) -> Transcript:
    first, durations = next(pieces), list[float]()

    def counted() -> Iterator[CtcTranscript]:
        for piece in itertools.chain([first], pieces):
            durations.append(piece.duration)
            yield piece

    segments = tuple(segments_of(align_words(counted(), text, name=name)))
    return Transcript(
        model=first.model,
        start=first.start,
        duration=sum(durations),
        channel=first.channel,
        window=first.window,
        segments=segments,
    )
