"""Help pages. Typer's own name Python types, and leave little of 80 columns for the text."""

import inspect
from copy import copy
from typing import Any

from typer.core import TyperArgument, TyperOption

from speechenc.cli.quick import QuickCommand
from speechenc.errors import UsageError

Entry = tuple[str, str, str]
"""What to type, what it means, and any default."""

_TERM_COLUMNS = 25


class Command(QuickCommand):
    """A command whose docstring gives examples, in the lines that begin with `speechenc`."""

    @property
    def description(self) -> str:
        return inspect.cleandoc(self.help or "").partition("\nspeechenc ")[0].strip()

    @property
    def examples(self) -> list[str]:
        lines = inspect.cleandoc(self.help or "").splitlines()
        return [line for line in lines if line.startswith("speechenc ")]

    def sections(self, context: Any) -> dict[str, list[Entry]]:
        sections: dict[str, list[Entry]] = {"Arguments": [], "Options": []}
        for each in self.params:
            if isinstance(each, TyperArgument):
                sections["Arguments"].append((each.display_name_raw, each.help or "", ""))
            elif isinstance(each, TyperOption):
                title = each.rich_help_panel or "Options"
                sections.setdefault(title, []).append(_described(each, context))
        return {title: section for title, section in sections.items() if section}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse two values for an option that takes one. Typer would keep the last in silence."""
        parser = self.make_parser(ctx)
        options = (each for each in self.params if isinstance(each, TyperOption))
        single = [copy(each) for each in options if not (each.multiple or each.is_flag)]
        for option in single:
            option.multiple = True
            option.add_to_parser(parser, ctx)
        given, _, _ = parser.parse_args([*args])
        for option in () if ctx.resilient_parsing else single:
            if len(values := dict.fromkeys(given.get(option.name or "", ()))) > 1:
                first, second, *_ = values
                raise UsageError(
                    f"{option.opts[-1]} is given as {first} and {second}; give it once"
                )
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if isinstance(each, TyperArgument))
        return [*(each.display_name_raw for each in arguments), "[OPTIONS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text(self.description)
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in self.examples))
        for title, section in self.sections(ctx).items():
            with formatter.section(title):
                for term, text, default in section:
                    rows = [(term.ljust(_TERM_COLUMNS), text)]
                    formatter.write_dl(rows + [("", f"[default: {default}]")] * bool(default))


def _described(option: TyperOption, context: Any) -> Entry:
    names = sorted([*option.opts, *option.secondary_opts], key=len)
    term, text = ", ".join(names), option.help or ""
    if option.is_flag:
        return term, text, ""
    term += " " + (option.metavar or option.display_type(context).strip("<>"))
    default = option.show_default if isinstance(option.show_default, str) else option.default
    return term, text, "" if default is None else str(default)
