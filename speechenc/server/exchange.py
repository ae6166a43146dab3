"""From an upload to its response: the limits on audio and results, the model, and a writer."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from speechenc.audio.decode import decode
from speechenc.audio.open_files import OpenFile
from speechenc.errors import CancelledError
from speechenc.options import Task
from speechenc.output.sink import Sink, Writer, json_bytes
from speechenc.output.spool import waiting_file
from speechenc.server.fields import Upload
from speechenc.server.job import Job
from speechenc.server.refusals import Refusal
from speechenc.server.served import ServedModel
from speechenc.server.settings import MEGABYTE, ServeOptions

_MEDIA_TYPES = {
    "json": "application/json",
    "verbose_json": "application/json",
    "vtt": "text/vtt",
    "npy": "application/octet-stream",
    "npz": "application/octet-stream",
}
_BLOCK_BYTES = 2**20
_NAME = "file"
"""What results call an upload. The client's own name for it is never used."""


class Exchange(Job):
    """The job of an HTTP request, which is cancelled if the client leaves."""

    def __init__(self, request: Request, options: ServeOptions) -> None:
        super().__init__()
        self._options, self._seconds = options, 0.0
        self._watcher = asyncio.create_task(self._watch(request))

    async def _watch(self, request: Request) -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        self.cancel.set()

    async def __aexit__(self, *_: object) -> None:
        self._watcher.cancel()
        await super().__aexit__()

    def _pieces(self, model: ServedModel, upload: Upload, task: Task) -> Iterator[Any]:
        """Raises at once for wrong options, and for audio that is bad or too long."""
        file, task = OpenFile(upload.file.file, _NAME), replace(task, cancel=self.cancel)
        pieces = model.run(file, task)
        self._measure(file, task)
        return self.resources.enter_context(closing(pieces))

    def _measure(self, file: OpenFile, task: Task) -> None:
        """Decode the upload before the model sees any of it, since a header may lie."""
        most = self._options.max_duration
        with closing(decode(file, task, quiet=True)) as blocks:
            for block in blocks:
                self._seconds += len(block.samples) / block.rate
                if self.cancel.is_set():
                    raise CancelledError
                # A header is only roughly right.
                if max(round(self._seconds, 3), (block.recording_end or 0) - 1) > most:
                    message = f"the audio is over the limit of {most:g} s"
                    raise Refusal(413, message, "audio_too_long", "file")

    def limited(self, write: Writer, size_of: Callable[[Any], int]) -> Writer:
        """A writer that refuses a result whose first piece shows that it will be too large."""

        def checked(pieces: Iterator[Any]) -> Iterator[Any]:
            size, seconds, most = 0, 0.0, self._options.max_result
            for piece in pieces:
                size, seconds = size + 4 * size_of(piece), seconds + piece.duration
                if size * self._seconds > most * MEGABYTE * seconds:
                    message = f"the result is over the limit of {most:g} MB; ask for less"
                    raise Refusal(413, message, "result_too_large")
                yield piece

        return lambda sink, pieces: write(sink, checked(pieces))

    async def written(
        self, model: ServedModel, upload: Upload, task: Task, write: Writer, format: str
    ) -> Response:
        """The whole result, which waits on disk if it is large. So any failure has its status."""
        body = self.resources.enter_context(waiting_file(None))
        await self.call(lambda: write(Sink(body, _NAME, _NAME), self._pieces(model, upload, task)))
        size, media_type = body.tell(), _MEDIA_TYPES.get(format, "text/plain")
        body.seek(0)
        if size <= _BLOCK_BYTES:
            return Response(body.read(), media_type=media_type)
        blocks = self.each(iter(partial(body.read, _BLOCK_BYTES), b""))
        return StreamingResponse(blocks, 200, {"Content-Length": str(size)}, media_type)

    async def streamed(
        self,
        model: ServedModel,
        upload: Upload,
        task: Task,
        events: Callable[[Iterator[Any]], Iterator[object]],
    ) -> Response:
        """Server-sent events. A failure after the first byte is the last event."""
        pieces = await self.call(self._pieces, model, upload, task)

        async def lines() -> AsyncIterator[bytes]:
            try:
                async for event in self.each(events(pieces)):
                    yield b"data: %s\n\n" % json_bytes(event)
            except Refusal as refusal:
                yield b"data: %s\n\n" % json_bytes(refusal.body)
            else:
                yield b"data: [DONE]\n\n"

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(lines(), 200, headers, "text/event-stream")
