"""Two short cuts through typer, which together spare a plain call a quarter of its time."""

import os
from copy import copy
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand


def for_arguments(app: typer.Typer, arguments: list[str]) -> typer.Typer:
    """`app` with only the command that the arguments begin with, if they begin with one."""
    named = [
        each
        for each in app.registered_commands
        if [each.name or getattr(each.callback, "__name__", None)] == arguments[:1]
    ]
    if not named:
        return app
    part = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    part.info, part.registered_callback = copy(app.info), app.registered_callback
    part.info.add_help_option, part.registered_commands = False, named
    return part


class QuickCommand(TyperCommand):
    """Typer imports pydantic to check any value, even a default. Text and flags need no check."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given, extra, _ = self.make_parser(ctx).parse_args(list(args))
        are_plain = all(_is_plain(each, given.get(each.name)) for each in self.get_params(ctx))
        if extra or ctx.resilient_parsing or not are_plain:
            return super().parse_args(ctx, args)
        for each in self.params:
            ctx.params[each.name] = _value(each, given.get(each.name))
        return []


def _is_plain(parameter: Any, given: Any) -> bool:
    kind = parameter.type_descriptor.annotation
    if given in (None, ()):
        return not (parameter.required or parameter.envvar)
    if kind is Path:
        return os.access(given, os.R_OK) or not os.path.lexists(given)
    return kind in (str, list[str], bool) and not parameter.callback


def _value(parameter: Any, given: Any) -> Any:
    kind = parameter.type_descriptor.annotation
    value = parameter.default if given in (None, ()) else given
    return kind(value) if value is not None and kind in (Path, float, list[str]) else value
