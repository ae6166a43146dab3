"""The commands that are about models."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from speechenc.cli.messages import show_notes
from speechenc.cli.options import MODEL_HELP, AsJson, Quiet
from speechenc.tasks.choices import WeightType

ModelArgument = Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)]


def info(model: ModelArgument, as_json: AsJson = False, quiet: Quiet = False) -> None:
    """Show what a model is, and what it offers."""
    from speechenc.cli.tables import print_description
    from speechenc.tasks.description import describe

    show_notes(quiet)
    description = describe(model)
    if as_json:
        print(json.dumps(asdict(description)))
    else:
        print_description(description)


def models(
    clear: Annotated[bool, Option("--clear", help="Empty the cache.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the catalogue, and what the cache holds."""
    from speechenc.cli.tables import megabytes, print_models
    from speechenc.files import cache_folder
    from speechenc.tasks.cache import cached_models, clear_cache
    from speechenc.tasks.description import catalogue

    if clear:
        freed = clear_cache()
        print(
            json.dumps({"freed": freed})
            if as_json
            else f"freed {megabytes(freed)} in {cache_folder()}"
        )
    elif as_json:
        cached = [
            {"name": each.name, "type": each.type, "bytes": each.size} for each in cached_models()
        ]
        listing = {
            "catalogue": [*map(asdict, catalogue())],
            "cache": str(cache_folder()),
            "cached": cached,
        }
        print(json.dumps(listing))
    else:
        print_models(catalogue(), cache_folder(), cached_models())


def convert(
    model: ModelArgument,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The GGUF to write.")],
    type: Annotated[
        WeightType | None,
        Option(
            case_sensitive=False, help="4-bit types leave the encoder at q8_0.", show_default="f16"
        ),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Write a model as a GGUF file."""
    from speechenc.tasks import sources

    show_notes(quiet)
    sources.convert(model, output, type)
