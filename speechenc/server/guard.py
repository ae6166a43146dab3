"""What is checked before a request's body is read: its origin, key and size, and the load."""

import asyncio
import re
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from speechenc.server.refusals import Refusal
from speechenc.server.settings import LOCAL_HOSTS, MEGABYTE, ServeOptions

HEALTH = "/health"


def check_origin(headers: Headers, has_key: bool) -> None:
    """Refuse what a browser sends on behalf of a web page."""
    host = headers.get("host", "").lower()
    # A page whose name is rebound to this address is of the same origin, but it has no key.
    if not has_key and re.sub(r":\d+$", "", host).strip("[]") not in LOCAL_HOSTS:
        message = "the Host header must be 127.0.0.1 or localhost, unless the server has an API key"
        raise Refusal(403, message, "host_not_allowed")
    own = rf"https?://{re.escape(host)}(/.*)?"
    pages = [*headers.getlist("origin"), *headers.getlist("referer")]
    is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if is_foreign or not all(re.fullmatch(own, page.lower()) for page in pages):
        raise Refusal(403, "web pages cannot use this server", "origin_not_allowed")


def check_key(headers: Headers, key: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not compare_digest(given.strip().encode(), key.encode()):
        message = "the API key is wrong or missing; send `Authorization: Bearer KEY`"
        raise Refusal(401, message, "invalid_api_key")


class Guard:
    """ASGI middleware around every route, the WebSocket included."""

    def __init__(self, app: ASGIApp, options: ServeOptions, under_way: set[object]) -> None:
        self._app, self._options, self._under_way = app, options, under_way

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, options, ticket = Headers(scope=scope), self._options, object()
        is_work = scope.get("method") not in ("GET", "HEAD")
        try:
            check_origin(headers, bool(options.api_key))
            if options.api_key and scope["path"] != HEALTH:
                check_key(headers, options.api_key)
            self._check_size(int(headers.get("content-length", 0)))
            if is_work:
                self._admit(ticket)
        except Refusal as refusal:
            return await refusal.response()(scope, receive, send)

        async def send_in_time(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                self._under_way.discard(ticket)  # Before the client can send its next request.
            async with asyncio.timeout(options.idle_timeout):
                await send(message)

        try:
            limited = self._limited(receive) if scope["type"] == "http" else receive
            await self._app(scope, limited, send_in_time)
        except TimeoutError:  # The client has stopped reading. Uvicorn closes its connection.
            pass
        finally:
            self._under_way.discard(ticket)

    def _admit(self, ticket: object) -> None:
        if len(self._under_way) >= (most := self._options.max_requests):
            message = f"the limit of {most} requests at once is reached; try again shortly"
            raise Refusal(429, message, "rate_limit_exceeded")
        self._under_way.add(ticket)

    def _check_size(self, size: int) -> None:
        if size > (most := self._options.max_upload) * MEGABYTE:
            message = f"the request is over the limit of {most:g} MB"
            raise Refusal(413, message, "upload_too_large", "file")

    def _limited(self, receive: Receive) -> Receive:
        """Refuses a body that stalls, or that has no stated length and grows too large."""
        size, patience = 0, self._options.idle_timeout
        is_complete = False

        async def limited() -> Message:
            nonlocal size, is_complete
            try:
                async with asyncio.timeout(None if is_complete else patience):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"the upload has stalled for {patience:g} s") from None
            size, is_complete = size + len(message.get("body", b"")), not message.get("more_body")
            self._check_size(size)
            return message

        return limited
