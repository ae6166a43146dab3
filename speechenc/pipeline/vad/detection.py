"""Running a detector along a stream of samples, and what `vad` makes of that."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from speechenc.arrays import Floats
from speechenc.audio import SAMPLE_RATE
from speechenc.audio.blocks import Audio
from speechenc.audio.speech import Speech
from speechenc.engines import ops
from speechenc.engines.tensor import Tensor
from speechenc.models.detector import Detector
from speechenc.options import Vad
from speechenc.pipeline.frames import FramePipeline
from speechenc.pipeline.steps import Steps
from speechenc.pipeline.vad.regions import Padder, RegionFinder, samples_in
from speechenc.results import Excerpt, Progress, Region, VoiceActivity

_PASS_FRAMES = 512  # What is made of them stays in the processor's cache.


@dataclass(frozen=True)
class Block:
    """The samples of one pass, and the probability of speech in each of their frames."""

    samples: Floats
    start: int
    probabilities: Floats
    is_last: bool
    is_lull: bool = False
    """Whether it ends with all the live audio that has come, to within a frame."""

    @property
    def end(self) -> int:
        return self.start + len(self.samples)

    @property
    def recording_end(self) -> int | None:
        return self.end if self.is_last else None


class Detection:
    """A detector on its engine. Threads that use it at once share passes."""

    def __init__(self, frames: FramePipeline, detector: Detector) -> None:
        self._frames, self._detector, self.hop = frames, detector, detector.hop

    def regions(self, audio: Audio, task: Vad) -> Steps[VoiceActivity]:
        """For each pass, its probabilities and the regions that it completes."""
        frames, grid = self._frames, self._detector.grid("output")

        def steps(speech: Speech) -> Steps[VoiceActivity]:
            def seconds(sample: int) -> float:
                return round(speech.start + sample / SAMPLE_RATE, 7)

            finder, padder = RegionFinder(task, self.hop), Padder(samples_in(task.speech_pad))
            for block in self.blocks(speech.name, frames.stopwatch.pulling("audio", speech.pieces)):
                spans = finder.feed(block.probabilities, block.recording_end)
                spans = padder.feed(spans, finder.horizon, block.recording_end)
                times = speech.start + grid.times(
                    *map(grid.frames_before, (block.start, block.end))
                )
                piece = VoiceActivity(
                    model=frames.name,
                    start=seconds(block.start),
                    duration=len(block.samples) / SAMPLE_RATE,
                    channel=speech.channel,
                    window=None,
                    live=speech.is_live(),
                    regions=tuple(Region(*map(seconds, span)) for span in spans),
                    probabilities=block.probabilities,
                    times=times,
                )
                column = block.probabilities[:, None]
                excerpt = Excerpt(piece.start, block.samples, "output", column, times)
                yield piece, Progress(piece.duration, speech.length, block.is_last, excerpt)

        return frames.read(audio, task, steps)

    def blocks(self, name: str, pieces: Iterable[Floats]) -> Iterator[Block]:
        """Passes over the samples: full ones or, at a lull, over the frames that have come."""
        detector, start = self._detector, 0
        before = np.zeros(detector.context, np.float32)
        state: Floats = np.zeros(detector.state_width, np.float32)
        for samples, is_last, is_lull in _passes(pieces, self.hop):
            seen, probabilities = np.concatenate([before, samples]), np.zeros(0, np.float32)
            if len(samples):
                probabilities, state = self._run(seen, state)
                self._frames.check_finite(probabilities, name, "output")
            yield Block(samples, start, probabilities, is_last, is_lull)
            before, start = seen[len(samples) :], start + len(samples)

    def _run(self, samples: Floats, state: Floats) -> tuple[Floats, Floats]:
        """One pass. A graph has one input, so the state travels in rows after the features."""
        frames, detector = self._frames, self._detector
        with frames.stopwatch.stage("front end"), np.errstate(all="ignore"):
            features = detector.continued_features(samples)
        spare = -(-len(state) // features.shape[1])
        clip = np.concatenate([features, np.resize(state, (spare, features.shape[1]))])

        def forward(x: Tensor) -> tuple[Tensor, Tensor]:
            ends = np.cumsum(x.segments)
            table = (ends[:, None] + np.arange(-spare, 0)).astype(np.int32)
            states = ops.lookup(x, table, (1,) * len(ends))
            if states.width > len(state):
                states, _ = states.split(len(state), states.width - len(state))
            lengths = tuple(rows - spare for rows in x.segments)
            own = ops.lookup(x, np.delete(np.arange(x.rows), table), lengths)
            return detector.resume(own, states)

        def one_pass(clips: list[Floats]) -> list[list[Floats]]:
            return frames.engine.run("vad", forward, clips)

        with frames.stopwatch.stage("encoder"):
            [outputs] = frames.batcher("vad", one_pass, [clip], len(features) / _PASS_FRAMES)
        return outputs[0][:, 0], outputs[1][0]


def _passes(pieces: Iterable[Floats], hop: int) -> Iterator[tuple[Floats, bool, bool]]:
    """Whole frames up to a full pass, whether they are the rest, and whether a lull ends them."""
    held, count = [np.zeros(0, np.float32)], 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        while count > (_PASS_FRAMES if len(piece) else 1) * hop:
            samples = np.concatenate(held) if len(held) > 1 else held[0]
            taken = min((count - 1) // hop, _PASS_FRAMES) * hop
            yield samples[:taken], False, not len(piece)
            held, count = [samples[taken:]], count - taken
    yield np.concatenate(held), True, False
