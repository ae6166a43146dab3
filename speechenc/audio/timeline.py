"""Joining a decoder's small frames into runs of samples that lie where their timestamps say."""

from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np

from speechenc.arrays import Floats
from speechenc.audio.blocks import BLOCK_SECONDS, Block, full_scale

_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_LONGEST_GAP = 600
"""The most seconds that a jump in the timestamps may be a silence, and not a reset clock."""


def on_timeline(
    frames: Iterator[av.AudioFrame],
    origin: float,
    slack: float,
    has_sought: bool,
    is_dry: Callable[[], bool] = bool,
) -> Iterator[Block]:
    """Blocks timed from the timestamp `origin`, with silence for gaps of over `slack` seconds.

    A codec's frames are some 20 ms long, so they meet in FFmpeg's own queue, not in NumPy.
    Nothing is kept there while the input `is_dry`, since the next frame may be long in coming.
    """
    queue, now, shift = av.AudioFifo(), None, origin

    def drained() -> Iterator[Block]:
        if (run := queue.read()) is not None and now is not None:
            start = max(now - run.samples / run.sample_rate, 0)
            yield Block(_samples(run), run.sample_rate, start, layout=_layout(run))

    for frame in frames:
        stamp, rate = frame.time, frame.sample_rate
        if now is None:
            now = max((stamp or 0) - origin, 0)
            now = now if has_sought else round(now, 3)
        gap = 0 if stamp is None else stamp - shift - now
        if slack < gap <= _LONGEST_GAP:
            yield from drained()
            missing, size = round(gap * rate), BLOCK_SECONDS * rate
            for done in range(0, missing, size):
                silence = np.zeros((min(size, missing - done), frame.layout.nb_channels), "f4")
                yield Block(silence, rate, now, layout=_layout(frame))
                now += len(silence) / rate
        elif abs(gap) > slack:
            shift += gap
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:  # The rate or the channels have changed, as in a broadcast.
            yield from drained()
            queue = av.AudioFifo()
            queue.write(frame)
        now += frame.samples / rate
        if queue.samples >= BLOCK_SECONDS * rate or is_dry():
            yield from drained()
    yield from drained()


class Restamper:
    """Mends the timestamps that FFmpeg makes up for packets that have none of their own.

    It adds the length of an early frame for each, even after the sample rate has changed.
    """

    def __init__(self) -> None:
        self._drift = self._seconds = self._excess = self._expected = 0.0

    def __call__(self, packet: Any, frames: list[av.AudioFrame]) -> None:
        """Takes every packet in turn, with its frames: none if it could not be decoded."""
        if packet.pts is None or not packet.duration:
            return
        tick = float(packet.time_base)
        if abs(self._excess) > self._seconds / 100:
            is_made_up = abs(packet.pts * tick - self._expected) < abs(self._excess) / 2
            self._drift = self._drift + self._excess if is_made_up else 0
        self._seconds = sum(each.samples / each.sample_rate for each in frames) or self._seconds
        self._excess = packet.duration * tick - self._seconds if self._seconds else 0
        self._expected = (packet.pts + packet.duration) * tick
        for frame in frames:
            if frame.pts is not None:
                frame.pts -= round(self._drift / tick)


def _layout(frame: av.AudioFrame) -> tuple[str, ...]:
    return tuple(channel.name for channel in frame.layout.channels)


def _samples(frame: Any) -> Floats:
    kind, channels = _SAMPLE_TYPES[frame.format.packed.name], frame.layout.nb_channels
    count = frame.samples * channels // len(frame.planes)
    planes = [np.frombuffer(plane, kind, count) for plane in frame.planes]
    return full_scale(np.stack(planes, 1).reshape(-1, channels))
