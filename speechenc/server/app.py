"""The ASGI application: the routes, behind the guard."""

from collections.abc import Sequence

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from speechenc.errors import SpeechencError
from speechenc.server import live, routes
from speechenc.server.fields import LARGEST_TEXT
from speechenc.server.guard import Guard
from speechenc.server.refusals import refusal_for
from speechenc.server.served import ServedModel
from speechenc.server.settings import ServeOptions


async def _refuse(_: object, error: Exception) -> Response:
    return refusal_for(error).response()


def create_app(models: Sequence[ServedModel], options: ServeOptions) -> FastAPI:
    failures = (HTTPException, RequestValidationError, ValidationError, SpeechencError, Exception)
    app = FastAPI(
        openapi_url=None,  # Its pages would run another site's scripts on this origin.
        redirect_slashes=False,
        form_limits={"max_files": 2, "max_part_size": LARGEST_TEXT},
        exception_handlers=dict.fromkeys(failures, _refuse),
    )
    app.state.models, app.state.options = models, options
    app.state.under_way, app.state.sessions = set(), set()
    app.include_router(routes.router)
    app.include_router(live.router)
    app.add_middleware(Guard, options, app.state.under_way)
    return app
