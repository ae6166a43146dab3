"""The WebSocket: PCM comes in, and the lines of live `jsonl` go out."""

import asyncio
import io
import queue
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from numpy.typing import NDArray

from speechenc.errors import CancelledError
from speechenc.options import FormatOptions, Transcribe
from speechenc.output.formats import writer_for
from speechenc.output.sink import Sink, json_bytes
from speechenc.server.fields import Live
from speechenc.server.job import Job
from speechenc.server.refusals import Refusal
from speechenc.server.served import find_model
from speechenc.server.settings import ServeOptions

LARGEST_MESSAGE = 2**20
_MESSAGES_AHEAD = 8
_END = "end"
_SAMPLE_TYPES = {"s16le": "<i2", "f32le": "<f4"}
_NORMAL, _GOING_AWAY, _APPLICATION = 1000, 1001, 4000

router = APIRouter()


class _Lines(io.BytesIO):
    """A file for a writer on another thread, of which each line is sent as a message."""

    def __init__(self, socket: WebSocket, cancel: threading.Event) -> None:
        super().__init__()
        self._socket, self._cancel, self._loop = socket, cancel, asyncio.get_running_loop()

    def flush(self) -> None:
        *lines, rest = self.getvalue().split(b"\n")
        self.truncate(self.seek(0))
        self.write(rest)
        for line in lines:
            sending = self._socket.send_text(line.decode())
            try:
                asyncio.run_coroutine_threadsafe(sending, self._loop).result()
            except (WebSocketDisconnect, RuntimeError, TimeoutError) as error:
                self._cancel.set()  # The client has left, or has stopped reading.
                raise CancelledError from error


class Session(Job):
    """One connection. However its audio ends, what has come is transcribed, unless it has left."""

    def __init__(self, socket: WebSocket, fields: Live, options: ServeOptions) -> None:
        super().__init__()
        self._socket, self._fields, self._options = socket, fields, options
        self._chunks: queue.SimpleQueue[NDArray[Any] | None] = queue.SimpleQueue()
        self._room, self._loop = asyncio.Semaphore(_MESSAGES_AHEAD), asyncio.get_running_loop()
        self._type = np.dtype(_SAMPLE_TYPES[fields.encoding])
        self._rest, self._frames = b"", 0
        self._ending: Refusal | int | None = None

    def end_audio(self, ending: Refusal | int = _GOING_AWAY) -> None:
        """`ending` is the error or the close code that will follow the last text."""
        if self._ending is None:
            self._ending = ending
            self._chunks.put(None)

    def audio(self) -> Iterator[NDArray[Any]]:
        while (chunk := self._chunks.get()) is not None:
            self._loop.call_soon_threadsafe(self._room.release)
            yield chunk

    async def _take(self, data: bytes) -> None:
        """A message may end in the middle of a sample."""
        data, fields, most = self._rest + data, self._fields, self._options.max_duration
        frames, over = divmod(len(data), self._type.itemsize * fields.channels)
        self._rest, room = data[len(data) - over :], round(most * fields.sample_rate) - self._frames
        if taken := min(frames, room):
            await self._room.acquire()
            samples = np.frombuffer(data, self._type, taken * fields.channels)
            self._frames += taken
            self._chunks.put(samples.reshape(taken, fields.channels))
        if frames > room:
            message = f"the audio is over the limit of {most:g} s"
            self.end_audio(Refusal(413, message, "audio_too_long"))

    async def _receive(self) -> None:
        patience = self._options.idle_timeout
        while not self.cancel.is_set():
            try:
                async with asyncio.timeout(patience):
                    message = await self._socket.receive()
            except TimeoutError:
                self.end_audio(Refusal(408, f"no audio has come for {patience:g} s"))
                continue
            if message["type"] == "websocket.disconnect":
                self.cancel.set()
                self.end_audio()
            elif message.get("bytes") is None:
                wrong = Refusal(400, f"send audio as binary messages, and then the text {_END!r}")
                self.end_audio(_NORMAL if message["text"].strip() == _END else wrong)
            elif self._ending is None:
                await self._take(message["bytes"])

    async def run(self, task: Transcribe, pieces: Iterator[Any]) -> None:
        await self._socket.accept()
        receiving, lines = asyncio.create_task(self._receive()), _Lines(self._socket, self.cancel)
        write = writer_for(task, "jsonl", FormatOptions())
        try:
            await self.call(write, Sink(lines, "live", "live"), pieces)
        except Refusal as refusal:
            if self._frames or refusal.code != "invalid_audio":  # To send none is no fault.
                self._ending = refusal
        finally:
            receiving.cancel()
            self._chunks.put(None)
        if not self.cancel.is_set():
            await self._close(self._ending or _NORMAL)

    async def _close(self, ending: Refusal | int) -> None:
        with suppress(WebSocketDisconnect):
            if isinstance(ending, Refusal):
                await self._socket.send_text(json_bytes(ending.body).decode())
                ending = _APPLICATION + ending.status_code
            await self._socket.close(ending)


@router.websocket("/v1/audio/live")
async def live(socket: WebSocket) -> None:
    """Wrong options refuse the handshake, with the response that a POST would get."""
    state, fields = socket.app.state, Live.model_validate(dict(socket.query_params))
    model = find_model(state.models, fields.model, Transcribe.name)
    async with Session(socket, fields, state.options) as session:
        asked = fields.model_dump(exclude={"model", "encoding", "channels"})
        task = Transcribe(**{k: v for k, v in asked.items() if v != ""}, cancel=session.cancel)
        pieces = await session.call(model.run, session.audio(), task)
        session.resources.enter_context(closing(pieces))
        state.sessions.add(session)
        try:
            await session.run(task, pieces)
        finally:
            state.sessions.discard(session)
