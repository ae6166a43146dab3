"""The blocking work of one request, on a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Self

from speechenc.server.refusals import refusal_for


class Job:
    """No request waits here for another: the model decides whose turn it is.

    Leaving its `async with` block cancels whatever still runs, and waits for that to end.
    """

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self.resources = ExitStack()
        """Closed on the job's thread, after its last call."""
        self._thread = ThreadPoolExecutor(1, "speechenc-request")

    async def call[Answer](self, function: Callable[..., Answer], *arguments: Any) -> Answer:
        """Any failure comes as its `Refusal`."""
        try:
            return await asyncio.wrap_future(self._thread.submit(function, *arguments))
        except Exception as error:
            raise refusal_for(error) from error

    async def each[Answer](self, items: Iterator[Answer]) -> AsyncIterator[Answer]:
        while (item := await self.call(next, items, None)) is not None:
            yield item

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel.set()
        try:
            await self.call(self.resources.close)
        finally:
            self._thread.shutdown(wait=False)
