"""The commands that are about models."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from speechenc.cli.flags import MODEL_HELP, AsJson, Quiet, model_names, own
from speechenc.cli.messages import printable, show_notes
from speechenc.options import WEIGHT_TYPES, WeightType

ModelArgument = Annotated[
    str, Argument(metavar="MODEL", help=MODEL_HELP, autocompletion=model_names)
]


def info(model: ModelArgument, as_json: AsJson = False, quiet: Quiet = False) -> None:
    """Show what a model is, and what it offers.

    speechenc info whisper-base
    """
    from speechenc.cli.tables import print_description
    from speechenc.loading.description import describe

    show_notes(quiet)
    description = describe(model)
    if as_json:
        print(json.dumps(asdict(description)))
    else:
        print_description(description)


def models(
    clear: Annotated[bool, own("--clear", "Empty the cache.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the catalogue, and what the cache holds.

    speechenc models
    """
    from speechenc.cli.tables import megabytes, print_models
    from speechenc.files import cache_folder
    from speechenc.loading.cache import cached_models, clear_cache
    from speechenc.loading.description import catalogue

    if clear:
        freed = clear_cache()
        print(
            json.dumps({"freed": freed})
            if as_json
            else f"freed {megabytes(freed)} in {printable(cache_folder())}"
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
    output: Annotated[Path, own("-o --output FILE", "The GGUF to write. Required.")],
    type: Annotated[
        WeightType | None,
        own(
            "--type TYPE",
            f"{', '.join(WEIGHT_TYPES)}. 4-bit types leave the encoder at q8_0.",
            case_sensitive=False,
            show_default="f16",
        ),
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Write a model as a GGUF file.

    speechenc convert openai/whisper-base --type q8_0 -o whisper-base.gguf
    """
    from speechenc.loading import sources

    show_notes(quiet)
    sources.convert(model, output, type)
