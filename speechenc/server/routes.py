"""The HTTP routes. Each makes a task of its fields, and picks a writer."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request, Response

from speechenc.options import SUBTITLES, Align, Ctc, Encode, FormatOptions, Task, Transcribe
from speechenc.output.formats import writer_for
from speechenc.output.sink import Writer
from speechenc.pipeline.layer_selection import select_layers
from speechenc.server import openai_formats
from speechenc.server.exchange import Exchange
from speechenc.server.fields import Alignment, CtcReading, Embedding, Transcription
from speechenc.server.guard import HEALTH
from speechenc.server.refusals import Refusal
from speechenc.server.served import ServedModel, find_model

router = APIRouter()


async def _exchange(request: Request) -> AsyncIterator[Exchange]:
    if len((await request.form()).getlist("file")) > 1:
        raise Refusal(400, "file: send one in each request", "invalid_value", "file")
    async with Exchange(request, request.app.state.options) as exchange:
        yield exchange


async def _models(request: Request) -> Any:
    return request.app.state.models


Running = Annotated[Exchange, Depends(_exchange)]
Models = Annotated[list[ServedModel], Depends(_models)]


def _writer(task: Task, format: str) -> Writer:
    return writer_for(task, "txt" if format == "text" else format, FormatOptions())


@router.api_route(HEALTH, methods=["GET", "HEAD"])
async def health(request: Request, models: Models) -> dict[str, Any]:
    for each in models:
        each.model.engine.watch.check()  # Once its file is written to, a model fails for good.
    return {"status": "ok", "requests": len(request.app.state.under_way)}


def _listed(model: ServedModel) -> dict[str, Any]:
    identity = {"id": model.id, "object": "model", "created": model.created}
    return identity | {"owned_by": "speechenc", "tasks": model.tasks}


@router.get("/v1/models")
async def list_models(models: Models) -> dict[str, Any]:
    return {"object": "list", "data": [_listed(each) for each in models]}


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str, models: Models) -> dict[str, Any]:
    return _listed(find_model(models, name, Encode.name))


async def _transcribe(
    fields: Transcription, models: Models, exchange: Exchange, translate: bool
) -> Response:
    model, format = find_model(models, fields.model, Transcribe.name), fields.response_format
    words = "word" in fields.timestamp_granularities
    if words and format != "verbose_json":
        message = "word times need response_format verbose_json"
        raise Refusal(400, message, "invalid_value", "timestamp_granularities")
    if fields.stream and format not in ("json", "text"):
        raise Refusal(400, f"{format} cannot be streamed", "invalid_value", "stream")
    task = Transcribe(
        language=fields.language,
        translate=translate,
        prompt=fields.prompt or None,
        beam=fields.beam,
        words=words or (model.times_words and format in (*SUBTITLES, "verbose_json")),
    )
    if fields.stream:
        return await exchange.streamed(model, fields, task, openai_formats.events)
    own: dict[str, Writer] = {
        "json": openai_formats.write_json,
        "verbose_json": partial(
            openai_formats.write_verbose_json, asked=fields, translate=translate
        ),
    }
    write = own.get(format) or _writer(task, format)
    return await exchange.written(model, fields, task, write, format)


@router.post("/v1/audio/transcriptions")
async def transcriptions(
    fields: Annotated[Transcription, Form()], models: Models, exchange: Running
) -> Response:
    return await _transcribe(fields, models, exchange, translate=False)


@router.post("/v1/audio/translations")
async def translations(
    fields: Annotated[Transcription, Form()], models: Models, exchange: Running
) -> Response:
    return await _transcribe(fields, models, exchange, translate=True)


@router.post("/v1/audio/embeddings")
async def embeddings(
    fields: Annotated[Embedding, Form()], models: Models, exchange: Running
) -> Response:
    model, format = find_model(models, fields.model, Encode.name), fields.response_format
    layers = select_layers(fields.layer, model.model.network.encoder.depth).layers
    if len(set(layers)) < len(layers):  # Each copy would take memory.
        raise Refusal(400, "layer: name each layer once", "invalid_value", "layer")
    task = Encode(layer=fields.layer, pool=fields.pool, dtype=fields.dtype)
    write = exchange.limited(_writer(task, format), lambda piece: piece.embeddings.size)
    return await exchange.written(model, fields, task, write, format)


@router.post("/v1/audio/ctc")
async def ctc(fields: Annotated[CtcReading, Form()], models: Models, exchange: Running) -> Response:
    model, format = find_model(models, fields.model, Ctc.name), fields.response_format
    write = _writer(task := Ctc(), format)
    if format in ("npy", "npz"):
        write = exchange.limited(write, lambda piece: piece.log_probabilities.size)
    return await exchange.written(model, fields, task, write, format)


@router.post("/v1/audio/alignments")
async def alignments(
    fields: Annotated[Alignment, Form()], models: Models, exchange: Running
) -> Response:
    model, format = find_model(models, fields.model, Align.name), fields.response_format
    task = Align(await exchange.call(fields.transcript))
    return await exchange.written(model, fields, task, _writer(task, format), format)
