"""Loading the models, and serving them until a signal comes."""

import asyncio
import errno
import gc
import logging
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import uvicorn
from fastapi import FastAPI

from speechenc.api import Model
from speechenc.errors import DeviceError
from speechenc.options import LoadOptions
from speechenc.server.app import create_app
from speechenc.server.live import LARGEST_MESSAGE
from speechenc.server.served import ServedModel, model_ids
from speechenc.server.settings import ServeOptions

_log = logging.getLogger("speechenc")


def listen(options: ServeOptions) -> socket.socket:
    address = options.host, options.port
    try:
        family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
        listener = socket.create_server(address, family=family)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            cause = "Address already in use"  # Windows' own words do not say so.
        raise DeviceError(f"cannot listen on {_url(*address)}: {cause}") from error
    # Connections inherit this. Without it, each response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int, *_: object) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Finishes what is under way before it ends, live sessions included."""

    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than clients keep theirs, so that they close first.
            ws_max_size=LARGEST_MESSAGE,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # A pong may be queued behind a backlog of audio.
        )
        super().__init__(config)
        self._state = app.state

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        ids = ", ".join(model.id for model in self._state.models)
        _log.info("serving %s at %s/v1", ids, _url(*self.servers[0].sockets[0].getsockname()))
        if _log.level == logging.INFO:  # Further notes would be advice on other commands' flags.
            _log.setLevel(logging.WARNING)

    def handle_exit(self, sig: int, frame: object) -> None:
        if self.should_exit:
            os._exit(128 + sig)  # Temporary files have no names, so nothing is left behind.
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Uvicorn would cut live sessions off, and wait for ever for a client to read on."""
        for server in self.servers:
            server.close()
        while sessions := self._state.sessions:
            for session in sessions:
                session.end_audio()
            await asyncio.sleep(0.05)
        closing = asyncio.create_task(super().shutdown(sockets))
        while self.server_state.tasks:
            await asyncio.sleep(0.05)
        await asyncio.wait([closing], timeout=self._state.options.idle_timeout)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await closing


@contextmanager
def _access_log() -> Iterator[None]:
    requests = logging.getLogger("uvicorn.access")
    requests.addHandler(handler := logging.StreamHandler())
    requests.setLevel(logging.INFO)
    try:
        yield
    finally:
        requests.removeHandler(handler)
        requests.setLevel(logging.NOTSET)


def serve(
    names: Sequence[str], aligner: str | None, load: LoadOptions, options: ServeOptions
) -> None:
    """Returns once the first signal has come and every request has been answered."""
    with ExitStack() as stack:
        ids, listener = model_ids(names), stack.enter_context(listen(options))
        models = [
            ServedModel(id, stack.enter_context(Model(name, load)), aligner)
            for id, name in zip(ids, names, strict=True)
        ]
        if _log.isEnabledFor(logging.INFO):
            stack.enter_context(_access_log())
        gc.freeze()
        gc.set_threshold(10_000)  # A short command hardly collects, but a request leaves cycles.
        Server(create_app(models, options)).run([listener])
