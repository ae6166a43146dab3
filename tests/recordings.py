"""Recordings made for tests, and reading them back without a model."""

import os
import struct
import sys
import threading
from contextlib import suppress
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import soxr

from speechenc.audio.speech import open_speech
from speechenc.options import AudioOptions


def heard(audio, **reading):
    """The start time, and the samples at 16 kHz."""
    with open_speech(audio, AudioOptions(**reading)) as speech:
        return speech.start, np.concatenate([np.zeros(0, np.float32), *speech.pieces])


def downmixed(path):
    """FFmpeg's own mix, resampled to 16 kHz as ours is."""
    resampler = av.AudioResampler("flt", "mono")
    with av.open(path) as file:
        frames = [mono for frame in file.decode(audio=0) for mono in resampler.resample(frame)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    return soxr.resample(samples, frames[0].sample_rate, 16000)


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


def named_pipe(path):
    """Its name, and a function that waits for a reader and opens it for writing."""
    if sys.platform != "win32":
        os.mkfifo(path)
        return path, partial(path.open, "wb")
    import _winapi
    import msvcrt

    path = Path(rf"\\.\pipe\{os.urandom(8).hex()}\{path.name}")
    outbound = 2
    handle = _winapi.CreateNamedPipe(str(path), outbound, 0, 1, 2**16, 0, 0, 0)

    def opened(buffering=-1):
        with suppress(OSError):  # The reader came first.
            _winapi.ConnectNamedPipe(handle, False)
        return os.fdopen(msvcrt.open_osfhandle(handle, 0), "wb", buffering)

    return path, opened


def fifo_with(path, data):
    path, opened = named_pipe(path)

    def write():
        with suppress(OSError), opened() as pipe:  # The reader may have had enough.
            pipe.write(data)

    threading.Thread(target=write, daemon=True).start()
    return path


def _audio_packets(track, samples, rate, start):
    for first in range(0, len(samples), 1600):
        part = np.ascontiguousarray(samples[first : first + 1600], np.float32).reshape(1, -1)
        frame = av.AudioFrame.from_ndarray(part, "flt", track.codec_context.layout.name)
        frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
        frame.pts = round(start * rate) + first
        yield from track.encode(frame)


def write_encoded(path, codec, samples, rate=16000, start=0, layout="mono", **options):
    with av.open(path, "w", options=options) as file:
        track = file.add_stream(codec, rate=rate, layout=layout)
        file.mux([*_audio_packets(track, samples, rate, start), *track.encode()])
    return path


def write_tracks(path, tracks):
    """Each track is (samples at 16 kHz, its tags, the names of its flags)."""
    with av.open(path, "w") as file:
        layouts = ["mono" if samples.ndim == 1 else "stereo" for samples, _, _ in tracks]
        streams = [file.add_stream("pcm_f32le", rate=16000, layout=each) for each in layouts]
        for stream, (_, tags, flags) in zip(streams, tracks, strict=True):
            stream.metadata.update(tags)
            stream.disposition = sum(av.stream.Disposition[flag].value for flag in flags.split())
        for stream, (samples, _, _) in zip(streams, tracks, strict=True):
            file.mux(list(_audio_packets(stream, samples, 16000, 0)))
    return path


def write_video(path, tracks, default=0, seconds=4):
    """Black pictures from time 0. Each track is a list of (start, samples at 16 kHz)."""
    with av.open(path, "w") as file:
        video = file.add_stream("mpeg4", rate=2, width=16, height=16)
        streams = [file.add_stream("pcm_f32le", rate=16000, layout="mono") for _ in tracks]
        for number, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default.value if number == default else 0
        for number in range(2 * seconds):
            picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            picture.pts = number
            file.mux(video.encode(picture))
        file.mux(video.encode())
        for stream, parts in zip(streams, tracks, strict=True):
            for start, samples in parts:
                file.mux(list(_audio_packets(stream, samples, 16000, start)))
    return path
