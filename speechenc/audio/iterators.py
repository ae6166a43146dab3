"""A caller's iterator as audio: chunks of samples, or of a file's bytes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from speechenc.audio.blocks import Blocks, array_blocks
from speechenc.audio.inputs import samples_of
from speechenc.audio.open_files import OpenFile
from speechenc.errors import UsageError
from speechenc.options import AudioOptions

_BYTES = (bytes, bytearray)


def holds_samples(options: AudioOptions) -> bool:
    """Whether an iterator with these options is to give samples, and not bytes."""
    return bool(options.sample_rate and not options.raw)


def chunk_blocks(chunks: Iterator[Any], options: AudioOptions) -> Blocks:
    rate, count = int(options.sample_rate or 0), 0
    for chunk in chunks:
        if isinstance(chunk, _BYTES):
            raise UsageError("chunks of bytes need `raw` beside `sample_rate`, such as raw='s16le'")
        for block in array_blocks(samples_of(chunk), rate):
            yield replace(block, start=count / rate, recording_end=None)
            count += len(block.samples)
        if options.stop and options.stop.is_set():
            return


class _ByteChunks:
    def __init__(self, chunks: Iterator[Any]) -> None:
        self._chunks, self._unread = chunks, memoryview(b"")

    def read(self, size: int) -> bytes:
        while size and not self._unread:
            if (chunk := next(self._chunks, self)) is self:
                break
            if not isinstance(chunk, (*_BYTES, memoryview)):
                raise UsageError("chunks of samples need `sample_rate`, and cannot be `raw`")
            self._unread = memoryview(bytes(chunk))
        data, self._unread = self._unread[:size], self._unread[size:]
        return bytes(data)


def as_file(chunks: Iterator[Any]) -> OpenFile:
    return OpenFile(_ByteChunks(chunks), "the chunks")
