"""Tables on a terminal, and those of `info` and `models`."""

import shutil
import textwrap
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from speechenc.cli.messages import printable
from speechenc.loading.cache import CachedModel
from speechenc.loading.description import CatalogueEntry, Description


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _millions(count: int) -> str:
    return f"{count / 1e6:,.1f} M"


def print_facts(facts: dict[str, str]) -> None:
    """Print labels beside wrapped text. No word is broken, so that a path can be copied."""
    indent = max(map(len, facts)) + 2
    wrapper = textwrap.TextWrapper(
        shutil.get_terminal_size().columns,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    for label, text in facts.items():
        wrapper.initial_indent = printable(label).ljust(indent)
        print(wrapper.fill(printable(text)))


def print_table(headers: list[str], rows: list[list[str]], right: int | None = None) -> None:
    columns = [
        Column(header, justify="right" if number == right else "left", overflow="fold")
        for number, header in enumerate(headers)
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def print_description(model: Description) -> None:
    types = ", ".join(f"{_millions(count)} {name}" for name, count in model.types.items())
    facts = {
        "model": model.model + (" (random weights)" if model.random_weights else ""),
        "file": f"{model.file} ({megabytes(model.file_bytes)})",
        "family": f"{model.family}, in the {model.dialect} dialect",
        "encoder": f"{_millions(sum(model.types.values()))} parameters: {types}",
        "shortest clip": f"{1000 * model.shortest_seconds:g} ms",
        "commands": ", ".join(model.commands),
    }
    print_facts(facts)
    print()
    rows = [[each.layer, str(each.width), f"{each.frame_rate:.5g}"] for each in model.layers]
    rows = [["(the ctc command)" if layer == "ctc" else layer, *rest] for layer, *rest in rows]
    print_table(["layer", "width", "frames per second"], rows, right=1)


def print_models(catalogue: list[CatalogueEntry], folder: Path, cached: list[CachedModel]) -> None:
    rows = [[e.name, e.family, _millions(e.parameters), " ".join(e.commands)] for e in catalogue]
    print_table(["name", "family", "encoder", "commands"], rows, right=2)
    print(f"\nCache: {printable(folder)}" + ("" if cached else " (no models)"))
    if cached:
        print_table(
            ["name", "type", "size"], [[e.name, e.type, megabytes(e.size)] for e in cached], right=2
        )
