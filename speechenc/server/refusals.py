"""Every failure as an HTTP status and OpenAI's error object."""

import logging
import re
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from speechenc.errors import AudioError, CancelledError, SpeechencError, UsageError
from speechenc.output.sink import json_bytes

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_TYPES = {429: "rate_limit_error", 500: "server_error"}
_CLIENT_LEFT = 499  # As nginx logs it. Nobody receives it.
_LONGEST_MESSAGE = 1000

_log = logging.getLogger("speechenc")


class Refusal(HTTPException):
    """An error response. `param` is the field at fault."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(status, message[:_LONGEST_MESSAGE], _HEADERS.get(status))
        self.code, self.param = code, param

    @property
    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status_code, "invalid_request_error")
        error = {"message": self.detail, "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def response(self) -> Response:
        return Response(json_bytes(self.body), self.status_code, self.headers, "application/json")


def refusal_for(error: Exception) -> Refusal:
    """What the client is told. A fault of the server's own goes to the log instead."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException):
        refusal = Refusal(error.status_code, error.detail)
        refusal.headers = error.headers
        return refusal
    if isinstance(error, RequestValidationError | ValidationError):
        return _for_field(error.errors()[0])
    if isinstance(error, AudioError):
        return Refusal(400, str(error), "invalid_audio", "file")
    if isinstance(error, UsageError):
        message = re.sub(r"--(?=(language|prompt|translate)\b)", "", str(error))
        return Refusal(400, message, "invalid_value")
    if isinstance(error, CancelledError):
        return Refusal(_CLIENT_LEFT, "the client has left")
    if isinstance(error, SpeechencError):
        _log.error("%s", error)
    else:
        logging.getLogger("uvicorn.error").error("a request failed", exc_info=error)
    return Refusal(500, "the server has failed; its log says why")


def _for_field(fault: Any) -> Refusal:
    name = next((str(part) for part in fault["loc"] if part != "body"), "file")
    if fault["type"] == "extra_forbidden":
        return Refusal(400, f"{name}: this field is not supported", "unknown_parameter", name)
    if name == "file":
        message = "file: upload the audio itself, as multipart/form-data"
        return Refusal(400, message, "missing_required_parameter", name)
    code = "missing_required_parameter" if fault["type"] == "missing" else "invalid_value"
    return Refusal(400, f"{name}: {fault['msg']}", code, name)
