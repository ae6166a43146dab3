"""Recordings made for tests, and reading them back without a model."""

import os
import struct
import threading
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from speechenc.audio.speech import open_speech
from speechenc.options import AudioOptions


def heard(audio, **reading):
    """The start time, and the samples at 16 kHz."""
    with open_speech(audio, AudioOptions(**reading)) as speech:
        return speech.start, np.concatenate(list(speech.pieces))


def chunk(name, body, size=None):
    return (
        name
        + struct.pack("<I", len(body) if size is None else size)
        + body
        + b"\0" * (len(body) % 2)
    )


def wav_bytes(pcm, size=None, before=b"", between=b"", format_extra=b""):
    """16-bit mono at 16 kHz. `size` replaces both lengths."""
    format = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 16000, 32000, 2, 16) + format_extra)
    return chunk(b"RIFF", b"WAVE" + before + format + between + chunk(b"data", pcm, size), size)


def fifo_with(path, data):
    os.mkfifo(path)

    def write():
        with suppress(BrokenPipeError):  # The reader may have had enough.
            path.write_bytes(data)

    threading.Thread(target=write, daemon=True).start()
    return path


def _audio_packets(track, samples, rate, start):
    for first in range(0, len(samples), 1600):
        frame = av.AudioFrame.from_ndarray(samples[None, first : first + 1600], "flt", "mono")
        frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
        frame.pts = round(start * rate) + first
        yield from track.encode(frame)


def write_encoded(path, codec, samples, rate=16000, start=0, **options):
    with av.open(path, "w", options=options) as file:
        track = file.add_stream(codec, rate=rate, layout="mono")
        file.mux([*_audio_packets(track, samples, rate, start), *track.encode()])
    return path


def write_video(path, tracks, default=0):
    """Black pictures from time 0. Each track is a list of (start, samples at 16 kHz)."""
    with av.open(path, "w") as file:
        video = file.add_stream("mpeg4", rate=2, width=16, height=16)
        streams = [file.add_stream("pcm_f32le", rate=16000, layout="mono") for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default.value if number == default else 0
        for number in range(8):
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            picture.pts = number
            file.mux(video.encode(picture))
        file.mux(video.encode())
        for stream, parts in zip(streams, tracks, strict=True):
            for start, samples in parts:
                file.mux(list(_audio_packets(stream, samples, 16000, start)))
    return path
